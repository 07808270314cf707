"""Input above a documented limit is rejected within bounded memory and CPU time."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

from gazenet.data.dataset import read_dataset

from helpers.clips import make_barcode_frames, write_clip

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
RESOURCE_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from gazenet.cli import main
main(sys.argv[1:])
"""


def write_wide_clip(directory):
    write_clip(directory / "a" / "wide.mkv", np.zeros((1, 16, 8200), np.uint8), codec="ffv1")


def write_long_clip(directory):
    write_clip(directory / "a" / "long.mkv", make_barcode_frames(2), codec="ffv1", times=[0, 13 * 3600])


def write_huge_image(directory):
    """Write a PNG whose header declares ten gigapixels."""

    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0)
    (directory / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + encode_chunk(header) + encode_chunk(b"IDAT" + zlib.compress(bytes(999)))
    )


def write_huge_table(directory):
    with (directory / "index.csv").open("wb") as file:
        file.truncate(8 * 2**30)  # sparse, so it uses no disk space


def write_wide_table(directory):
    (directory / "index.csv").write_text(
        "path," + ",".join(f"c{index}" for index in range(100_000)) + "\ngone.avi\n"
    )


def write_index_of_missing_files(directory):
    for number in range(10_000):
        (directory / f"{number}.mp4").touch()
    (directory / "index.csv").write_text("path\n" + "".join(f"{number}.avi\n" for number in range(10_000)))


@pytest.mark.parametrize(
    ("write_input", "message"),
    [
        (write_wide_clip, "wide.mkv: 8200x16 exceeds the limit"),
        (write_long_clip, "long.mkv: its duration of 46800 s exceeds the limit of 12 hours"),
        (write_huge_image, "exceeds limit"),
        (write_huge_table, "index.csv: larger than the limit"),
        (write_wide_table, "index.csv: has 100001 columns"),
        (write_index_of_missing_files, "10000 problems"),
    ],
)
def test_train_rejects_oversized_input_within_resource_limits(tmp_path, write_input, message):
    dataset_root = tmp_path / "data"
    dataset_root.mkdir()
    write_input(dataset_root)
    options = [f"--data={dataset_root}", f"--out={tmp_path}/out", "--device=cpu"]
    if write_input is write_huge_image:
        options.append("--config=scenes")
    result = subprocess.run(
        [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, "train", *options], capture_output=True, text=True
    )
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_read_dataset_ignores_symbolic_link_cycle(tmp_path):
    write_clip(tmp_path / "run" / "a.avi", make_barcode_frames(2))
    (tmp_path / "run" / "again").symlink_to(tmp_path)
    assert [item.name for item in read_dataset(tmp_path).items] == ["run/a.avi"]
