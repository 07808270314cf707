"""The synthetic demo dataset: stick figures acting among moving shapes, with simulated gaze."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gazenet.data.fixations import FIXATION_COLUMNS
from gazenet.data.media.video_writer import open_video_writer
from gazenet.data.tables import write_table

ACTIONS = ("jump", "squat", "walk", "wave")
_WIDTH, _HEIGHT = 320, 240
_FRAME_COUNT = 40
_FRAME_RATE = 25
_VIEWER_COUNT = 8
Point = tuple[float, float]


def write_demo(output_directory: Path, train_count: int = 8, test_count: int = 4) -> Path:
    """Write the synthetic clips, `index.csv` and `fixations.csv`. The output is deterministic.

    Args:
        output_directory: Root directory of the dataset.
        train_count: Number of training clips per action.
        test_count: Number of test clips per action.

    Returns:
        `output_directory`.
    """
    index_rows, fixations = [], []
    for action_index, action in enumerate(ACTIONS):
        for clip_index in range(train_count + test_count):
            name = f"{action}/{action}_{clip_index:02}.mp4"
            generator = np.random.default_rng([action_index, clip_index])
            neck_positions = _write_clip(output_directory / name, action, generator)
            index_rows.append((name, action, "train" if clip_index < train_count else "test"))
            fixations += [(name, *row) for row in _simulate_fixations(neck_positions, generator)]
    write_table(output_directory / "fixations.csv", FIXATION_COLUMNS, fixations)
    write_table(output_directory / "index.csv", ("path", "label", "split"), index_rows)
    return output_directory


def _write_clip(path: Path, action: str, generator: np.random.Generator) -> np.ndarray:
    """Render one clip and return the figure's (T, 2) neck positions in pixels."""
    tints = generator.integers(130, 190, (6, 8, 1)) + generator.integers(0, 30, (6, 8, 3))
    coarse_background = Image.fromarray(tints.astype(np.uint8))
    upsampled = np.array(coarse_background.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC))
    background = Image.fromarray(
        (upsampled + generator.normal(0, 4, (_HEIGHT, _WIDTH, 1))).clip(0, 255).astype(np.uint8)
    )
    shapes = generator.uniform((0, 0, -2, -2, 8), (_WIDTH, _HEIGHT, 2, 2, 20), (7, 5))
    colors = generator.integers(40, 255, (7, 3)).tolist()
    origin = generator.uniform((80, 110), (240, 150))
    torso_length = generator.uniform(32, 46)
    direction = generator.choice((-1, 1))
    phase_step = generator.uniform(0.25, 0.38)
    phase = generator.uniform(0, math.tau)
    neck_positions = []
    with open_video_writer(path, (_HEIGHT, _WIDTH), _FRAME_RATE) as write_frame:
        for t in range(_FRAME_COUNT):
            image = background.copy()
            draw = ImageDraw.Draw(image)
            for side_count, ((x, y, dx, dy, radius), color) in enumerate(zip(shapes, colors, strict=True), 3):
                draw.regular_polygon((x + dx * t, y + dy * t, radius), side_count, 3 * t * dx, tuple(color))
            limbs = [
                origin + np.array(limb) * (direction * torso_length, torso_length)
                for limb in _compute_pose(action, phase + phase_step * t, t)
            ]
            for limb in limbs:
                draw.line(list(map(tuple, limb)), (25, 25, 40), round(torso_length / 6), "curve")
            neck = limbs[0][1]
            draw.circle(
                (neck[0], neck[1] - torso_length / 4), torso_length / 4, (240, 200, 165), (25, 25, 40), 3
            )
            neck_positions.append(neck)
            write_frame(np.array(image), t / _FRAME_RATE)
    return np.array(neck_positions)


def _compute_pose(action: str, phase: float, frame_index: int) -> list[list[Point]]:
    """Return the polylines of the spine (hip to neck), arms and legs, in torso lengths from the standing hip."""
    swing = math.sin(phase)
    crouch = (1 + swing) / 2 if action == "squat" else 0.0
    hip = (
        0.04 * (frame_index - _FRAME_COUNT / 2) if action == "walk" else 0.0,
        0.5 * crouch - (0.5 * abs(swing) if action == "jump" else 0),
    )
    neck = hip[0], hip[1] - 1

    def compute_limb(root: Point, upper_angle: float, lower_angle: float, length: float) -> list[Point]:
        joint = root[0] + length * math.sin(upper_angle), root[1] + length * math.cos(upper_angle)
        return [
            root,
            joint,
            (joint[0] + length * math.sin(lower_angle), joint[1] + length * math.cos(lower_angle)),
        ]

    stride = 0.5 * swing if action == "walk" else 0.15
    arm_angles = (2.0, 2.9 + 0.7 * swing) if action == "wave" else (0.3 + stride, 0.4 + stride)
    return [
        [hip, neck],
        compute_limb(neck, *arm_angles, 0.45),
        compute_limb(neck, -0.3 - stride, -0.4 - stride, 0.45),
        compute_limb(hip, stride + crouch, stride - crouch, 0.55),
        compute_limb(hip, -stride - crouch, crouch - stride, 0.55),
    ]


def _simulate_fixations(
    neck_positions: np.ndarray, generator: np.random.Generator
) -> list[tuple[str, int, int, float, float]]:
    """Return (subject, start_ms, duration_ms, x, y) rows that start at the center, then mostly track the figure."""
    rows = []
    for viewer in range(_VIEWER_COUNT):
        start_ms = 0
        while start_ms < 1000 * _FRAME_COUNT / _FRAME_RATE:
            duration_ms = int(generator.integers(160, 360))
            target = neck_positions[
                min((start_ms + duration_ms // 2) * _FRAME_RATE // 1000, _FRAME_COUNT - 1)
            ]
            if start_ms == 0 or generator.random() < 0.1:
                target = generator.normal((_WIDTH / 2, _HEIGHT / 2), 35 if start_ms else 5)
            x, y = generator.normal(target, 7).clip(1, (_WIDTH - 1, _HEIGHT - 1)).round(1).tolist()
            rows.append((f"simulated {viewer}", start_ms, duration_ms, x, y))
            start_ms += duration_ms + 30
    return rows
