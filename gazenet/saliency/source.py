"""The base class of saliency sources, operations on maps, and the baselines."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gazenet.config.saliency import GroundTruthConfig
from gazenet.data.fixations import Fixations
from gazenet.data.media.video import Size, compute_scaled_size
from gazenet.errors import InputError
from gazenet.features.flow import BLOCK_SIZE
from gazenet.features.frames import convert_to_gray, map_clip_groups, to_levels, validate_frames
from gazenet.features.stream import Chunk
from gazenet.features.tensor_chunk import TensorBatch, TensorChunk
from gazenet.gaze.maps import compute_fovea_radius, get_fixation_points, render_fixation_maps
from gazenet.ops.devices import copy_to_device, select_by_device
from gazenet.ops.elementary import compute_magnitude, to_float
from gazenet.ops.tracing import split_into_batches

REFERENCE_SIDE = 320  # trained models measure lengths in pixels of a frame with this longer side
_UNIFORM_FRACTION = 0.02


class SaliencySource(nn.Module):
    """Computes saliency maps from frames. A subclass sets `kind` and implements `compute_scores`.

    `gazenet.saliency.registry.iter_source_classes` registers the subclasses.

    Attributes:
        kind: The name under which the source is registered and stored.
        context_frames: Number of frames that the source needs on either side of a chunk's core.
        needs_color: Whether the source reads `Chunk.rgb`.
        needs_gaze: Whether the source reads the item's fixations.
        channel_count: Number of channels that `compute_channels` returns.
        frame_side: The longer side, in pixels, to which `forward` resizes frames; by default, `REFERENCE_SIDE`.
        size_multiple: `forward` resizes frames so that both sides are multiples of this.
        descriptors: The descriptors that `forward` provides in `Chunk.volume`.
        uses_autocast: Whether the caller's autocast applies. Otherwise `forward` disables it.
        is_baseline: Whether reports treat the source as a reference, and never as the best model.
        comparison_priority: A report overlays the ground truth with the first model of the highest priority.
    """

    kind: ClassVar[str]
    context_frames = 0
    needs_color = False
    needs_gaze = False
    channel_count = 1
    frame_side: int | None = None
    size_multiple = 8
    descriptors: tuple[str, ...] = ("hog", "mbh")
    uses_autocast = False
    is_baseline = False
    comparison_priority = 0
    _dtype_marker: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_dtype_marker", torch.zeros(()), persistent=False)  # follows `.double()`

    @classmethod
    def from_truth_config(cls, truth: GroundTruthConfig) -> Self:
        """Construct a source that needs no training, for a job.

        Args:
            truth: How the job converts fixations to saliency. Only sources that read gaze use it.

        Returns:
            The source.
        """
        return cls()

    def compute_scores(self, chunk: Chunk) -> Tensor:
        """Compute the unnormalized saliency of a chunk's core frames.

        Args:
            chunk: A chunk with `context_frames` frames of context, and with color if `needs_color`.

        Returns:
            (len(chunk), h, w) non-negative scores, at any resolution.
        """
        raise NotImplementedError

    def compute_batch_scores(self, chunks: Iterable[Chunk]) -> Tensor:
        """Compute the scores of several chunks of one frame size. Override it to share work between them.

        Args:
            chunks: Chunks that each have a whole shot as their core.

        Returns:
            The concatenated results of `compute_scores`.
        """
        return torch.cat([self.compute_scores(chunk) for chunk in chunks])

    def forward(self, frames: Tensor) -> Tensor:
        """Compute the saliency maps of frames in memory, differentiably with respect to them.

        Each shot of a clip is processed on its own. A compiled or exported model does not detect cuts.

        Args:
            frames: A (T, H, W) or (T, C, H, W) clip at about 25 fps, or a (B, T, C, H, W) batch. C is 1 or 3
                (RGB), and a photograph has T = 1. uint8, or float in [0, 1].

        Returns:
            (T, H, W) or (B, T, H, W) maps, each of which sums to 1. float32, or float64 after `.double()`.

        Raises:
            ValueError: If `frames` is empty, or has another shape, dtype or range.
        """
        if torch.compiler.is_dynamo_compiling():
            torch._dynamo.mark_static(frames)  # the key frames and the working size depend on the shape
        clips = validate_frames(frames)
        group_size = max(1, select_by_device(clips.device, 16, 1024) // clips.shape[1])
        maps = map_clip_groups(lambda group: self._compute_clip_maps(clips[group]), clips, group_size)
        return maps if frames.ndim == 5 else maps[0]

    if TYPE_CHECKING:
        __call__ = forward  # nn.Module declares it as returning Any

    def _compute_clip_maps(self, clips: Tensor) -> Tensor:
        """Return the (B, T, H, W) maps of validated (B, T, C, H, W) frames."""
        clip_count, frame_count, _, height, width = clips.shape
        dtype = to_float(self._dtype_marker).dtype
        side = self.frame_side or REFERENCE_SIDE
        images = _resize_frames(clips, side, self.size_multiple, not self.needs_color, dtype)
        chunks = TensorBatch(images, self.descriptors).iter_chunks()
        if torch.is_autocast_enabled(clips.device.type) and not self.uses_autocast:
            with torch.autocast(clips.device.type, enabled=False):
                scores = self.compute_batch_scores(chunks)
        else:
            scores = self.compute_batch_scores(chunks)
        return normalize_maps(scores.to(dtype), (height, width)).unflatten(0, (clip_count, frame_count))

    def get_config(self) -> dict[str, Any]:
        """Serialize the constructor's arguments.

        Returns:
            Built-in values by parameter name. The keys are part of the model.pt format.
        """
        return {}

    def load_pretrained(self, device: torch.device) -> None:
        """Load any pretrained components, so that a missing one fails before a job starts.

        Args:
            device: The device on which the source will run.
        """

    def compute_maps(self, chunk: Chunk, size: Size | None = None) -> Tensor:
        """Compute normalized maps of a chunk's core frames, without gradients unless it is a `TensorChunk`.

        Args:
            chunk: As for `compute_scores`.
            size: Height and width of the maps; by default, one value per block of 4x4 working pixels.

        Returns:
            (len(chunk), h, w) maps, each of which sums to 1.
        """
        with torch.set_grad_enabled(torch.is_grad_enabled() and isinstance(chunk, TensorChunk)):
            return normalize_maps(self.compute_scores(chunk), size or get_map_size(chunk))

    def compute_channels(self, chunk: Chunk, frame_indices: Sequence[int]) -> Tensor:
        """Compute the channels that a fusion weights.

        Args:
            chunk: As for `compute_scores`.
            frame_indices: Indices in the clip of N core frames.

        Returns:
            (N, channel_count, h, w) non-negative values, one per block of 4x4 working pixels.
        """
        return self.compute_maps(chunk)[[index - chunk.core_start for index in frame_indices], None]

    def compute_fusion_features(self, chunk: Chunk, frame_indices: Sequence[int]) -> Tensor:
        """Compute log(1 + channel / the channel's mean in its frame), which is invariant to the channel's scale.

        Args:
            chunk: As for `compute_scores`.
            frame_indices: Indices in the clip of N core frames.

        Returns:
            (N, channel_count, h, w) features, one per block of 4x4 working pixels.
        """
        channels = self.compute_channels(chunk, frame_indices)
        return (channels / channels.mean((2, 3), keepdim=True).clamp(min=1e-12)).log1p()

    def get_scoring_variant(self) -> "SaliencySource":
        """Return the source that is scored in place of this one.

        Returns:
            This source, unless its maps are built from the fixations on which it would be scored.
        """
        return self

    def select_target_fixations(self, gaze: Fixations) -> Fixations:
        """Select the fixations on which the source is scored.

        Args:
            gaze: All fixations of a clip.

        Returns:
            The fixations that do not contribute to the maps; `gaze` itself if none does.
        """
        return gaze


def _resize_frames(
    frames: Tensor, longer_side: int, multiple: int, to_gray: bool, dtype: torch.dtype
) -> Tensor:
    """Resize frames, preserving their aspect ratio.

    Args:
        frames: (..., C, H, W) grayscale or RGB, uint8 or float in [0, 1].
        longer_side: Length of the result's longer side, in pixels.
        multiple: Both sides are rounded to multiples of this.
        to_gray: Whether to convert RGB to grayscale.
        dtype: The float type of the result.

    Returns:
        (..., 1 or C, h, w) values in [0, 255].
    """
    size = compute_scaled_size((frames.shape[-2], frames.shape[-1]), longer_side, multiple)
    batch_size = max(1, select_by_device(frames.device, 2**20, 2**26) // frames.shape[-3:].numel())
    resized = []
    for batch in split_into_batches(frames.flatten(0, -4), batch_size):
        images = to_levels(batch, dtype).to(dtype)
        if to_gray:
            images = convert_to_gray(images)[:, None]
        resized.append(F.interpolate(images, size, mode="bilinear", antialias=True))
    return torch.cat(resized).unflatten(0, frames.shape[:-3])


def get_map_size(chunk: Chunk) -> Size:
    """Return the default size of a chunk's maps.

    Args:
        chunk: Any chunk of the clip.

    Returns:
        The number of 4x4 blocks along y and x.
    """
    return chunk.size[0] // BLOCK_SIZE, chunk.size[1] // BLOCK_SIZE


def normalize_maps(scores: Tensor, size: Size | None = None) -> Tensor:
    """Resize scores and normalize each frame to sum to 1. A frame of zeros becomes uniform.

    Args:
        scores: (T, h, w) non-negative values.
        size: Height and width of the result; by default, (h, w).

    Returns:
        One positive distribution per frame.
    """
    if size and scores.shape[1:] != size:
        is_downsampling = size[1] < scores.shape[2]
        # The minimum is subtracted, so that a constant map stays exactly constant.
        minimum = scores.amin((1, 2), keepdim=True)
        shifted = to_float(scores - minimum)[:, None]
        scores = F.interpolate(shifted, size, mode="bilinear", antialias=is_downsampling)[:, 0].add_(minimum)
    scores = scores.clamp(min=1e-30)
    return scores / scores.sum((1, 2), keepdim=True)


def mix_with_uniform(scores: Tensor, uniform_fraction: float = _UNIFORM_FRACTION) -> Tensor:
    """Normalize (T, h, w) `scores` and mix in the uniform distribution, which bounds every probability below."""
    return (1 - uniform_fraction) * normalize_maps(scores) + uniform_fraction / scores.shape[1:].numel()


def blur_maps(maps: Tensor, sigma: Tensor | float) -> Tensor:
    """Apply a Gaussian blur whose weights are renormalized at the border, so that the border is not darkened.

    Args:
        maps: (..., h, w).
        sigma: Standard deviation, in pixels of the maps. The result is differentiable with respect to it.

    Returns:
        Maps of the same shape.
    """

    def make_filter_matrix(length: int) -> Tensor:
        positions = torch.arange(length, device=maps.device, dtype=to_float(maps).dtype)
        return (((positions[:, None] - positions) / sigma).square() / -2).clamp(min=-40).softmax(1)

    minimum = maps.amin((-2, -1), keepdim=True).detach()  # as in `normalize_maps`
    return (
        make_filter_matrix(maps.shape[-2]) @ (maps - minimum) @ make_filter_matrix(maps.shape[-1]).T + minimum
    )


class Uniform(SaliencySource):
    """The constant map."""

    kind = "uniform"
    is_baseline = True

    def compute_scores(self, chunk: Chunk) -> Tensor:
        return torch.ones(len(chunk), *get_map_size(chunk), device=chunk.device)


class CenterBias(SaliencySource):
    """A Gaussian at the frame's center, with standard deviations of a quarter of its width and height."""

    kind = "center"
    is_baseline = True

    def compute_scores(self, chunk: Chunk) -> Tensor:
        center = torch.full((1, 1, 2), 0.5, device=chunk.device)
        return render_fixation_maps(center, get_map_size(chunk), (0.25, 0.25)).expand(len(chunk), -1, -1)

    def compute_fusion_features(self, chunk: Chunk, frame_indices: Sequence[int]) -> Tensor:
        """Return the distance from the center, as in the paper: here negated, and −1 at each side."""
        y, x = (torch.linspace(-1, 1, side, device=chunk.device) for side in get_map_size(chunk))
        return -compute_magnitude(x, y[:, None]).expand(len(frame_indices), 1, -1, -1)


class Human(SaliencySource):
    """The ground truth (section 7.2): (1 − α) x the blurred fixations + α x the uniform distribution.

    Args:
        sigma_degrees: Standard deviation of each fixation's Gaussian, in degrees of visual angle.
        alpha: The weight α of the uniform distribution.
    """

    kind = "human"
    needs_gaze = True
    is_baseline = True

    def __init__(self, sigma_degrees: float = 1.5, alpha: float = 0.1) -> None:
        super().__init__()
        self.sigma_degrees = sigma_degrees
        self.alpha = alpha

    @classmethod
    def from_truth_config(cls, truth: GroundTruthConfig) -> Self:
        return cls(truth.sigma_degrees, truth.alpha)

    def get_config(self) -> dict[str, Any]:
        return {"sigma_degrees": self.sigma_degrees, "alpha": self.alpha}

    def get_scoring_variant(self) -> SaliencySource:
        return SplitHalfHumanBaseline(self.sigma_degrees, self.alpha)

    def select_input_fixations(self, gaze: Fixations) -> Fixations:
        """Return the fixations from which the maps are built."""
        return gaze

    def compute_scores(self, chunk: Chunk) -> Tensor:
        if chunk.item.gaze is None:
            raise InputError(f"{chunk.item.path}: human saliency needs fixations, and this clip has none")
        points = copy_to_device(
            get_fixation_points(self.select_input_fixations(chunk.item.gaze), chunk.times), chunk.device
        )
        radius = compute_fovea_radius(chunk.item, self.sigma_degrees)
        return mix_with_uniform(render_fixation_maps(points, get_map_size(chunk), radius), self.alpha)


class SplitHalfHumanBaseline(Human):
    """Table 7's human baseline: every second subject, in order of name, predicts the remaining subjects."""

    def select_input_fixations(self, gaze: Fixations) -> Fixations:
        return gaze[~self._is_target(gaze)]

    def select_target_fixations(self, gaze: Fixations) -> Fixations:
        return gaze[self._is_target(gaze)]

    @staticmethod
    def _is_target(gaze: Fixations) -> np.ndarray:
        """Return the mask of the fixations whose subject has an odd index."""
        return np.unique(gaze.subject, return_inverse=True)[1] % 2 == 1
