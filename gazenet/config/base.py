"""Config sections that all jobs share, and validation helpers."""

from dataclasses import dataclass, field
from typing import Literal

from gazenet.errors import InputError


def check_input(condition: bool, message: str) -> None:
    """Validate a user-supplied value.

    Args:
        condition: Whether the value is valid.
        message: Error message that names the option or file and the value received.

    Raises:
        InputError: If `condition` is false.
    """
    if not condition:
        raise InputError(message)


def check_positive(section: object, prefix: str, *names: str) -> None:
    """Raise `InputError` unless each field in `names` is None or above 0. `prefix` completes its dotted key."""
    for name in names:
        value = getattr(section, name)
        check_input(value is None or value > 0, f"{prefix}{name} must be above 0; got {value}")


@dataclass
class VideoConfig:
    """Video decoding and resampling.

    Attributes:
        size: Working size: the longer side, in pixels, to which every clip is scaled up or down. In [32,
            1920].
        rate: Working frame rate, in frames per second, to which every clip is resampled. In (0, 240].
        backend: Library that decodes video files.
    """

    size: int = 320
    rate: float = 25.0
    backend: Literal["pyav", "decord"] = "pyav"

    def __post_init__(self) -> None:
        check_input(32 <= self.size <= 1920, f"video.size must be in [32, 1920]; got {self.size}")
        check_input(0 < self.rate <= 240, f"video.rate must be in (0, 240]; got {self.rate}")


@dataclass
class JobConfig:
    """Options that every job has.

    Attributes:
        out: Output directory.
        device: Compute device: auto (the best one available), cpu, cuda or cuda:N.
        seed: Seed of all random number generators.
        overwrite: Replace the results of a different job in the output directory.
    """

    out: str | None = None
    device: str = "auto"
    seed: int = 0
    overwrite: bool = False


@dataclass
class CacheConfig:
    """Disk cache of intermediate results.

    Attributes:
        folder: Cache directory. Defaults to $GAZENET_CACHE, or else the user's cache directory.
        gigabytes: Cache size limit in gigabytes, above which the least recently used entries are evicted. 0
            disables the cache.
    """

    folder: str | None = None
    gigabytes: float = 20.0


@dataclass
class InputJobConfig(JobConfig):
    """Options of jobs that read clips or images.

    Attributes:
        skip_broken: Skip and count unreadable files instead of stopping with an error.
        fps: Frame rate, in frames per second, of frame directories whose index states none. Defaults to 25.
    """

    skip_broken: bool = False
    fps: float | None = None


@dataclass
class ClipJobConfig(InputJobConfig):
    """Options of jobs that compute features or maps for many files.

    Attributes:
        workers: Number of files processed concurrently. Defaults to torch's thread count, up to 16; on a GPU,
            to the number of CPU cores, limited by the GPU's memory.
    """

    workers: int | None = None
    video: VideoConfig = field(default_factory=VideoConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)

    def __post_init__(self) -> None:
        check_positive(self, "", "workers")
