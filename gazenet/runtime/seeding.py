"""Random generators that are seeded by content, so that results do not depend on the order of tasks."""

import torch

from gazenet.files import compute_digest


def create_generator(*seed_parts: object) -> torch.Generator:
    """Create a CPU generator from the first 60 bits of a digest.

    Args:
        *seed_parts: JSON-serializable values, such as the job's seed, a stage name and an item's fingerprint.

    Returns:
        A generator whose state depends only on `seed_parts`.
    """
    return torch.Generator().manual_seed(int(compute_digest(*seed_parts)[:15], 16))
