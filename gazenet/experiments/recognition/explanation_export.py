"""The files of `predict --explain`."""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import numpy as np
from torch import Tensor

from gazenet.data.input_files import assign_output_stems
from gazenet.data.item import Item
from gazenet.data.media.video import Size, compute_scaled_size
from gazenet.data.media.video_writer import open_video_writer
from gazenet.data.tables import write_table
from gazenet.errors import InputError
from gazenet.recognition.explanation import Explanation
from gazenet.recognition.neighbors import Neighbor
from gazenet.recognition.recognizer import Recognizer
from gazenet.report.evidence import Panel, draw_evidence, plot_explanation
from gazenet.runtime.model_io import StoredModel
from gazenet.runtime.output_directory import OutputDirectory

log = logging.getLogger("gazenet")
NEIGHBORS_NAME = "neighbors.csv"
_FIGURE_SUFFIX = "_explanation.png"
_VIDEO_SUFFIX = "_evidence.mp4"
_MAP_SIDE = 64
_PIXELS_PER_CELL = 10  # even, as the video's sides must be
_MAPS_PER_BATCH = 64
_KEY_FRAME_COUNT = 5


class ExplanationWriter:
    """Writes a figure and an overlay video per item, and one table of the nearest training items.

    Args:
        recognizer: The model.
        stored: Its stored form, which locates and identifies the training files.
        items: All inputs of the command.
    """

    def __init__(self, recognizer: Recognizer, stored: StoredModel, items: list[Item]) -> None:
        self._recognizer = recognizer
        self._stored = stored
        self._stems = assign_output_stems(items)
        self._is_video = stored.media == "video"
        self._has_locations = any(
            extractor.supports_pyramid for extractor in recognizer.pipeline.extractors.values()
        )

    def list_item_files(self) -> dict[str, str]:
        """Return the fingerprint of the input of each file that is written per item."""
        suffixes = [_FIGURE_SUFFIX, _VIDEO_SUFFIX] if self._is_video else [_FIGURE_SUFFIX]
        return {stem + suffix: item.fingerprint for item, stem in self._stems.items() for suffix in suffixes}

    def write_files(self, items: dict[Item, Item], directory: OutputDirectory) -> None:
        """Explain the top class of `items`, which maps each input to the same item with its gaze, if needed."""
        if not self._has_locations:
            log.warning("The model's features describe whole frames, so their evidence has no location.")
        if self._recognizer.training_index is None:
            log.warning(
                "The run does not store the names of its training items, so %s is not written. "
                "Train it again with this release.",
                NEIGHBORS_NAME,
            )

        def explain_item(item: Item) -> list[Neighbor]:
            explanation = self._recognizer.explain_label(items[item])
            self._write_item_files(item, explanation, directory)
            return explanation.neighbors or []

        neighbors = self._recognizer.pipeline.context.map_distributed(explain_item, list(items), "Explaining")
        if self._recognizer.training_index is not None:
            write_table(
                directory.stage_file(NEIGHBORS_NAME),
                ["path", "rank", "training_path", "training_label", "distance"],
                (
                    [item.name, rank, neighbor.path, neighbor.label, round(neighbor.distance, 4)]
                    for item, item_neighbors in zip(items, neighbors, strict=True)
                    for rank, neighbor in enumerate(item_neighbors, 1)
                ),
            )

    def _write_item_files(self, item: Item, explanation: Explanation, directory: OutputDirectory) -> None:
        stem = self._stems[item]
        curve = None
        if self._is_video:
            video_path = directory.stage_file(stem + _VIDEO_SUFFIX)
            frames = _write_overlay(item, explanation, video_path)
            times = item.video_info.times
            curve = times, explanation.compute_curve(times.tolist()).numpy()
        else:
            frames = [_draw_image_evidence(item, explanation)]
        neighbors = [
            Panel(f"{path}\n{label}, distance {distance:.2f}", self._read_training_image(path))
            for path, label, distance in explanation.neighbors or []
        ]
        title = f"{item.name}: evidence for {explanation.label} (probability {explanation.probability:.2f})"
        figure = plot_explanation(title, frames, curve, neighbors)
        figure.savefig(directory.stage_file(stem + _FIGURE_SUFFIX))

    def _read_training_image(self, name: str) -> np.ndarray | None:
        """Return the middle frame of a training item, if its data set still holds the same file."""
        item = Item(Path(self._stored.config.get("data") or "") / name, name)
        with suppress(InputError, OSError):
            if item.path.exists() and item.fingerprint in self._stored.trained_on:
                if not self._is_video:
                    return np.array(item.open_image(_MAP_SIDE * _PIXELS_PER_CELL).convert("RGB"))
                info = item.video_info
                with closing(item.iter_frames()) as frames:
                    frame = next(islice(frames, len(info.times) // 2, None))
                    return frame.to_rgb(_compute_sizes((info.height, info.width))[1])
        return None


def _compute_sizes(size: Size) -> tuple[Size, Size]:
    """Return the size of the maps and that of the overlay, for frames of `size`."""
    height, width = compute_scaled_size(size, _MAP_SIDE, multiple=1)
    return (height, width), (height * _PIXELS_PER_CELL, width * _PIXELS_PER_CELL)


def _draw_image_evidence(item: Item, explanation: Explanation) -> Panel:
    image = item.open_image(_MAP_SIDE * _PIXELS_PER_CELL).convert("RGB")
    map_size, (height, width) = _compute_sizes((image.height, image.width))
    (evidence,) = explanation.compute_maps([0], map_size)
    pixels = np.array(image.resize((width, height)))
    return Panel("", draw_evidence(pixels, evidence, max(0, float(evidence.max()))))


def _write_overlay(item: Item, explanation: Explanation, path: Path) -> list[Panel]:
    """Write the overlay video, and return a frame with strong evidence in each fifth of it."""
    info = item.video_info
    map_size, overlay_size = _compute_sizes((info.height, info.width))

    def iter_maps() -> Iterator[Tensor]:
        for start in range(0, len(info.times), _MAPS_PER_BATCH):
            yield from explanation.compute_maps(
                info.times[start : start + _MAPS_PER_BATCH].tolist(), map_size
            )

    peaks = np.array([max(0, float(evidence.max())) for evidence in iter_maps()])
    parts = np.array_split(np.arange(len(peaks)), min(_KEY_FRAME_COUNT, len(peaks)))
    # Only the central half of each part is searched, so that two key frames are not adjacent.
    parts = [indices[len(indices) // 4 : len(indices) - len(indices) // 4] for indices in parts]
    key_indices = {int(indices[peaks[indices].argmax()]) for indices in parts}
    maximum = float(peaks.max())
    key_frames = []
    with (
        open_video_writer(path, overlay_size, info.rate) as write_frame,
        closing(item.iter_frames()) as frames,
    ):
        for index, (frame, evidence) in enumerate(zip(frames, iter_maps(), strict=False)):
            image = draw_evidence(frame.to_rgb(overlay_size), evidence, maximum)
            write_frame(image, frame.time)
            if index in key_indices:
                key_frames.append(Panel(f"{frame.time:.2f} s", image))
    return key_frames
