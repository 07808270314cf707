"""Files of tensors and plain values, which load without executing code."""

import pickle
from pathlib import Path
from typing import Any

import torch

from gazenet.errors import InputError
from gazenet.files import write_atomically


def save_tensors(path: Path, value: Any) -> int:
    """Write a file atomically with `torch.save`.

    Args:
        path: Destination.
        value: Tensors and plain Python values, in any nesting.

    Returns:
        The file size in bytes.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(value, file)
        return file.tell()


def load_tensors(path: Path) -> Any:
    """Read a file written by `save_tensors`.

    Args:
        path: The file.

    Returns:
        The stored value, with tensors on the CPU.

    Raises:
        InputError: If the file is damaged or contains other objects.
    """
    with path.open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError, ValueError):
            raise InputError(f"{path}: damaged, or not a file of tensors and plain values") from None
