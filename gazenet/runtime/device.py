"""Selection and description of the compute device."""

import logging

import torch

from gazenet.errors import InputError
from gazenet.ops.devices import resolve_device

log = logging.getLogger("gazenet")


def select_device(name: str) -> torch.device:
    """Resolve the value of `--device`, and log the result.

    Args:
        name: "cpu", "cuda", "cuda:N", or "auto" for CUDA if it is available.

    Returns:
        The device, with an explicit index on CUDA.

    Raises:
        InputError: If `name` is malformed, or its CUDA device does not exist.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index = name.partition(":")
    if device_type not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise InputError(f"--device is {name!r}: choose auto, cpu, cuda or cuda:N")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device is {name!r}, but torch sees {torch.cuda.device_count()} CUDA devices")
    device = resolve_device(name)
    log.info("Device: %s", describe_device(device))
    return device


def describe_device(device: torch.device) -> str:
    """Return the device with its GPU model or its CPU thread count, for logs and reports."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"
