"""Synthetic data sets and a trained run, which the command tests share and must not modify."""

import numpy as np
import pytest
from PIL import Image

from gazenet.data.demo import write_demo

from helpers.cli import run_cli
from helpers.clips import make_texture
from helpers.recognition import SMALL_MODEL

_EXIF_ORIENTATION = 0x0112


@pytest.fixture(scope="session")
def demo_clips(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("clips"), train_count=3, test_count=1)


@pytest.fixture(scope="session")
def trained_run(demo_clips, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("trained")
    run_cli(
        "train",
        "--config",
        "demo",
        "--data",
        demo_clips,
        "--out",
        run_directory,
        *SMALL_MODEL,
        "--detector.epochs",
        1,
    )
    return run_directory


@pytest.fixture(scope="session")
def stripe_images(tmp_path_factory):
    """Horizontal and vertical stripes as CMYK, RGBA, 16-bit and EXIF-rotated files, with labels that need escaping."""
    directory = tmp_path_factory.mktemp("images")
    for label, axis in (("<script>", 0), ("=1+1", 1)):
        (directory / label).mkdir()
        for index in range(8):
            stripes = np.sin(np.indices((60 + index, 70))[axis] / (1.5 + index / 9)) * 90
            image = Image.fromarray(
                (stripes + 110 + make_texture(60 + index, 70, index) / 8).astype(np.uint8)
            )
            path = directory / label / f"{index}.png"
            match index % 4:
                case 0:
                    image.convert("CMYK").save(path.with_suffix(".JPG"))
                case 1:
                    image.convert("RGBA").save(path)
                case 2:
                    Image.fromarray(np.array(image).astype(np.uint16) * 257).save(path)
                case 3:
                    exif = Image.Exif()
                    exif[_EXIF_ORIENTATION] = 6
                    image.rotate(90, expand=True).save(path, exif=exif)
        (directory / label / "Thumbs.db").write_bytes(b"not an image")
    return directory
