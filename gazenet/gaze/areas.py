"""Areas of interest (section 4.4): fixations are clustered per frame, and the centers are linked into tracks.

Frame indices refer to `ANALYSIS_FRAME_RATE`, so results do not depend on a file's frame rate. Positions are
(x, y) in degrees of visual angle from the frame's top left corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

ANALYSIS_FRAME_RATE = 25  # frames per second
_BATCH_SIZE = 512  # frames per batch
_MAX_ITERATIONS = 20


@dataclass(frozen=True, eq=False)
class Area:
    """Track of a fixation cluster. Its lifetime includes the gaps between observations."""

    frame_indices: np.ndarray  # (N,) ascending indices of the frames in which the cluster is observed
    xy: np.ndarray  # (N, 2) cluster center in each of those frames

    @property
    def start_frame(self) -> int:
        return int(self.frame_indices[0])

    @property
    def stop_frame(self) -> int:
        return int(self.frame_indices[-1]) + 1


def cluster_frames(points: np.ndarray, max_rms: float) -> list[np.ndarray]:
    """Return, for each frame of (T, K, 2) NaN-padded `points`, the fewest centers with RMS error <= `max_rms`."""
    centers = []
    for start in range(0, len(points), _BATCH_SIZE):
        centers += _run_incremental_kmeans(points[start : start + _BATCH_SIZE], max_rms)
    return centers


def _run_incremental_kmeans(points: np.ndarray, max_rms: float) -> list[np.ndarray]:
    """Run k-means per frame, adding one center at a time until the RMS error is at most `max_rms`.

    Each new center starts at the point with the largest error, so the result is deterministic. Points are
    represented as complex numbers.
    """
    centers_by_frame = [np.empty((0, 2))] * len(points)
    frames = np.flatnonzero(~np.isnan(points[..., 0]).all(axis=1))
    z = points[frames, :, 0] + 1j * points[frames, :, 1]
    is_valid = ~np.isnan(z)
    z = np.nan_to_num(z)
    centers = z[np.arange(len(z)), is_valid.argmax(axis=1), None]
    while len(frames):
        squared_errors = _run_lloyd(z, is_valid, centers)
        has_converged = squared_errors.sum(axis=1) <= max_rms**2 * is_valid.sum(axis=1)
        for frame, frame_centers in zip(frames[has_converged], centers[has_converged], strict=True):
            centers_by_frame[frame] = frame_centers.view(frame_centers.real.dtype).reshape(-1, 2)
        centers = np.c_[centers, z[np.arange(len(z)), squared_errors.argmax(axis=1)]]
        frames, z, is_valid, centers = (
            frames[~has_converged],
            z[~has_converged],
            is_valid[~has_converged],
            centers[~has_converged],
        )
    return centers_by_frame


def _run_lloyd(z: np.ndarray, is_valid: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Update `centers` in place until convergence, and return each point's squared distance to the nearest."""
    active_frames = np.arange(len(z))
    for _ in range(_MAX_ITERATIONS):
        previous_centers = centers[active_frames]
        nearest = np.abs(z[active_frames, :, None] - previous_centers[:, None]).argmin(axis=2)
        cluster_indices = (np.arange(len(active_frames))[:, None] * centers.shape[1] + nearest)[
            is_valid[active_frames]
        ]
        sums = np.zeros(previous_centers.size, z.dtype)
        np.add.at(sums, cluster_indices, z[active_frames][is_valid[active_frames]])
        counts = np.bincount(cluster_indices, minlength=previous_centers.size)
        centers[active_frames] = np.where(
            counts, sums / counts.clip(min=1), previous_centers.ravel()
        ).reshape(previous_centers.shape)
        active_frames = active_frames[(centers[active_frames] != previous_centers).any(axis=1)]
        if not len(active_frames):
            break
    return np.where(is_valid, np.abs(z[:, :, None] - centers[:, None]).min(axis=2) ** 2, 0)


def link_centers(centers: Sequence[np.ndarray], max_distance: float, max_gap_frames: int) -> list[Area]:
    """Link per-frame cluster centers into tracks, ordered by start frame.

    A center continues a track whose last center is closer than `max_distance` degrees, after at most
    `max_gap_frames` frames without an observation.
    """
    track_frames: list[list[int]] = []
    track_positions: list[list[np.ndarray]] = []
    active_tracks: list[int] = []
    for frame_index, frame_centers in enumerate(centers):
        active_tracks = [
            track for track in active_tracks if frame_index - track_frames[track][-1] <= max_gap_frames + 1
        ]
        track_by_row = {}
        if active_tracks and len(frame_centers):
            distances = np.linalg.norm(
                frame_centers[:, None] - [track_positions[track][-1] for track in active_tracks], axis=2
            )
            # Penalize tracks in a gap; otherwise two tracks could alternate on one object.
            in_gap = np.array([track_frames[track][-1] < frame_index - 1 for track in active_tracks])
            costs = np.where(in_gap, distances + max_distance, distances)
            rows, columns = linear_sum_assignment(np.where(distances < max_distance, costs, 2 * max_distance))
            track_by_row = {
                i: active_tracks[j]
                for i, j in zip(rows, columns, strict=True)
                if distances[i, j] < max_distance
            }
        for row, center in enumerate(frame_centers):
            if row in track_by_row:
                track_frames[track_by_row[row]].append(frame_index)
                track_positions[track_by_row[row]].append(center)
            else:
                active_tracks.append(len(track_frames))
                track_frames.append([frame_index])
                track_positions.append([center])
    return [
        Area(np.array(frame_indices), np.array(xy))
        for frame_indices, xy in zip(track_frames, track_positions, strict=True)
    ]


def assign_nearest_areas(areas: Sequence[Area], frame_indices: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Return the nearest area observed at each fixation onset in ascending `frame_indices`, or -1 if none."""
    labels = np.full(len(frame_indices), -1)
    min_distances = np.full(len(frame_indices), np.inf)
    for label, area in enumerate(areas):
        rows = slice(*np.searchsorted(frame_indices, [area.start_frame, area.stop_frame]))
        observation_indices = np.searchsorted(area.frame_indices, frame_indices[rows])
        distances = np.where(
            area.frame_indices[observation_indices] == frame_indices[rows],
            np.linalg.norm(xy[rows] - area.xy[observation_indices], axis=1),
            np.inf,
        )
        labels[rows][distances < min_distances[rows]] = label
        min_distances[rows] = np.minimum(min_distances[rows], distances)
    return labels
