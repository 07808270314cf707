"""The eight orientations in which a stored frame can be displayed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_ANGLE_TOLERANCE_DEGREES = 1  # as in ffmpeg


class Orientation(NamedTuple):
    """To display a stored frame, reverse its rows if `is_mirrored`, then rotate it counter-clockwise."""

    quarter_turns: int = 0
    is_mirrored: bool = False

    @classmethod
    def from_display_matrix(cls, matrix: Sequence[int]) -> "Orientation":
        """Decompose FFmpeg's row-major 3x3 matrix. Raise `ValueError` unless it maps axes onto axes."""
        a, b, _, c, d = matrix[:5]
        degrees = -math.degrees(math.atan2(b, a))
        quarter_turns = round(degrees / 90)
        if abs(degrees - 90 * quarter_turns) > _ANGLE_TOLERANCE_DEGREES:
            raise ValueError(f"the display matrix rotates by {degrees:.0f}°, which is not a multiple of 90°")
        return cls(quarter_turns % 4, a * d < b * c)

    @classmethod
    def from_exif(cls, tag_value: int | None) -> "Orientation":
        return _EXIF_ORIENTATIONS.get(tag_value, UPRIGHT)

    def transform_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Convert a stored size to the displayed size, or the reverse."""
        return (size[1], size[0]) if self.quarter_turns % 2 else size

    def transform_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert stored pixels (H, W, ...) to displayed pixels."""
        if self == UPRIGHT:
            return pixels
        return np.rot90(pixels[::-1] if self.is_mirrored else pixels, self.quarter_turns).copy()


UPRIGHT = Orientation()
_EXIF_ORIENTATIONS: dict[int | None, Orientation] = {
    2: Orientation(2, True),
    3: Orientation(2),
    4: Orientation(0, True),
    5: Orientation(3, True),
    6: Orientation(3),
    7: Orientation(1, True),
    8: Orientation(1),
}
