"""The fixation detector's training data: labeled windows, and whole frames on which its maps are scored."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from gazenet.arithmetic import ceil_div
from gazenet.data.item import Item
from gazenet.features.stream import estimate_frame_count, iter_chunks
from gazenet.gaze.maps import get_fixation_points
from gazenet.ops.lookup import quantize_values
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.detector import FixationDetector
from gazenet.training.batches import ItemFrames, create_item_frames
from gazenet.training.datamodule import GazeDataModule
from gazenet.training.detector_examples import DetectorExamples, collect_examples
from gazenet.training.gaze_frames import is_after_skip

_MAX_BATCH_SIZE = 1024
_MIN_STEPS_PER_EPOCH = 100
_EVALUATION_CLIP_COUNT = 24
_EVALUATION_FRAMES_PER_CLIP = 40


class _ExampleDataset(TensorDataset):
    """Indexing whole batches avoids a DataLoader's cost per example."""

    def __getitem__(self, rows: Tensor) -> DetectorExamples:
        return DetectorExamples(*super().__getitem__(rows))


class DetectorDataModule(GazeDataModule[FixationDetector]):
    """The data of `DetectorModule`. `options` also takes `detector.examples` and `detector.mirror`.

    A training batch is `DetectorExamples`. A validation batch is a list of `GazeFrames`, whose one input is the
    (N, h, w, D) quantized descriptors of all windows.

    Attributes:
        examples: The training examples, after `setup("fit")`.
    """

    section = "detector"
    option_keys = "detector.examples detector.mirror"
    examples = DetectorExamples(torch.zeros(0), torch.zeros(0))
    _training_frames: Sequence[ItemFrames] = ()

    def prepare_training(self, model: FixationDetector, context: ExecutionContext) -> None:
        items = [item for item in self.splits["train"] if not item.flipped]
        flipped_items = [item.flip_horizontally() for item in items] if self.config.detector.mirror else []
        self.examples = collect_examples(model, items + flipped_items, self.config, context)
        if not self.splits["val"]:
            self._training_frames = self.collect_evaluation_frames(model, items, context)

    def collect_evaluation_frames(
        self, model: FixationDetector, items: Sequence[Item], context: ExecutionContext
    ) -> list[ItemFrames]:
        config = self.config
        config_key = model.get_config(), vars(config.video), config.truth.skip_seconds

        def collect_clip(item: Item) -> ItemFrames | None:
            frame_indices, levels = context.cache.get_or_compute(
                "windows",
                (item.get_cache_key(with_gaze=True), config_key),
                lambda: self._describe_clip(model, item, context.device),
            )
            if not frame_indices:
                return None
            fixations = get_fixation_points(item.gaze, np.array(frame_indices) / config.video.rate)
            sigma_degrees = config.truth.sigma_degrees
            return create_item_frames(
                item, frame_indices, [levels], fixations, levels.shape[1:3], sigma_degrees
            )

        # An image has one frame, so many more of them fit.
        images = [item for item in items if item.is_still_image]
        clips = [item for item in items if not item.is_still_image]
        selected_items = _select_evenly(clips, _EVALUATION_CLIP_COUNT) + _select_evenly(
            images, _EVALUATION_CLIP_COUNT * _EVALUATION_FRAMES_PER_CLIP
        )
        return [
            frames
            for frames in context.map_distributed(collect_clip, selected_items, "Calibration")
            if frames
        ]

    def get_calibration_frames(self) -> Sequence[ItemFrames]:
        """Return the validation frames or, without any, frames of the training clips."""
        return self.get_evaluation_frames("val") or self._training_frames

    def train_dataloader(self) -> DataLoader[DetectorExamples]:
        example_count = len(self.examples.levels)
        default_batch_size = max(2, min(_MAX_BATCH_SIZE, example_count // _MIN_STEPS_PER_EPOCH))
        batch_size = self.config.detector.batch_size or default_batch_size
        # Every rank needs an example in every batch.
        step_count = max(1, min(ceil_div(example_count, batch_size), example_count // self.world_size))

        def sample_batches(generator: torch.Generator) -> Sequence[Tensor]:
            return torch.randperm(example_count, generator=generator).tensor_split(step_count)

        return self.create_training_loader(_ExampleDataset(*self.examples), sample_batches, step_count)

    def _describe_clip(
        self, detector: FixationDetector, item: Item, device: torch.device
    ) -> tuple[list[int], Tensor]:
        """Return the indices of evenly spaced frames that have fixations, and their quantized descriptors."""
        video = self.config.video
        stride = max(1, estimate_frame_count(item, video) // _EVALUATION_FRAMES_PER_CLIP)
        frame_indices, levels = [], []
        for chunk in map(detector.shrink_chunk, iter_chunks(item, video, device, detector.context_frames)):
            core_indices = np.arange(chunk.core_start, chunk.core_stop)
            has_fixation = get_fixation_points(item.gaze, chunk.times)[:, 0, 0].isfinite().numpy()
            is_scored = has_fixation & is_after_skip(item, chunk.times, self.config.truth)
            if indices := core_indices[is_scored & (core_indices % stride == 0)].tolist():
                descriptors = detector.describe_frames(chunk.volume, torch.tensor(indices, device=device))
                levels.append(quantize_values(descriptors).cpu())
                frame_indices += indices
        return frame_indices, torch.cat(levels or [torch.zeros(0)])


def _select_evenly(items: list[Item], max_count: int) -> list[Item]:
    return items[:: max(1, ceil_div(len(items), max_count))]
