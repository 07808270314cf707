"""The disk cache of compiled Numba kernels.

Numba's own cache tracks only the file that defines a kernel, although constants and helpers from other files
are compiled into it. It also has no checksum, and raises an error where it cannot write.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from gazenet.files import compute_digest, compute_source_tree_digest, write_atomically

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def enable_kernel_cache(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Attach a disk cache to the `dispatcher` of `function`, unless no cache directory is writable."""
    with suppress(RuntimeError, OSError):
        dispatcher._cache = _KernelCache(function)


class _KernelCache(FunctionCache):
    """Numba's choice of directory and its serialization, with `_KernelFiles` as the storage."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _KernelFiles(Path(self.cache_path), self._impl.filename_base)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _KernelFiles:
    """One file per signature and processor. Its checksum covers the sources, so stale code fails it too.

    Numba calls `load` and `save` by these names.
    """

    def __init__(self, directory: Path, stem: str) -> None:
        self._directory = directory
        self._stem = stem

    def load(self, key: object) -> Any:
        try:
            content = self._get_path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        return pickle.loads(payload) if checksum == _compute_checksum(payload) else None

    def save(self, key: object, data: Any) -> None:
        payload = dumps(data)
        with write_atomically(self._get_path(key)) as temporary_path:
            temporary_path.write_bytes(_compute_checksum(payload) + payload)

    def _get_path(self, key: object) -> Path:
        return self._directory / f"{self._stem}.{compute_digest(repr(key))}.nbc"


def _compute_checksum(payload: bytes) -> bytes:
    return hashlib.sha256(_get_build_digest().encode() + payload).digest()


@cache
def _get_build_digest() -> str:
    """Return a digest of the sources of `ops` and of the compiler's version."""
    return compute_digest(
        compute_source_tree_digest(Path(__file__).parents[1]), numba.__version__, llvmlite.__version__
    )
