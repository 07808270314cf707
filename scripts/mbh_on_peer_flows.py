"""Test whether gazenet's flow preserves motion boundaries: recognition from MBH alone, against two OpenCV flows.

The OpenCV flows vote at full resolution. Points are sampled uniformly, so only the flow differs.
Usage: python scripts/mbh_on_peer_flows.py DATA OUT [SEEDS]
"""

import sys
from itertools import pairwise
from typing import Any
from unittest import mock

import cv2
import numpy as np
import torch
from torch import Tensor

from gazenet.cli import main
from gazenet.features import stream
from gazenet.features.flow import BLOCK_SIZE
from gazenet.features.volume import BIN_COUNT
from gazenet.files import compute_array_digest
from gazenet.ops.votes import compute_gradient_votes

_flow_cache: dict[str, Tensor] = {}  # kept between seeds: 0.3 MB a frame


def compute_farneback_flow(frames: Tensor, _warp_count: int) -> Tensor:
    """Return the (T − 1, 2, H, W) Farnebäck flow of uint8 (T, H, W) frames."""
    gray_frames = frames.numpy()
    if (key := compute_array_digest(gray_frames)) not in _flow_cache:
        flows = np.zeros((len(gray_frames) - 1, *gray_frames.shape[1:], 2), np.float32)
        for t, flow in enumerate(flows):
            cv2.calcOpticalFlowFarneback(gray_frames[t], gray_frames[t + 1], flow, 0.5, 3, 15, 3, 5, 1.2, 0)
        _flow_cache[key] = torch.from_numpy(flows).permute(0, 3, 1, 2).half().contiguous()
    return _flow_cache[key].float()


def compute_dis_flow(frames: Tensor, _warp_count: int) -> Tensor:
    """Return the (T − 1, 2, H, W) DIS flow of uint8 (T, H, W) frames."""
    method: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flows = [method.calc(first, second, None) for first, second in pairwise(frames.numpy())]
    return torch.from_numpy(np.stack(flows)).permute(0, 3, 1, 2)


def compute_full_resolution_votes(flow: Tensor) -> list[Tensor]:
    return [compute_gradient_votes(component, BIN_COUNT, BLOCK_SIZE) for component in flow.unbind(1)]


if __name__ == "__main__":
    data_directory, output_directory, seed_count = [*sys.argv[1:], "5"][:3]
    command = [
        "evaluate",
        "--config=actions",
        f"--data={data_directory}",
        f"--seeds={seed_count}",
        "--device=cpu",
    ]
    command += ["--saliency=uniform", "--cuboids.descriptors=[mbh]"]
    main([*command, f"--out={output_directory}/ours", f"--cache.folder={output_directory}/ours/cache"])
    for name, compute_flow in (("farneback", compute_farneback_flow), ("dis", compute_dis_flow)):
        with mock.patch.multiple(
            stream, compute_block_flow=compute_flow, compute_mbh_votes=compute_full_resolution_votes
        ):
            main(
                [
                    *command,
                    f"--out={output_directory}/{name}",
                    f"--cache.folder={output_directory}/{name}/cache",
                ]
            )
