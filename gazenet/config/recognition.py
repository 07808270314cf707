"""Config of the recognition pipeline: local features and their encoding."""

from dataclasses import dataclass, field
from typing import Literal

from gazenet.config.base import check_input, check_positive

HARRIS_THRESHOLD = 1e-9  # that of Laptev's released code


@dataclass
class CuboidConfig:
    """HoG and MBH descriptors of space-time cuboids around interest points.

    Attributes:
        operator: Interest point operator: samples from the saliency source (sampled), space-time Harris
            corners (harris), one point per fixated frame (fixated_frames), or one per fixation (fixations).
        per_frame: Number of points sampled per frame, or `harris` for the number of Harris corners in that
            frame.
        scales: Range (min, max) of a sampled point's spatial scale σ and temporal scale τ. Its cuboid spans
            σ x `cuboids.pixels_per_sigma` working pixels and 3τ working frames.
        pixels_per_sigma: Side of the cuboid around a sampled point or Harris corner, in working pixels, per unit
            of σ. Scale it with `video.size` to cover the same part of the frame.
        sharpness: Exponent applied to the saliency map before sampling, in (0, 16]. Values above 1 concentrate
            the points on its peaks.
        harris_threshold: Response that a Harris corner must exceed.
        harris_min_rate: Minimum number of Harris corners per frame, on average over a clip. A clip with fewer
            above `cuboids.harris_threshold` gets its strongest corners instead, down to a response of 1e-15.
            In [0, 1000].
        grids: Descriptor grids, as cell counts along (x, y, t), each in [1, 16]. Each pair of a grid and a
            descriptor is one channel.
        descriptors: Descriptors computed for each cuboid.
    """

    operator: Literal["sampled", "harris", "fixated_frames", "fixations"] = "sampled"
    per_frame: int | Literal["harris"] = 40
    scales: tuple[float, float] = (2.0, 8.0)
    grids: list[tuple[int, int, int]] = field(default_factory=lambda: [(2, 2, 1), (2, 2, 2), (3, 3, 2)])
    descriptors: list[Literal["hog", "mbh"]] = field(default_factory=lambda: ["hog", "mbh"])
    pixels_per_sigma: float = 10.0
    sharpness: float = 1.0
    harris_threshold: float = HARRIS_THRESHOLD
    harris_min_rate: float = 0.0

    def __post_init__(self) -> None:
        check_positive(self, "cuboids.", "harris_threshold")
        check_input(
            0 <= self.harris_min_rate <= 1000,
            f"cuboids.harris_min_rate must be in [0, 1000]; got {self.harris_min_rate}",
        )
        if self.per_frame != "harris":
            check_positive(self, "cuboids.", "per_frame")
        check_input(
            0 < self.scales[0] <= self.scales[1],
            f"cuboids.scales must satisfy 0 < min <= max; got {self.scales}",
        )
        check_input(
            0 < self.pixels_per_sigma <= 1000,
            f"cuboids.pixels_per_sigma must be in (0, 1000]; got {self.pixels_per_sigma}",
        )
        check_input(0 < self.sharpness <= 16, f"cuboids.sharpness must be in (0, 16]; got {self.sharpness}")
        check_input(bool(self.grids), "cuboids.grids must not be empty; got []")
        check_input(bool(self.descriptors), "cuboids.descriptors must not be empty; got []")
        check_input(
            all(0 < cell_count <= 16 for grid in self.grids for cell_count in grid),
            f"Each dimension in cuboids.grids must be in [1, 16]; got {self.grids}",
        )

    @property
    def uses_fixations(self) -> bool:
        """Whether the interest points are human fixations."""
        return self.operator in ("fixated_frames", "fixations")


@dataclass
class TrajectoryConfig:
    """Dense trajectories.

    Attributes:
        step: Spacing, in pixels, of the grid on which trajectories start.
        scales: Maximum number of spatial scales. Each is smaller than the previous one by a factor of √2.
        stabilise: Subtract camera motion from the optical flow, and drop the trajectories that it alone
            explains.
    """

    step: int = 5
    scales: int = 8
    stabilise: bool = False

    def __post_init__(self) -> None:
        check_positive(self, "trajectories.", "step", "scales")


@dataclass
class StaticFeatureConfig:
    """Static features of images, and of a clip's frames as scene context.

    Attributes:
        max_side: Maximum longer side of an image, in pixels. Larger images are scaled down.
        step: Spacing of dense SIFT patches, in pixels.
        sigma: Standard deviation of SIFT's Gaussian derivative filter, in pixels. The spatial pyramid paper's
            code uses 1.
        contrast: Minimum norm at which a SIFT descriptor is normalized. The spatial pyramid paper's code uses
            1.
        root: Take the square root of SIFT descriptors (RootSIFT). The spatial pyramid paper's code does not.
        frames_apart: Interval, in working frames, between the frames of a clip that get static features.
        backbone: Name of the timm model whose last feature map is pooled for the `backbone` feature.
    """

    max_side: int = 640
    step: int = 8
    sigma: float = 0.5
    contrast: float = 0.5
    root: bool = True
    frames_apart: int = 12
    backbone: str = "vit_small_patch14_dinov2.lvd142m"

    def __post_init__(self) -> None:
        check_positive(self, "stills.", "max_side", "step", "sigma", "contrast", "frames_apart")


@dataclass
class VideoTransformerConfig:
    """A frozen video transformer.

    Attributes:
        model: Repository on the Hugging Face hub, or a directory written by `save_pretrained`.
        seconds: Target duration of a window. A clip is split into the nearest whole number of equal windows, and
            the model runs once on each.
        token_fraction: Fraction of each frame's patches that the model reads: those that the saliency source
            ranks highest. In (0, 1]. With `saliency: uniform`, they are random.
        tubes: Select the same patches throughout a window, by their mean saliency.
    """

    section_name = ""  # the prefix of the keys in error messages

    model: str
    seconds: float = 6.0
    token_fraction: float = 1.0
    tubes: bool = False

    def __post_init__(self) -> None:
        check_input(
            0.1 <= self.seconds <= 3600,
            f"{self.section_name}.seconds must be in [0.1, 3600]; got {self.seconds}",
        )
        check_input(
            0 < self.token_fraction <= 1,
            f"{self.section_name}.token_fraction must be in (0, 1]; got {self.token_fraction}",
        )

    @property
    def drops_tokens(self) -> bool:
        """Whether a saliency source selects the patches."""
        return self.token_fraction < 1


@dataclass
class XCLIPConfig(VideoTransformerConfig):
    """X-CLIP, a video transformer trained to name the actions of Kinetics-400."""

    section_name = "xclip"

    model: str = "microsoft/xclip-base-patch32"


@dataclass
class VJEPAConfig(VideoTransformerConfig):
    """V-JEPA 2, a video transformer trained without labels.

    Attributes:
        depth: Number of transformer blocks to run, at most the model's 24.
        size: Longer side, in pixels, to which frames are scaled. A multiple of 16 in [32, 512].
        steps: Number of time steps per window, in [1, 32]. Each is a pair of frames 0.12 s apart.
    """

    section_name = "vjepa"

    model: str = "facebook/vjepa2-vitl-fpc64-256"
    token_fraction: float = 0.125
    depth: int = 12
    size: int = 256
    steps: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self, "vjepa.", "depth")
        check_input(
            self.size in range(32, 513, 16),
            f"vjepa.size must be a multiple of 16 in [32, 512]; got {self.size}",
        )
        check_input(1 <= self.steps <= 32, f"vjepa.steps must be in [1, 32]; got {self.steps}")


@dataclass
class EncodingConfig:
    """Encoding of local descriptors as one vector per item and channel.

    Attributes:
        kind: Encoder: bag of visual words (words), its pLSA aspects (plsa), Fisher vectors (fisher), or
            second-order pooling (o2p).
        words: Number of visual words in a vocabulary, or of Gaussians for Fisher vectors.
        aspects: Number of pLSA aspects (topics).
        sample: Number of descriptors on which each vocabulary is fitted, sampled evenly from the training
            items.
        iterations: Number of iterations of k-means and of expectation-maximization.
        levels: Depth L of the spatial pyramid, in [0, 5]. 0 pools over the whole item.
        time_levels: Number of pyramid levels that also halve the time axis. At most `encoding.levels`.
        single_level: Use only the finest level of the spatial pyramid.
    """

    kind: Literal["words", "plsa", "fisher", "o2p"] = "words"
    words: int = 500
    aspects: int = 60
    sample: int = 30_000
    iterations: int = 8
    levels: int = 0
    time_levels: int = 0
    single_level: bool = False

    def __post_init__(self) -> None:
        check_positive(self, "encoding.", "words", "aspects", "sample", "iterations")
        check_input(
            0 <= self.time_levels <= self.levels <= 5,
            "Expected 0 <= encoding.time_levels <= encoding.levels <= 5; "
            f"got time_levels={self.time_levels} and levels={self.levels}",
        )
        check_input(
            self.kind == "o2p" or self.sample >= self.words,
            f"encoding.sample must be at least encoding.words ({self.words}); got {self.sample}",
        )
