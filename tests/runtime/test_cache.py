"""The feature cache: atomic entries, eviction, damage, failing storage and its key."""

import errno
import os
import shutil
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gazenet.cli import main
from gazenet.config.base import CacheConfig
from gazenet.files import write_atomically
from gazenet.runtime import cache as cache_module
from gazenet.runtime.cache import Cache


def make_records(record_count, fail=False):
    yield from ({"rows": torch.full((1000,), index)} for index in range(record_count))
    if fail:
        raise OSError("No space left on device")


def test_cache_stream_serves_only_complete_entries(tmp_path):
    cache = Cache(CacheConfig(str(tmp_path)))
    with pytest.raises(OSError, match="space"):
        list(cache.stream_records("stage", "key", lambda: make_records(2, fail=True)))
    assert not list((tmp_path / "stage").iterdir())
    list(cache.stream_records("stage", "key", lambda: make_records(3)))
    assert [
        record["rows"][0] for record in cache.stream_records("stage", "key", lambda: make_records(9))
    ] == [
        0,
        1,
        2,
    ]


def test_cache_evicts_the_least_recently_used(tmp_path):
    for key in range(8):
        cache = Cache(CacheConfig(str(tmp_path), 50e-6))
        cache.save_value("stage", key, torch.zeros(2500))
        os.utime(cache.list_entries()[-1][0], (key + 1, key + 1))
        assert cache.load_value("stage", 0) is not None
    assert sum(status.st_size for _, status in cache.list_entries()) <= 50_000
    assert (cache.load_value("stage", 1), len(cache.load_value("stage", 7))) == (None, 2500)


def test_write_atomically_reports_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(OSError, match="the same command resumes"), write_atomically(tmp_path / "file"):
        raise RuntimeError("unexpected pos 64 vs 0")


def test_cache_clear_keeps_foreign_files(tmp_path, capsys):
    Cache(CacheConfig(str(tmp_path))).save_value("stage", 0, [1])
    (tmp_path / "stage" / "notes.txt").write_text("user data")
    main(["cache", "--cache.folder", str(tmp_path), "--clear", "true"])
    assert [path.name for path in (tmp_path / "stage").iterdir()] == ["notes.txt"]
    assert (tmp_path / "stage" / "notes.txt").read_bytes() == b"user data"
    assert "0.00 of 20 GB" in capsys.readouterr().out


@pytest.mark.parametrize("fraction", [0, 0.5, 0.999])
def test_cache_recomputes_a_truncated_entry(tmp_path, fraction):
    cache = Cache(CacheConfig(str(tmp_path)))
    list(cache.stream_records("stage", "stream", lambda: make_records(3)))
    cache.save_value("stage", "value", torch.zeros(9999))
    for path, status in cache.list_entries():
        os.truncate(path, int(fraction * status.st_size))
    assert len(list(cache.stream_records("stage", "stream", lambda: make_records(4)))) == 4
    assert cache.get_or_compute("stage", "value", lambda: "recomputed") == "recomputed"


def read_stream(cache, record_count=3):
    return [
        record["rows"].tolist()
        for record in cache.stream_records("features", 0, lambda: make_records(record_count))
    ]


@settings(max_examples=100)
@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=64) | st.just(bytes(4096)))
def test_cache_never_serves_a_damaged_entry(tmp_path_factory, position, patch):
    cache = Cache(CacheConfig(str(tmp_path_factory.mktemp("cache"))))
    expected_stream = read_stream(cache)
    expected_value = torch.arange(1, 999)
    cache.save_value("value", 0, expected_value)
    for path, status in cache.list_entries():
        with path.open("r+b") as file:
            file.seek(int(position * status.st_size))
            file.write(patch)
    assert read_stream(cache) == expected_stream
    assert cache.get_or_compute("value", 0, lambda: expected_value).equal(expected_value)
    assert read_stream(cache, record_count=0) == expected_stream  # the entry was repaired


@pytest.mark.parametrize("blocked_name", ["cache", "cache/features"])
def test_cache_computes_without_a_usable_directory(tmp_path, blocked_name):
    (tmp_path / blocked_name).parent.mkdir(exist_ok=True)
    (tmp_path / blocked_name).touch()
    cache = Cache(CacheConfig(str(tmp_path / "cache")))
    assert (len(read_stream(cache)), cache.get_or_compute("features", 1, lambda: "value")) == (3, "value")


@pytest.mark.skipif(sys.platform == "win32", reason="has no file size limit")
@pytest.mark.parametrize("max_bytes", [0, 100, 9000, 24_900])
def test_cache_computes_when_writes_fail(tmp_path, max_bytes):
    import resource

    cache = Cache(CacheConfig(str(tmp_path)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with mock.patch.object(cache_module, "log") as log:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
        try:
            rows = read_stream(cache, 4)
            value = cache.get_or_compute("value", 0, lambda: torch.ones(9999))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ([row[0] for row in rows], len(value), log.warning.call_count) == ([0, 1, 2, 3], 9999, 1)
    assert not list(tmp_path.glob("*/*"))


def test_cache_serves_entries_from_a_read_only_file_system(tmp_path):
    cache = Cache(CacheConfig(str(tmp_path)))
    expected = read_stream(cache)
    with mock.patch("os.utime", side_effect=OSError(errno.EROFS, "Read-only file system")):
        assert read_stream(cache, record_count=0) == expected


def test_cache_stream_continues_after_a_read_error(tmp_path):
    cache = Cache(CacheConfig(str(tmp_path)))
    read_stream(cache, 9)
    records = cache.stream_records("features", 0, lambda: make_records(9))
    first_record = next(records)
    with mock.patch("numpy.load", side_effect=OSError(errno.ESTALE, "Stale file handle")):
        assert [record["rows"][0] for record in (first_record, *records)] == list(range(9))


def test_cache_keeps_priority_stages_when_features_fill_it(tmp_path):
    for job in range(2):
        cache = Cache(CacheConfig(str(tmp_path), 100e-6))
        cache.save_value("saliency", job, torch.zeros(1000))
        for key in range(20):
            cache.save_value("features", (job, key), torch.zeros(2500))
        cache.save_value("vocabularies", job, torch.zeros(1000))
        assert sum(status.st_size for _, status in cache.list_entries()) <= 100_000
    assert all(
        cache.load_value(stage, job) is not None for stage in ("saliency", "vocabularies") for job in (0, 1)
    )


def test_cache_key_includes_the_device_and_library_versions(tmp_path, monkeypatch):
    config = CacheConfig(str(tmp_path))
    monkeypatch.setattr(
        cache_module, "_get_environment_digest", cache_module._get_environment_digest.__wrapped__
    )
    Cache(config).save_value("stage", 0, "value")
    assert Cache(config).load_value("stage", 0) == "value"
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a GPU")
    assert Cache(config, torch.device("cuda", 0)).load_value("stage", 0) is None
    get_version = cache_module.version
    monkeypatch.setattr(cache_module, "version", lambda name: "0" if name == "av" else get_version(name))
    assert Cache(config).load_value("stage", 0) is None


def test_cache_accepts_bulk_data_again_after_reset_working_set(tmp_path):
    cache = Cache(CacheConfig(str(tmp_path), 50e-6))

    def stream_entries(keys):
        """Return the keys that were computed."""
        computed_keys = []
        for key in keys:
            compute = mock.Mock(return_value=make_records(1))
            list(cache.stream_records("stage", key, compute))
            computed_keys += [key] * compute.call_count
        return computed_keys

    stream_entries(range(10))
    cache.reset_working_set()
    # Entries that a phase reads count as its own, so it does not evict them for the remaining ones.
    assert stream_entries(range(10)) == stream_entries(range(10)) == [5, 6, 7, 8, 9]
    cache.reset_working_set()
    assert stream_entries("abc") == list("abc")
    assert stream_entries("abc") == []
