"""Checksum verification of the files that `torch.save` writes."""

import zipfile
from pathlib import Path
from typing import Any, BinaryIO

from gazenet.data.tensors import load_tensors
from gazenet.errors import InputError

_DOS_DIRECTORY_ATTRIBUTE = 0x10  # torch returns uninitialized memory for a member that has it


def load_verified_tensors(path: Path) -> Any:
    """Load a file after verifying the CRC-32 of each zip member, which `torch.load` ignores.

    Args:
        path: A file written by `torch.save`.

    Returns:
        Its tensors and plain values.

    Raises:
        InputError: If the file is damaged, or holds other objects.
    """
    with path.open("rb") as file:
        if cause := _find_damage(file):
            raise InputError(f"{path}: damaged, or not a file of tensors and plain values ({cause})")
    return load_tensors(path)


def _find_damage(file: BinaryIO) -> str | None:
    """Return a description of the first defect in the zip archive `file`, or None."""
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.external_attr & _DOS_DIRECTORY_ATTRIBUTE:
                    return f"{member.filename} has invalid attributes"
            damaged_name = archive.testzip()
    except Exception as error:  # a damaged header can select any decompressor, each with its own errors
        return str(error) or type(error).__name__
    return f"{damaged_name} fails its checksum" if damaged_name else None
