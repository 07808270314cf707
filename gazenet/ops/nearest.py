"""The nearest of many centers: shortlisted by a matrix product of any precision, decided in float32."""

import torch
from torch import Tensor

from gazenet.ops.devices import select_by_device
from gazenet.ops.dispatch import dispatch_fused_kernel

_SHORTLIST_SIZE = 6


@dispatch_fused_kernel("cpu", "cuda")
def find_nearest_centers(points: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Find the nearest center of each point, by Euclidean distance.

    Args:
        points: (N, D).
        centers: (K, D).

    Returns:
        The int64 indices of the nearest centers, (N,), and the squared distances to them, (N,).
    """
    origin = centers.float().mean(0)
    centers = centers - origin  # rounding errors grow with the norm
    squared_norms = centers.square().sum(1)
    indices, distances = [], []
    block_size = max(512, select_by_device(points.device, 2**20, 2**25) // max(centers.shape))
    for block in points.split(block_size):
        block = block - origin
        scores = torch.addmm(squared_norms / -2, block, centers.T)  # in TF32, if the user allows it
        shortlist = scores.topk(min(_SHORTLIST_SIZE, len(centers)), sorted=False).indices.sort().values
        distance, best_index = (centers[shortlist] - block[:, None]).square().sum(2).min(1)
        indices.append(shortlist.gather(1, best_index[:, None])[:, 0])
        distances.append(distance)
    return torch.cat(indices), torch.cat(distances)
