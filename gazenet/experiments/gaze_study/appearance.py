"""The decoding pass of the gaze study, which extends area lifetimes and extracts fixated patches."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from PIL import Image

from gazenet.config.study import GazeStudyConfig
from gazenet.data.item import Item
from gazenet.data.media.video import compute_working_size, iter_frames, resample_frames
from gazenet.experiments.gaze_study.scoring import ALL_CLIPS_NAME
from gazenet.gaze.appearance import LifetimeTracker
from gazenet.gaze.areas import ANALYSIS_FRAME_RATE
from gazenet.gaze.patches import Patch, PatchExtractor
from gazenet.gaze.scanpaths import Scanpaths
from gazenet.runtime.context import ExecutionContext

_LONGER_SIDE = 640  # a patch is then about 33 px wide at the paper's geometry
_APPEARANCE_DOWNSCALE_FACTOR = 4


def extract_lifetimes_and_patches(
    scanpaths: Mapping[Item, Scanpaths],
    config: GazeStudyConfig,
    generator: np.random.Generator,
    context: ExecutionContext,
) -> tuple[dict[Item, np.ndarray], dict[str, list[Patch]]]:
    """Decode each clip once to extend its area lifetimes and extract a random subset of its fixated patches.

    Args:
        scanpaths: Scanpaths of each clip.
        config: Study configuration.
        generator: Selects the fixations whose patches are extracted.
        context: Provides the decoding threads.

    Returns:
        The (N, 2) area lifetimes of each clip, and the patches of each class. With fewer than two classes,
        all patches are stored under `ALL_CLIPS_NAME`.
    """
    has_multiple_classes = len({label for item in scanpaths for label in item.labels}) > 1
    classes = {item: item.labels if has_multiple_classes else (ALL_CLIPS_NAME,) for item in scanpaths}
    fixation_counts: Counter[str] = Counter()
    for item, clip_scanpaths in scanpaths.items():
        fixation_counts.update(dict.fromkeys(classes[item], len(clip_scanpaths.gaze)))
    sampled_gaze = {}
    for item, clip_scanpaths in scanpaths.items():
        probability = max(
            (config.patches.per_class / max(1, fixation_counts[name]) for name in classes[item]), default=0
        )
        sampled_gaze[item] = clip_scanpaths.gaze[generator.random(len(clip_scanpaths.gaze)) < probability]

    def process_clip(item: Item) -> tuple[np.ndarray, list[Patch]]:
        clip_scanpaths = scanpaths[item]
        info = item.video_info
        extractor = PatchExtractor(item, sampled_gaze[item], config.patches.radius_degrees)
        tracker = LifetimeTracker(
            clip_scanpaths.areas, clip_scanpaths.frame_degrees, config.areas.appearance_change
        )
        for frame_index, frame in enumerate(
            resample_frames(
                iter_frames(item.path, frame_rate=item.frame_rate), ANALYSIS_FRAME_RATE, 1 / info.rate
            )
        ):
            image = Image.fromarray(frame.to_rgb(compute_working_size(info, _LONGER_SIDE)))
            extractor.process_frame(frame_index, image)
            tracker.process_frame(frame_index, np.asarray(image.reduce(_APPEARANCE_DOWNSCALE_FACTOR)))
        return tracker.lifetimes, extractor.patches

    lifetimes = {}
    patches: dict[str, list[Patch]] = defaultdict(list)
    for item, (clip_lifetimes, clip_patches) in zip(
        scanpaths, context.map_distributed(process_clip, list(scanpaths), "Decoding"), strict=True
    ):
        lifetimes[item] = clip_lifetimes
        for name in classes[item]:
            patches[name] += clip_patches
    return lifetimes, {name: patches[name] for name in sorted(patches) if patches[name]}
