"""The saliency network: a frozen image backbone, one second of motion around each frame, and small heads.

Each head predicts a log density, to which its own center prior is added; its own blur follows.

- The read-out combines backbone features and motion at each position. It learns from video.
- The decoder (`decoder.py`) learns from photographs, and gives their maps. Its adapter learns from video.

A video frame's map is the mean of the read-out's and the adapter's. They are trained separately, as an ensemble,
because their errors differ. The network runs on key frames, and the maps between them are interpolated.
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gazenet.config.base import VideoConfig
from gazenet.data.media.video import Size
from gazenet.errors import InputError
from gazenet.features.stream import Chunk
from gazenet.ops.devices import resolve_device
from gazenet.ops.elementary import to_float
from gazenet.saliency.backbone_features import (
    compute_appearance_features,
    compute_grid_size,
    create_embedded_backbone,
    get_shared_backbone,
    map_image_batches,
)
from gazenet.saliency.decoder import ImageDecoder, VideoAdapter, convert_logits_to_maps
from gazenet.saliency.keyframe_source import KeyframeSource
from gazenet.saliency.motion_features import (
    MOTION_CHANNEL_COUNT,
    MOTION_CONTEXT_FRAMES,
    compute_motion_features,
)

KEYFRAME_STRIDE = 6
_PREVIOUS_KEYFRAME_WEIGHT = 0.4  # gaze lags behind the stimulus
_DECODER_DROPOUT_SCALE = 0.4  # the decoder has more data than the read-out, and needs less noise
InputLoader = Callable[["SaliencyNetwork", Chunk, Sequence[int]], tuple[Tensor, Tensor]]


class SaliencyNetwork(KeyframeSource):
    """Learned heads on appearance and motion. `gazenet.load("network")` and `load("fast")` return trained ones.

    Args:
        backbone: Name of a pretrained timm model.
        layers: Indices of the blocks or stages that are read; negative ones count from the end.
        cells: Approximate number of cells in the backbone's feature grid.
        features: Total number of channels of `layers`.
        width: Number of hidden channels of the read-out; 0 for none.
        motion: Whether the motion features are used; otherwise they are replaced by zeros.
        trainable_blocks: As for `unfreeze_blocks`.
        decoder_width: Number of hidden channels of the decoder; with 0, the read-out also takes photographs.
        readout_features: Number of trailing channels of `layers` that the read-out takes; by default, all.
        cell_side: Input pixels per cell, for a backbone that does not declare a patch size.
        embed_backbone: Whether the backbone is part of the `state_dict`, instead of being downloaded.

    Attributes:
        input_loader: If set, it replaces `compute_inputs` on chunks of files, so that a job can use its cache.
    """

    kind = "network"
    needs_color = True
    keyframe_stride = KEYFRAME_STRIDE
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        backbone: str,
        layers: Sequence[int],
        cells: int,
        features: int,
        width: int,
        motion: bool,
        trainable_blocks: int = 0,
        decoder_width: int = 0,
        readout_features: int | None = None,
        cell_side: int = 14,
        embed_backbone: bool = False,
    ) -> None:
        super().__init__()
        if not (width or decoder_width):
            raise ValueError("width or decoder_width must be positive; got 0 and 0")
        self.backbone = backbone
        self.layers = tuple(layers)
        self.cell_count = cells
        self.cell_side = cell_side
        self.uses_motion = motion
        self.readout_width = width
        self.decoder_width = decoder_width
        self.readout_features = readout_features or features
        self.context_frames = MOTION_CONTEXT_FRAMES + KEYFRAME_STRIDE * (2 if decoder_width else 1)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))
        if width:
            self.from_appearance = nn.Linear(self.readout_features, width)
            self.from_motion = nn.Conv2d(MOTION_CHANNEL_COUNT, width, 1, bias=False)
            self.to_logit = nn.Conv2d(width, 1, 1, bias=False)
            self.centre = nn.Parameter(torch.full((2,), 1.5))
            self.log_blur = nn.Parameter(torch.zeros(()))
        if decoder_width:
            self.decoder = ImageDecoder(features, decoder_width)
            self.adapter = VideoAdapter(decoder_width)
        self.embedded_backbone = create_embedded_backbone(backbone, layers) if embed_backbone else None
        self.input_loader: InputLoader | None = None
        self.blocks = nn.ModuleList()
        self.unfreeze_blocks(trainable_blocks)

    def get_config(self) -> dict[str, Any]:
        return {
            "backbone": self.backbone,
            "layers": list(self.layers),
            "cells": self.cell_count,
            "features": len(self.mean),
            "width": self.readout_width,
            "motion": self.uses_motion,
            "trainable_blocks": len(self.blocks),
            "decoder_width": self.decoder_width,
            "readout_features": self.readout_features,
            "cell_side": self.cell_side,
            "embed_backbone": self.embedded_backbone is not None,
        }

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. An embedded backbone stays in evaluation mode, which keeps its statistics."""
        super().train(mode)
        if self.embedded_backbone is not None:
            self.embedded_backbone.eval()
        return self

    def unfreeze_blocks(self, block_count: int) -> None:
        """Give the network trainable copies of the backbone's last blocks, in `blocks`.

        Blocks that it owns already keep their weights. The pretrained backbone, which networks share, is unchanged.

        Args:
            block_count: Total number of trainable blocks, counted back from the deepest of `layers`.

        Raises:
            InputError: If the backbone is not a plain vision transformer, or `block_count` is out of range.
        """
        if block_count == len(self.blocks):
            return
        from timm.models import VisionTransformer

        if self.embedded_backbone is not None:
            raise InputError(f"{self.backbone}: the blocks of an embedded backbone cannot be unfrozen")
        model = get_shared_backbone(self.backbone, self.mean.device, torch.float32)
        if type(model) is not VisionTransformer:
            raise InputError(
                f"{self.backbone}: only the blocks of a plain vision transformer (timm's vit_*) can be unfrozen"
            )
        depth = self._get_block_indices(model)[-1] + 1
        if not len(self.blocks) <= block_count <= depth:
            raise InputError(
                f"{self.backbone}: the number of trainable blocks must be in [{len(self.blocks)}, {depth}]; "
                f"got {block_count}"
            )
        new_blocks = copy.deepcopy(model.blocks[depth - block_count : depth - len(self.blocks)])
        self.blocks = nn.ModuleList([*new_blocks.requires_grad_().to(self.mean.dtype), *self.blocks])

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimizer's parameter groups. "lr_scale" multiplies the base learning rate."""
        groups: dict[str, dict[str, Any]] = {
            "readout": {"lr_scale": 1.0},
            "decoder": {"lr_scale": 0.5},
            "prior": {"lr_scale": 5.0, "weight_decay": 0.0},  # a few scalars that start far from optimal
            "backbone": {"lr_scale": 0.005},
        }
        for name, parameter in self.named_parameters():
            if name.endswith(("centre", "center_weights", "log_blur", "inverse_temperature")):
                group_name = "prior"
            else:
                group_name = {"blocks": "backbone", "decoder": "decoder"}.get(name.split(".")[0], "readout")
            groups[group_name].setdefault("params", []).append(parameter)
        return [{"name": name, **group} for name, group in groups.items() if "params" in group]

    def get_unused_parameters(self, has_images: bool, has_clips: bool) -> list[nn.Parameter]:
        """Return the parameters of the heads whose domain the training data lacks."""
        is_used = {"decoder": has_images, "blocks": True}
        return [
            parameter
            for name, parameter in self.named_parameters()
            if self.decoder_width and not is_used.get(name.split(".")[0], has_clips)
        ]

    def sample_dropout_mask(self, rate: float, generator: torch.Generator) -> Tensor:
        """Return one frame's row of the `dropout_mask` of `decode_heads`, on the CPU."""
        return (torch.rand(len(self.mean) + self.decoder_width, generator=generator) >= rate) / (1 - rate)

    @torch.no_grad()
    def fit_feature_statistics(self, inputs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Estimate each appearance channel's mean and deviation from every third cell of `compute_inputs`."""
        cells = [self.apply_trainable_blocks(*pair).flatten(0, 2)[::3].cpu() for pair in inputs]
        features = torch.cat(cells).float()
        std = features.std(0)
        self.mean.copy_(features.mean(0))
        self.deviation.copy_(std + 0.1 * std.mean() + 1e-6)  # the floor keeps near-constant channels small

    def get_input_key(self) -> object:
        """Return the JSON-serializable settings on which `compute_inputs` depends."""
        return self.backbone, self.layers, self.cell_count, self.cell_side, len(self.blocks)

    def load_pretrained(self, device: torch.device) -> None:
        if self.embedded_backbone is None:
            get_shared_backbone(self.backbone, resolve_device(device), torch.float32)

    def compute_inputs(self, chunk: Chunk, buffer_indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Compute the inputs of `decode_features`, which depend on no trained parameter.

        Args:
            chunk: A chunk with color and `context_frames` frames of context.
            buffer_indices: Positions of N frames in the chunk's tensors.

        Returns:
            The bfloat16 output of the frozen backbone, and (N, 18, 2h, 2w) motion features. The former is
            (N, h, w, C) features, or with trainable blocks (N, tokens, layers, channels) frozen block outputs.
        """
        rgb, motion, _ = self.gather_inputs(chunk, buffer_indices)
        return self._run_frozen_backbone(rgb), motion

    def compute_image_inputs(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Like `compute_inputs`, for (N, 3, H, W) unrelated still images in [0, 255]."""
        return self._run_frozen_backbone(rgb), self._create_zero_motion(rgb)

    def get_keyframe_stride(self, rate: float) -> int:
        """Below the default rate, shorten the stride so that key frames stay about 0.24 s apart."""
        return min(KEYFRAME_STRIDE, math.ceil(KEYFRAME_STRIDE * rate / VideoConfig.rate))

    def gather_inputs(self, chunk: Chunk, buffer_indices: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        rgb = chunk.rgb[list(buffer_indices)]
        if chunk.is_still_image:
            motion = self._create_zero_motion(rgb)
        else:
            motion = compute_motion_features(chunk.gray, chunk.flow, buffer_indices, self._get_map_size(rgb))
        return rgb, motion, _create_image_mask(chunk, len(rgb))

    def compute_keyframe_maps(self, *inputs: Tensor) -> Tensor:
        rgb, motion, is_image = inputs
        return self.decode_features(self._run_frozen_backbone(rgb), motion, is_image)

    def compute_chunk_keyframes(self, chunk: Chunk, buffer_indices: Sequence[int]) -> Tensor:
        if self.input_loader is None:
            return super().compute_chunk_keyframes(chunk, buffer_indices)
        appearance, motion = self.input_loader(self, chunk, buffer_indices)
        return self.decode_features(appearance, motion, _create_image_mask(chunk, len(motion)))

    def compute_scores(self, chunk: Chunk) -> Tensor:
        maps = super().compute_scores(chunk)
        if not self.decoder_width:
            return maps
        earlier_indices = [
            max(index - self.get_keyframe_stride(chunk.video.rate), chunk.shot_start)
            for index in range(chunk.core_start, chunk.core_stop)
        ]
        return maps.lerp(self.interpolate_maps(chunk, earlier_indices), _PREVIOUS_KEYFRAME_WEIGHT)

    def apply_trainable_blocks(self, appearance: Tensor, motion: Tensor) -> Tensor:
        """Complete the backbone's computation.

        Args:
            appearance: The first result of `compute_inputs`.
            motion: The second result of `compute_inputs`, whose shape gives the size of the grid.

        Returns:
            (N, h, w, C) backbone features: `appearance` itself if no block is trainable.
        """
        if not self.blocks:
            return appearance
        model = get_shared_backbone(self.backbone, appearance.device, self.mean.dtype)
        block_indices = self._get_block_indices(model)
        *outputs, tokens = appearance.to(self.mean.dtype).unbind(2)
        first_index = block_indices[-1] + 1 - len(self.blocks)
        if first_index - 1 in block_indices:
            outputs.append(tokens)
        for index, block in enumerate(self.blocks, first_index):
            tokens = block(tokens)
            if index in block_indices:
                outputs.append(tokens)
        features = torch.cat(
            [model.norm(to_float(output[:, model.num_prefix_tokens :])) for output in outputs], 2
        )
        return features.unflatten(1, (motion.shape[2] // 2, motion.shape[3] // 2))

    def decode_features(self, appearance: Tensor, motion: Tensor, is_image: Tensor) -> Tensor:
        """Return the (N, 2h, 2w) mean of the maps of `decode_heads`."""
        return self.decode_heads(appearance, motion, is_image).mean(1)

    def decode_heads(
        self, appearance: Tensor, motion: Tensor, is_image: Tensor, dropout_mask: Tensor | None = None
    ) -> Tensor:
        """Apply the trainable blocks and the heads.

        Args:
            appearance: The first result of `compute_inputs`.
            motion: (N, 18, 2h, 2w) motion features.
            is_image: (N,) mask of the frames that are still images.
            dropout_mask: For training, rows of `sample_dropout_mask`. It also detaches the adapter's inputs, so
                that video does not train the decoder.

        Returns:
            (N, K, 2h, 2w) maps in at least float32, each of which sums to 1: one per video head, and for a
            still image K copies of the decoder's.
        """
        features = (self.apply_trainable_blocks(appearance, motion) - self.mean) / self.deviation
        features = features.to(self.mean.dtype)
        motion = motion.to(self.mean.dtype)
        if not self.uses_motion:
            motion = torch.zeros_like(
                motion
            )  # the layers still run: DDP needs a gradient for every parameter
        video_maps = [self._apply_readout(features, motion, dropout_mask)] if self.readout_width else []
        if not self.decoder_width:
            return torch.stack(video_maps, 1)
        if dropout_mask is None:
            logits, hidden = self.decoder(features)
            video_maps.append(self.adapter(logits, hidden, motion))
        else:
            noise = 1 + _DECODER_DROPOUT_SCALE * (dropout_mask - 1)
            feature_noise, hidden_noise = noise.split([len(self.mean), self.decoder_width], 1)
            logits, hidden = self.decoder(features * feature_noise[:, None, None])
            video_maps.append(
                self.adapter(logits.detach(), hidden.detach() * hidden_noise[..., None, None], motion)
            )
        image_maps = self.decoder.prior(logits)
        return torch.where(is_image[:, None, None, None], image_maps[:, None], torch.stack(video_maps, 1))

    def _apply_readout(self, features: Tensor, motion: Tensor, dropout_mask: Tensor | None) -> Tensor:
        channels = slice(len(self.mean) - self.readout_features, len(self.mean))
        features = features[..., channels]
        if dropout_mask is not None:
            features = features * dropout_mask[:, None, None, channels]
        hidden = self.from_appearance(features).permute(0, 3, 1, 2)
        hidden = F.interpolate(hidden, scale_factor=2, mode="bilinear")
        logits = self.to_logit(F.gelu(hidden + self.from_motion(motion)))[:, 0]
        return convert_logits_to_maps(logits, self.centre, self.log_blur)

    def _get_map_size(self, rgb: Tensor) -> Size:
        row_count, column_count = compute_grid_size(rgb, self.cell_count)
        return 2 * row_count, 2 * column_count

    def _create_zero_motion(self, rgb: Tensor) -> Tensor:
        shape = len(rgb), MOTION_CHANNEL_COUNT, *self._get_map_size(rgb)
        return rgb.new_zeros(shape, dtype=torch.promote_types(rgb.dtype, torch.float32))

    def _get_block_indices(self, model: Any) -> list[int]:
        """Return `layers` as ascending non-negative indices into the blocks of a vision transformer."""
        return sorted({layer % len(model.blocks) for layer in self.layers})

    def _run_frozen_backbone(self, rgb: Tensor) -> Tensor:
        """Return the first result of `compute_inputs` for (N, 3, H, W) frames in [0, 255]."""
        model = self.embedded_backbone
        if model is None:
            model = get_shared_backbone(self.backbone, rgb.device, rgb.dtype)
        grid_size = compute_grid_size(rgb, self.cell_count)
        if self.blocks:
            return map_image_batches(model, grid_size, self.cell_side, rgb, self._compute_frozen_tokens)
        return compute_appearance_features(model, self.layers, grid_size, self.cell_side, rgb)

    def _compute_frozen_tokens(self, model: Any, images: Tensor) -> Tensor:
        """Return the outputs of the frozen `layers` and of the last frozen block, stacked along dimension 2."""
        block_indices = self._get_block_indices(model)
        frozen_count = block_indices[-1] + 1 - len(self.blocks)
        outputs = []
        tokens = model.norm_pre(model._pos_embed(model.patch_embed(images)))
        for index in range(frozen_count):
            tokens = model.blocks[index](tokens)
            if index in block_indices and index < frozen_count - 1:
                outputs.append(tokens)
        return torch.stack([*outputs, tokens], 2)


def _create_image_mask(chunk: Chunk, frame_count: int) -> Tensor:
    return torch.full((frame_count,), chunk.is_still_image, device=chunk.device)
