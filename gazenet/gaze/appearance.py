"""Temporal extension of areas of interest while their image patch is unchanged (section 4.4).

An object is visible before its first fixation and after its last, so the random baseline may select its area
during that time.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from gazenet.gaze.areas import ANALYSIS_FRAME_RATE, Area

_MAX_EXTENSION_FRAMES = 30 * ANALYSIS_FRAME_RATE  # also the length of the buffer for backward extension
_PATCH_RADIUS_DEGREES = 1.0
_Window = tuple[slice, slice]


class LifetimeTracker:
    """Extends the lifetimes of areas in one pass over a clip's frames.

    Args:
        areas: The clip's areas of interest.
        frame_degrees: Frame (width, height) in degrees of visual angle.
        max_change: Largest mean absolute difference between matching patches, as a fraction of 255.

    Attributes:
        lifetimes: (N, 2) frame range [start, stop) of each area.
    """

    def __init__(self, areas: Sequence[Area], frame_degrees: np.ndarray, max_change: float) -> None:
        self.lifetimes = np.array([(area.start_frame, area.stop_frame) for area in areas], dtype=int).reshape(
            -1, 2
        )
        self._areas = areas
        self._frame_degrees = frame_degrees
        self._max_change = max_change
        self._areas_by_start = defaultdict(list)
        self._areas_by_last_frame = defaultdict(list)
        for label, area in enumerate(areas):
            self._areas_by_start[area.start_frame].append(label)
            self._areas_by_last_frame[area.stop_frame - 1].append(label)
        self._previous_frames: deque[np.ndarray] = deque(maxlen=_MAX_EXTENSION_FRAMES)
        self._extending_areas: list[tuple[int, _Window, np.ndarray]] = []

    def process_frame(self, frame_index: int, rgb: np.ndarray) -> None:
        """Update `lifetimes` with the next frame.

        Args:
            frame_index: Index at `ANALYSIS_FRAME_RATE`. Frames must be passed consecutively from 0.
            rgb: uint8 (H, W, 3) image.
        """
        self._extending_areas = [
            (label, window, patch)
            for label, window, patch in self._extending_areas
            if frame_index - self._areas[label].stop_frame < _MAX_EXTENSION_FRAMES
            and self._is_similar(patch, rgb[window])
        ]
        self.lifetimes[[label for label, _, _ in self._extending_areas], 1] = frame_index + 1
        for label in self._areas_by_last_frame[frame_index]:
            self._extending_areas.append((label, *self._extract_patch(rgb, self._areas[label].xy[-1])))
        for label in self._areas_by_start[frame_index]:
            window, patch = self._extract_patch(rgb, self._areas[label].xy[0])
            for previous_frame in reversed(self._previous_frames):
                if not self._is_similar(patch, previous_frame[window]):
                    break
                self.lifetimes[label, 0] -= 1
        self._previous_frames.append(rgb)

    def _extract_patch(self, rgb: np.ndarray, center: np.ndarray) -> tuple[_Window, np.ndarray]:
        """Return the window within `_PATCH_RADIUS_DEGREES` of `center` and its pixels as int16."""
        size = np.array(rgb.shape[1::-1])
        corners = (
            (center + np.array([[-_PATCH_RADIUS_DEGREES], [_PATCH_RADIUS_DEGREES]]))
            / self._frame_degrees
            * size
        )
        (left, top), (right, bottom) = corners.astype(int).clip(0, size - 1)
        window = slice(top, bottom + 1), slice(left, right + 1)
        return window, rgb[window].astype(np.int16)

    def _is_similar(self, patch: np.ndarray, other_patch: np.ndarray) -> bool:
        """Return whether the mean absolute difference of two patches is within `max_change`."""
        return np.abs(patch - other_patch).sum() <= self._max_change * 255 * patch.size
