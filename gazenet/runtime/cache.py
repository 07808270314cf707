"""Results of finished stages on disk, keyed by their input, config, code, library versions and device.

Entries are written atomically and verified when read, so jobs can share a cache. An entry that cannot be read
is a miss, and one that cannot be written is dropped: no failure of the cache reaches the job.
"""

import logging
import os
import platform
import threading
import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs
import torch

from gazenet.config.base import CacheConfig
from gazenet.data.tensors import save_tensors
from gazenet.errors import InputError
from gazenet.files import (
    TEMPORARY_PREFIX,
    compute_digest,
    compute_source_tree_digest,
    remove_directory,
    write_atomically,
)
from gazenet.runtime.integrity import load_verified_tensors

log = logging.getLogger("gazenet")
Record = dict[str, torch.Tensor]
Entry = tuple[Path, os.stat_result]
_SUFFIX = ".gazenet"  # only files with it are ever removed
_CHECKSUM_SIZE = 4
_READ_SIZE = 2**20
_ABANDONED_SECONDS = 86_400
# Small but expensive results from which a job resumes. They are always saved, and evicted last.
_PRIORITY_STAGES = {"saliency", "vocabularies", "encodings", "corners"}
_LIBRARIES = (
    *("av", "decord", "kornia", "llvmlite", "numba", "numpy", "pillow", "scikit-image", "scikit-learn"),
    *("scipy", "timm", "torch", "torchvision", "transformers", "triton"),
)


class Cache:
    """A size-limited directory of stage results, with least-recently-used eviction.

    An entry is addressed by `stage`, which names its subdirectory, and a JSON-serializable `key`.

    Args:
        config: The directory and the capacity. A capacity of 0 disables the cache.
        device: The device that computes the entries; by default, the CPU.

    Attributes:
        directory: The root directory of the cache.
        capacity_bytes: The size limit.
    """

    def __init__(self, config: CacheConfig, device: torch.device | None = None) -> None:
        self.directory = Path(
            config.folder or os.environ.get("GAZENET_CACHE") or platformdirs.user_cache_dir("gazenet")
        )
        self.capacity_bytes = int(config.gigabytes * 1e9)
        self._device = device or torch.device("cpu")
        self._lock = threading.Lock()
        self._working_set: dict[Path, int] = {}
        self._working_set_bytes = 0
        self._total_bytes: int | None = None
        self._used_paths: set[Path] = set()
        self._has_warned = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def load_value(self, stage: str, key: object) -> Any | None:
        """Return the tensors and plain values saved under `key`, or None."""
        if self.capacity_bytes > 0:
            with suppress(OSError, InputError):
                return load_verified_tensors(self._use_entry(stage, key))
        return None

    def save_value(self, stage: str, key: object, value: Any) -> None:
        """Save tensors and plain values under `key`. A failed write is logged once, and not raised."""
        if self._accepts_writes(stage):
            try:
                path = self._use_entry(stage, key)
                self._add_entry(path, save_tensors(path, value))
            except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
                self._warn_once(error)

    def get_or_compute[Value](self, stage: str, key: object, compute: Callable[[], Value]) -> Value:
        """Return the cached value, or compute and save it.

        Args:
            stage: The name of the stage.
            key: JSON-serializable values that identify the result.
            compute: Called on a miss. It returns tensors and plain values, and never None.

        Returns:
            The cached or computed value.
        """
        value = self.load_value(stage, key)
        if value is None:
            value = compute()
            self.save_value(stage, key, value)
        return value

    def stream_records(
        self, stage: str, key: object, compute: Callable[[], Iterable[Record]]
    ) -> Iterator[Record]:
        """Like `get_or_compute`, for a sequence of records that need not fit in memory together.

        Args:
            stage: The name of the stage.
            key: JSON-serializable values that identify the result.
            compute: Called on a miss. The entry is published only after its last record.

        Yields:
            The cached records, which are on the CPU, or the computed ones.

        Raises:
            OSError: If a read fails midway, and the recomputed records differ in shape from those yielded.
        """
        if self.capacity_bytes <= 0:
            yield from compute()
            return
        path = self._use_entry(stage, key)
        served_shapes = []
        with suppress(OSError):
            self._add_to_working_set(path, path.stat().st_size)
            for record in _read_records(path):
                served_shapes.append(_get_shapes(record))
                yield record
            return
        records = iter(compute())
        if served_shapes:  # the read failed midway
            if list(map(_get_shapes, islice(records, len(served_shapes)))) != served_shapes:
                raise OSError(f"{path}: became unreadable while in use. Rerun the command to resume.")
        elif self._accepts_writes(stage):
            with self.open_record_writer(stage, key) as write_record:
                for record in records:
                    write_record(record)
                    yield record
        yield from records

    def needs_entry(self, stage: str, key: object) -> bool:
        """Return whether the cache lacks the entry and would accept it."""
        return self._accepts_writes(stage) and not os.path.exists(self._use_entry(stage, key))  # noqa: PTH110

    @contextmanager
    def open_record_writer(self, stage: str, key: object) -> Iterator[Callable[[Record], None]]:
        """Write an entry for `stream_records`. It is published if the block ends without an exception.

        Args:
            stage: The name of the stage.
            key: JSON-serializable values that identify the result.

        Yields:
            A function that appends one record.
        """
        with closing(self._write_records(self._use_entry(stage, key))) as writer:
            next(writer)
            yield writer.send
            writer.send(None)

    def reset_working_set(self) -> None:
        """Start a phase of the job whose bulk data may evict that of the earlier phases."""
        with self._lock:
            self._working_set = {}
            self._working_set_bytes = 0

    def list_entries(self) -> list[Entry]:
        """Return the entries, the least recently used first."""
        entries = []
        with suppress(OSError):
            for path in self.directory.glob(f"*/*{_SUFFIX}"):
                with suppress(OSError):
                    status = path.stat()
                    if not path.name.startswith(".") or _is_abandoned(status):
                        entries.append((path, status))
        return sorted(entries, key=lambda entry: entry[1].st_mtime)

    def evict_entries(self, max_bytes: int) -> int:
        """Evict entries until at most `max_bytes` remain, and return the remaining size."""
        with suppress(OSError):
            for path in self.directory.glob(f"*/{TEMPORARY_PREFIX}*"):
                if _is_abandoned(path.stat()):
                    remove_directory(path)
        entries = self.list_entries()
        total_bytes = sum(status.st_size for _, status in entries)
        for path, status in self._sort_for_eviction(entries):
            if total_bytes <= max_bytes:
                break
            with suppress(OSError):  # another user's entry
                path.unlink(missing_ok=True)
                total_bytes -= status.st_size
        return total_bytes

    def _sort_for_eviction(self, entries: list[Entry]) -> list[Entry]:
        """Keep the order of `entries`, but put oversized ones first and protected ones last, largest first.

        Protected are this job's priority entries, and the most recent others up to half of the capacity.
        """
        oversized, unprotected, protected = [], [], []
        protected_bytes = 0
        for entry in reversed(entries):
            path, status = entry
            size = status.st_size
            if size > self.capacity_bytes:
                oversized.append(entry)
            elif path.parent.name in _PRIORITY_STAGES and (
                path in self._used_paths or protected_bytes + size <= self.capacity_bytes / 2
            ):
                protected.append(entry)
                protected_bytes += size
            else:
                unprotected.append(entry)
        return oversized + unprotected[::-1] + sorted(protected, key=lambda entry: -entry[1].st_size)

    def _use_entry(self, stage: str, key: object) -> Path:
        """Return the entry's path, and mark it as recently used."""
        path = (
            self.directory / stage / f"{compute_digest(_get_environment_digest(self._device), key)}{_SUFFIX}"
        )
        self._used_paths.add(path)
        with suppress(OSError):  # a read-only entry is still served
            os.utime(path)
        return path

    def _accepts_writes(self, stage: str) -> bool:
        # A phase larger than the cache stops adding bulk data: evicting its own entries would lose every one.
        return self.capacity_bytes > 0 and (
            stage in _PRIORITY_STAGES or self._working_set_bytes < 0.8 * self.capacity_bytes
        )

    def _write_records(self, path: Path) -> Generator[None, Record | None, None]:
        """Write the records sent to this generator, and publish the entry when it is sent None.

        As a coroutine it sees only its own errors, and not those of the computation.
        """
        try:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                writer = _ChecksumWriter(file)
                while (record := (yield)) is not None:
                    np.save(writer, np.array(list(record)))
                    for tensor in record.values():
                        np.save(writer, tensor.cpu().numpy())
                np.save(writer, np.zeros(0))  # an empty list of names ends the entry
                file.write(writer.checksum.to_bytes(_CHECKSUM_SIZE))
                size = file.tell()
            self._add_entry(path, size)
        except OSError as error:
            self._warn_once(error)
        while True:
            yield

    def _add_to_working_set(self, path: Path, size: int) -> None:
        """Count an entry of `size` bytes that the current phase has written or streamed, once."""
        with self._lock:
            self._working_set_bytes += size - self._working_set.get(path, 0)
            self._working_set[path] = size

    def _add_entry(self, path: Path, size: int) -> None:
        """Account for a new entry of `size` bytes, and evict others if the capacity is exceeded."""
        self._add_to_working_set(path, size)
        with self._lock:
            if self._total_bytes is None:
                self._total_bytes = self.evict_entries(self.capacity_bytes)
            else:
                self._total_bytes += size
            if self._total_bytes > self.capacity_bytes:
                self._total_bytes = self.evict_entries(int(0.9 * self.capacity_bytes))

    def _warn_once(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("Cannot write to the cache %s; continuing without it (%s).", self.directory, error)


class _ChecksumWriter:
    """Computes the CRC-32 of the bytes that it writes to `file`."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.checksum = 0

    def write(self, data: bytes) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return self.file.write(data)


def _read_records(path: Path) -> Iterator[Record]:
    """Yield the records of an entry, after verifying all of it. Raises OSError if it is damaged."""
    with path.open("rb") as file:
        payload_size = os.fstat(file.fileno()).st_size - _CHECKSUM_SIZE
        checksum = 0
        for offset in range(0, payload_size, _READ_SIZE):
            checksum = zlib.crc32(file.read(min(_READ_SIZE, payload_size - offset)), checksum)
        if payload_size <= 0 or file.read() != checksum.to_bytes(_CHECKSUM_SIZE):
            raise OSError(f"{path}: fails its checksum")
        file.seek(0)
        try:
            while len(names := np.load(file)):
                yield {str(name): torch.from_numpy(np.load(file)) for name in names}
        except (ValueError, EOFError) as error:  # NumPy's errors for a short read
            raise OSError(f"{path}: {error}") from None


def _get_shapes(record: Record) -> list[torch.Size]:
    return [tensor.shape for tensor in record.values()]


def _is_abandoned(status: os.stat_result) -> bool:
    """Return whether a temporary file is too old to belong to a running job."""
    return time.time() - status.st_mtime > _ABANDONED_SECONDS


@cache
def _get_environment_digest(device: torch.device) -> str:
    """Return a digest of all that a result depends on besides its input and its config."""
    versions = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return compute_digest(
        compute_source_tree_digest(Path(__file__).parents[1]),
        versions,
        torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        [platform.machine(), torch.backends.cpu.get_cpu_capability()],
        os.environ.get("GAZENET_TWINS") != "0",
    )
