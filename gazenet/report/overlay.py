"""Maps and points drawn over frames. Images are uint8 (H, W, 3) arrays."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw
from torch import Tensor

from gazenet.data.media.color import convert_rgb_to_yuv
from gazenet.ops.blend import blend_layer
from gazenet.ops.devices import copy_to_device

_GAP_PIXELS = 3


@cache
def _compute_heat_palette(colorspace: int | None) -> Tensor:
    """Return (4, 256): by level, the transmittance and the premultiplied color, as RGB or in `colorspace`."""
    levels = np.linspace(0, 1, 256)
    rgb = colormaps["inferno"](0.1 + 0.9 * levels)[:, :3]
    colors = 255 * rgb if colorspace is None else convert_rgb_to_yuv(rgb, colorspace)
    opacity = 0.25 + 0.5 * np.sqrt(levels)  # low where the map is low, so that the frame stays visible
    return torch.from_numpy(np.stack([1 - opacity, *(colors.T * opacity)])).float()


def _quantize_maps(maps: Tensor) -> Tensor:
    """Scale each (h, w) map from its own range to uint8."""
    maps = maps.detach().float()
    minimum, maximum = maps.amin((-2, -1), keepdim=True), maps.amax((-2, -1), keepdim=True)
    # Rounding noise on a flat map must not be amplified to the full range.
    span = (maximum - minimum).maximum(1e-3 * maximum.abs()).clamp(min=1e-20)
    return ((maps - minimum) * (255 / span)).byte()


def _draw_heatmaps(planes: Sequence[Tensor], maps: Tensor, colorspace: int | None) -> list[Tensor]:
    """Blend (T, h, w) `maps` over three color `planes`, which are RGB if `colorspace` is None."""
    transmittance, *colors = copy_to_device(_compute_heat_palette(colorspace), maps.device)[
        :, _quantize_maps(maps).long()
    ]
    return [
        blend_layer(plane, torch.stack([transmittance, color], 1))
        for plane, color in zip(planes, colors, strict=True)
    ]


def draw_heatmaps_on_yuv420(planes: Sequence[Tensor], maps: Tensor, colorspace: int) -> Tensor:
    """Draw heatmaps over YUV 4:2:0 frames.

    Args:
        planes: uint8 Y (T, H, W), U and V (T, H/2, W/2) planes.
        maps: (T, h, w) maps, each scaled to its own range.
        colorspace: FFmpeg color space of the planes.

    Returns:
        Packed uint8 frames (T, 3H/2, W).
    """
    packed = torch.cat([plane.flatten(1) for plane in _draw_heatmaps(planes, maps, colorspace)], 1)
    return packed.unflatten(1, (-1, planes[0].shape[2]))


def draw_heatmap(frame: np.ndarray, saliency: Tensor) -> np.ndarray:
    """Draw a heatmap over one frame.

    Args:
        frame: RGB image.
        saliency: (h, w) map, scaled to its own range and resized to the frame.

    Returns:
        The blended image.
    """
    planes = torch.from_numpy(frame.transpose(2, 0, 1).copy())[:, None]
    return np.stack([plane[0] for plane in _draw_heatmaps(planes.unbind(), saliency[None].cpu(), None)], 2)


def draw_map_comparison(
    frame: np.ndarray, ground_truth: Tensor, prediction: Tensor, center_bias: Tensor
) -> np.ndarray:
    """Combine three (h, w) maps in one image. Ground truth and prediction add to white where they agree.

    Args:
        frame: Image that gives the output size.
        ground_truth: Map drawn in cyan.
        prediction: Map drawn in yellow.
        center_bias: Map drawn in gray.

    Returns:
        An image of the shape of `frame`.
    """
    images = (
        Image.fromarray(_quantize_maps(saliency).cpu().numpy())
        for saliency in (ground_truth, prediction, center_bias)
    )
    maps = np.stack(
        [np.asarray(image.resize(frame.shape[1::-1], Image.Resampling.BILINEAR)) for image in images], 2
    )
    colors = np.array([[0, 0.8, 0.9], [0.9, 0.8, 0], [0.3, 0.3, 0.3]])
    return (maps @ colors).clip(0, 255).astype(np.uint8)


def add_image_title(frame: np.ndarray, text: str) -> np.ndarray:
    """Add a title above an image.

    Args:
        frame: RGB image.
        text: The title.

    Returns:
        A new, larger image.
    """
    return create_contact_sheet([[frame]], [text])


def draw_points(frame: np.ndarray, points: Tensor, color: str = "cyan", radius: float = 2.0) -> np.ndarray:
    """Draw a dot at each point.

    Args:
        frame: RGB image.
        points: (N, 2) normalized (x, y). Non-finite rows are skipped.
        color: Pillow color name.
        radius: Dot radius in pixels.

    Returns:
        A copy of `frame` with the dots.
    """
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image)
    for x, y in points[torch.isfinite(points).all(1)].tolist():
        draw.circle((x * image.width - 0.5, y * image.height - 0.5), radius, fill=color, outline="black")
    return np.array(image)


def create_contact_sheet(rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str] = ()) -> np.ndarray:
    """Arrange images in a grid on a white background.

    Args:
        rows: Rows of images, which may differ in size.
        titles: Optional title of each column.

    Returns:
        The combined image.
    """
    width = max(image.shape[1] for row in rows for image in row) + _GAP_PIXELS
    heights = [max(image.shape[0] for image in row) + _GAP_PIXELS for row in rows]
    top = 22 if titles else 0
    sheet = Image.new("RGB", (width * max(map(len, rows)), top + sum(heights)), "white")
    for column, title in enumerate(titles):
        ImageDraw.Draw(sheet).text((column * width + 2, 2), title, fill="black", font_size=15)
    for row, height in zip(rows, heights, strict=True):
        for column, image in enumerate(row):
            sheet.paste(Image.fromarray(image), (column * width, top))
        top += height
    return np.array(sheet)
