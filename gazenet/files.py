"""Atomic writes, temporary directories and content digests."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from gazenet.cleanup import interrupt_lock, register_cleanup, run_cleanup

FORMAT_VERSION = 1  # of stored runs and models
TEMPORARY_PREFIX = ".gazenet-tmp-"
_REMOVAL_ATTEMPTS = 5


def create_temporary_directory(parent: Path | None = None) -> tuple[Path, Callable[[], None]]:
    """Create a hidden directory that is removed at the latest on exit or on an interrupt.

    Args:
        parent: Directory to create it in. Defaults to the system's temporary directory.

    Returns:
        The path, and a function that removes the directory.
    """
    path = (parent or Path(tempfile.gettempdir())) / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}"
    remove = partial(remove_directory, path)
    with interrupt_lock:
        path.mkdir(0o700, parents=True)
        register_cleanup(remove)
    return path, partial(run_cleanup, remove)


@contextmanager
def open_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Create a hidden directory for the duration of a block. SIGINT and SIGTERM also remove it.

    Args:
        parent: Directory to create it in. Defaults to the system's temporary directory.

    Yields:
        The path of the directory.
    """
    path, remove = create_temporary_directory(parent)
    try:
        yield path
    finally:
        remove()


def remove_directory(path: Path) -> None:
    """Remove a directory tree in which other threads may still be creating files.

    Args:
        path: Root of the tree. It need not exist.
    """
    for _ in range(_REMOVAL_ATTEMPTS):
        shutil.rmtree(path, ignore_errors=True)
        if not os.path.lexists(path):
            return


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Replace a file only if the block that writes it raises no exception.

    Args:
        path: Destination. Its parent directories are created.

    Yields:
        A temporary path on the same file system, with the same file name.

    Raises:
        OSError: If the block fails and the disk is full.
    """
    # A worker can create a removed file again during an interrupt, but not one in a removed directory.
    with open_temporary_directory(path.parent) as directory:
        try:
            yield directory / path.name
            (directory / path.name).replace(path)
        except Exception:
            if shutil.disk_usage(path.parent).free < 2**20:  # libraries report ENOSPC in many ways
                raise OSError(
                    f"{path}: no space left on the disk. After space is freed, the same command resumes."
                ) from None
            raise


def write_text(path: Path, text: str) -> None:
    """Write a text file atomically.

    Args:
        path: Destination.
        text: Contents, encoded as UTF-8.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def compute_digest(*values: object) -> str:
    """Hash values. Seeds, cache keys and stored runs depend on the result, so it must never change.

    Args:
        *values: JSON-serializable values. The order of dictionary keys is ignored.

    Returns:
        The first 32 hexadecimal digits of a SHA-256 hash.
    """
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def compute_array_digest(*arrays: Any) -> str:
    """Hash the shapes and bytes of arrays.

    Args:
        *arrays: NumPy arrays.

    Returns:
        The first 32 hexadecimal digits of a SHA-256 hash.
    """
    return compute_digest([(array.shape, hashlib.sha256(array.tobytes()).hexdigest()) for array in arrays])


def compute_file_digest(path: Path) -> str:
    """Hash a file's contents.

    Args:
        path: The file.

    Returns:
        The first 32 hexadecimal digits of a SHA-256 hash.
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def compute_source_tree_digest(directory: Path) -> str:
    """Hash the contents of Python source files.

    Args:
        directory: Directory that is searched recursively.

    Returns:
        The first 32 hexadecimal digits of a SHA-256 hash.
    """
    return compute_digest([compute_file_digest(path) for path in sorted(directory.rglob("[!.]*.py"))])
