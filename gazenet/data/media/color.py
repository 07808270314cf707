"""The YUV matrices of BT.601 and BT.709, keyed by FFmpeg's `AVColorSpace` values."""

import numpy as np

_BT709, UNSPECIFIED_COLORSPACE, _BT470BG, _SMPTE170M = 1, 2, 5, 6
_RGB, _FCC, _SMPTE240M, _BT2020, _BT2020_CONSTANT_LUMINANCE = 0, 4, 7, 9, 10
# The (black or neutral level, span) of Y, U and V.
LIMITED_LEVELS = ((16, 219), (128, 224), (128, 224))
FULL_LEVELS = ((0, 255), (128, 255), (128, 255))
# FFmpeg reads an unspecified colorspace as BT.601.
COLORSPACE_STANDARDS = {
    _BT709: "ITU709",
    UNSPECIFIED_COLORSPACE: "ITU601",
    _BT470BG: "ITU601",
    _SMPTE170M: "ITU601",
}
_RED_AND_BLUE_WEIGHTS = {"ITU601": (0.299, 0.114), "ITU709": (0.2126, 0.0722)}
_CONVERTIBLE_COLORSPACES = {*COLORSPACE_STANDARDS, _RGB, _FCC, _SMPTE240M, _BT2020}


def get_convertible_colorspace(colorspace: int) -> int:
    """Replace a matrix that libswscale rejects, such as YCgCo, with the one that ffmpeg 5 falls back to."""
    if colorspace in _CONVERTIBLE_COLORSPACES:
        return colorspace
    return _BT2020 if colorspace == _BT2020_CONSTANT_LUMINANCE else _BT470BG


def get_output_colorspace(colorspace: int) -> int:
    """Select the colorspace in which a clip is written.

    Args:
        colorspace: The clip's `AVColorSpace` value.

    Returns:
        The value of BT.709 if the clip uses it, and otherwise that of BT.601.
    """
    return _BT709 if colorspace == _BT709 else _SMPTE170M


def get_luma_weights(standard: str) -> list[float]:
    """Look up the luma coefficients of a standard.

    Args:
        standard: `ITU601` or `ITU709`.

    Returns:
        The weights of red, green and blue, which sum to 1.
    """
    red, blue = _RED_AND_BLUE_WEIGHTS[standard]
    return [red, 1 - red - blue, blue]


def compute_yuv_to_rgb_matrix(colorspace: int) -> np.ndarray:
    """Return the 3x3 matrix from full-range (Y, U − 128, V − 128) to (R, G, B)."""
    luma = np.array(get_luma_weights(COLORSPACE_STANDARDS[colorspace]))
    u, v = ((np.eye(3)[channel] - luma) / (2 - 2 * luma[channel]) for channel in (2, 0))
    return np.linalg.inv([luma, u, v])


def convert_rgb_to_yuv(rgb: np.ndarray, colorspace: int) -> np.ndarray:
    """Convert RGB to limited-range YUV.

    Args:
        rgb: (..., 3) values in [0, 1].
        colorspace: An `AVColorSpace` value in `COLORSPACE_STANDARDS`.

    Returns:
        (..., 3) float levels, with Y in [16, 235] and U and V in [16, 240].
    """
    zero_levels, spans = np.transpose(LIMITED_LEVELS)
    return rgb @ np.linalg.inv(compute_yuv_to_rgb_matrix(colorspace)).T * spans + zero_levels
