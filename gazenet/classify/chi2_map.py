"""The explicit feature map of the χ² kernel 2xy / (x + y) (Vedaldi and Zisserman, TPAMI 2012)."""

import math

import torch
from torch import Tensor

_ORDER = 3
FEATURE_COUNT = 2 * _ORDER + 1
_FREQUENCY_STEP = math.tau / 13.8  # the paper's period for this order, under a uniform window


def apply_chi2_map(values: Tensor) -> Tensor:
    """Map each value x to a vector Ψ(x) such that Ψ(x) · Ψ(y) ≈ 2xy / (x + y).

    Args:
        values: Non-negative values of any shape (...).

    Returns:
        (..., 7) features: the constant term, 3 cosines and 3 sines.
    """
    frequencies = torch.arange(_ORDER + 1, device=values.device) * _FREQUENCY_STEP
    amplitudes = (values[..., None] * _FREQUENCY_STEP / torch.cosh(math.pi * frequencies)).sqrt()
    phases = values.clamp(min=1e-30).log()[..., None] * frequencies[1:]
    harmonics = math.sqrt(2) * amplitudes[..., 1:]
    return torch.cat([amplitudes[..., :1], harmonics * phases.cos(), harmonics * phases.sin()], -1)
