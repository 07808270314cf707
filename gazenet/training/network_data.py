"""The saliency network's training data: key frames of clips, and still images, after the frozen backbone."""

from collections.abc import Iterator, Sequence
from itertools import batched, count, islice

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from gazenet.arithmetic import ceil_div
from gazenet.config.saliency import SaliencyJobConfig
from gazenet.data.item import Item
from gazenet.gaze.maps import get_fixation_points
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.network import SaliencyNetwork
from gazenet.training.batches import FrameDataset, GazeFrames, ItemFrames, create_item_frames
from gazenet.training.datamodule import GazeDataModule
from gazenet.training.distillation import add_teacher_targets
from gazenet.training.feature_cache import FeatureCache, FrameInputs, stack_inputs
from gazenet.training.gaze_frames import sample_gaze_frames
from gazenet.training.saliency_sources import load_source_of_class

_GAZE_FRAME_OFFSETS = np.arange(-4, 5, 2)  # a key frame's targets pool the fixations of these nearby frames
_IMAGES_PER_TASK = 32
_TRAIN_TO_VAL_FRAME_RATIO = 4
# The length of an epoch, in sampled frames.
_SAMPLES_PER_CLIP = 32
_SAMPLES_PER_IMAGE = 4
_MIN_SAMPLES_PER_EPOCH = 640


class NetworkDataModule(GazeDataModule[SaliencyNetwork]):
    """The data of `NetworkModule`. A batch is a list of `GazeFrames`, one per aspect ratio.

    The frozen backbone runs once per frame, and its features are cached on disk and held in memory. An epoch samples
    32 frames per clip and 4 per image, spread evenly over its batches. `options` also takes `network.frames`,
    `network.teacher` and `protocol.mirror`.

    Attributes:
        train_frames: The training frames, after `setup("fit")`.
    """

    section = "network"
    option_keys = "network.frames network.teacher protocol.mirror"
    train_frames = FrameDataset([])

    def prepare_training(self, model: SaliencyNetwork, context: ExecutionContext) -> None:
        frame_count = self.config.network.frames
        frames = collect_frames(model, self.splits["train"], frame_count, self.config, context)
        if self.config.network.teacher:
            teacher = load_source_of_class("network.teacher", self.config.network.teacher, SaliencyNetwork)
            frames = add_teacher_targets(frames, teacher.to(context.device), self.config, context)
        self.train_frames = FrameDataset(frames)

    def collect_evaluation_frames(
        self, model: SaliencyNetwork, items: Sequence[Item], context: ExecutionContext
    ) -> list[ItemFrames]:
        frame_count = ceil_div(self.config.network.frames, _TRAIN_TO_VAL_FRAME_RATIO)
        return collect_frames(model, items, frame_count, self.config, context)

    def train_dataloader(self) -> DataLoader[list[GazeFrames]]:
        dataset = self.train_frames
        is_image = torch.tensor(dataset.is_image)
        clip_indices, image_indices = (mask.nonzero()[:, 0] for mask in (~is_image, is_image))
        frame_counts = torch.tensor([len(frames.frame_indices) for frames in dataset.items])
        clip_sample_count = _SAMPLES_PER_CLIP * len(clip_indices)
        sample_count = clip_sample_count + _SAMPLES_PER_IMAGE * len(image_indices)
        batch_size = max(self.config.network.batch_size, self.world_size)
        step_count = ceil_div(max(_MIN_SAMPLES_PER_EPOCH, sample_count), batch_size)

        def sample_batches(generator: torch.Generator) -> Iterator[Tensor]:
            # Clips differ far more than the frames of one clip, so a batch takes one frame per item, round-robin.
            clips, images = (_iter_shuffled(indices, generator) for indices in (clip_indices, image_indices))
            interleaved = _interleave_streams(clips, images, clip_sample_count, sample_count)
            for _ in range(step_count):
                item_indices = torch.tensor(list(islice(interleaved, batch_size)))
                rows, seeds = torch.randint(2**62, (2, batch_size), generator=generator)
                yield torch.stack([item_indices, rows % frame_counts[item_indices], seeds], 1)

        return self.create_training_loader(dataset, sample_batches, step_count)


def collect_frames(
    network: SaliencyNetwork,
    items: Sequence[Item],
    frame_count: int,
    config: SaliencyJobConfig,
    context: ExecutionContext,
) -> list[ItemFrames]:
    """Return up to `frame_count` frames in total, on the CPU. Beside clips, images get at most half. A collective."""
    cache = FeatureCache(network, config.video, context.cache, context.device)
    images = [item for item in items if item.is_still_image]
    clips = [item for item in items if not item.is_still_image]
    if images:
        images = list(sample_gaze_frames(images, ceil_div(frame_count, 2 if clips else 1), config))
    frames_by_clip = {}
    if clips:
        stride = network.get_keyframe_stride(config.video.rate)
        frames_by_clip = sample_gaze_frames(clips, max(1, frame_count - len(images)), config, stride)

    def create_frames(item: Item, frame_indices: list[int], frame_inputs: list[FrameInputs]) -> ItemFrames:
        offsets = np.zeros(1) if item.is_still_image else _GAZE_FRAME_OFFSETS
        times = (np.array(frame_indices)[:, None] + offsets) / config.video.rate
        fixations = torch.cat([get_fixation_points(item.gaze, column) for column in times.T], 1)
        inputs = stack_inputs(frame_inputs)
        map_size = inputs[-1].shape[-2:]  # the motion features have the maps' resolution
        return create_item_frames(
            item, frame_indices, inputs, fixations, map_size, config.truth.sigma_degrees
        )

    def collect_clip(item: Item) -> list[ItemFrames]:
        inputs = cache.get_clip_inputs(item, frames_by_clip[item])
        return [create_frames(item, frames_by_clip[item][: len(inputs)], inputs)] if inputs else []

    def collect_images(batch: Sequence[Item]) -> list[ItemFrames]:
        inputs = cache.get_image_inputs(batch)
        return [
            create_frames(item, [0], [image_inputs]) for item, image_inputs in zip(batch, inputs, strict=True)
        ]

    results = context.map_distributed(collect_clip, list(frames_by_clip), "Backbone")
    results += context.map_distributed(collect_images, list(batched(images, _IMAGES_PER_TASK)), "Backbone")
    return [frames for result in results for frames in result]


def _interleave_streams(
    first: Iterator[int], second: Iterator[int], first_count: int, total_count: int
) -> Iterator[int]:
    """Yield from two endless streams, so that `first_count` of every `total_count` values come from `first`."""
    for position in count():
        yield next(first if position * first_count % total_count < first_count else second)


def _iter_shuffled(indices: Tensor, generator: torch.Generator) -> Iterator[int]:
    """Yield random permutations of `indices`, without end."""
    while True:
        yield from indices[torch.randperm(len(indices), generator=generator)].tolist()
