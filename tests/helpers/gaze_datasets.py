"""Synthetic data sets in which gaze follows a red square."""

import numpy as np
from PIL import Image

from helpers.cli import read_metrics
from helpers.clips import make_sliding_frames, write_clip

SCORE_CENTER_BIAS = ("evaluate", "--task", "saliency", "--saliency", "center", "--video.size", 96)
_SPLITS = ("train", "train", "train", "train", "val", "test", "test")


def make_square_clip(seed, frame_count=25, height=72, width=96):
    """Return RGB frames of a red square that moves over a static texture, and its (x, y) center in each."""
    generator = np.random.default_rng(seed)
    start = generator.integers(16, (width - 40, height - 40))
    velocity = generator.permutation([0, 1])
    centers = start + velocity * np.arange(frame_count)[:, None]
    frames = np.repeat(
        make_sliding_frames(frame_count, height, width, (0, 0), seed)[..., None] // 3 + 80, 3, 3
    )
    for frame, (x, y) in zip(frames, centers, strict=True):
        frame[y - 6 : y + 6, x - 6 : x + 6] = (250, 20, 20)
    return frames, centers


def write_gaze_dataset(directory):
    """Write 7 clips, the first in portrait format. Four subjects fixate the square, except in frames 20 to 24."""
    fixation_rows = ["path,subject,start_ms,duration_ms,x,y"]
    for seed in range(len(_SPLITS)):
        height, width = (96, 72) if seed == 0 else (72, 96)
        frames, centers = make_square_clip(seed, 25, height, width)
        write_clip(directory / f"{seed}.avi", frames)
        for subject, offset in enumerate([(-2, 0), (2, 0), (0, 2), (0, -2)]):
            fixation_rows += [
                f"{seed}.avi,{subject},{40 * t},40,{x},{y}" for t, (x, y) in enumerate(centers[:20] + offset)
            ]
    (directory / "fixations.csv").write_text("\n".join(fixation_rows))
    index_rows = ["path,split", *(f"{seed}.avi,{split}" for seed, split in enumerate(_SPLITS))]
    (directory / "index.csv").write_text("\n".join(index_rows))
    return directory


def write_dhf1k_dataset(directory):
    """Write 3 clips in the DHF1K layout. Their maps are far wider than a fovea, and frame 10 has no fixation."""
    y, x = np.mgrid[:72, :96]
    for seed, name in enumerate(["training/walk-001", "testing/walk-002", "testing/run.003"]):
        for t, (frame, center) in enumerate(zip(*make_square_clip(seed, 14), strict=True)):
            squared_distances = (x - center[0]) ** 2 + (y - center[1]) ** 2
            images = {
                "images": frame,
                "maps": 255 * np.exp(-squared_distances / 800),
                "fixation": np.where((squared_distances == 0) & (t != 10), 255, 0),
            }
            for subdirectory, pixels in images.items():
                (directory / name / subdirectory).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels.astype(np.uint8)).save(
                    directory / name / subdirectory / f"{t + 1}.png"
                )
    return directory


def read_metrics_by_row(output_directory):
    """Return `metrics.json`, with its rows indexed by name."""
    metrics = read_metrics(output_directory)
    return metrics | {"rows": {row["name"]: row for row in metrics["rows"]}}
