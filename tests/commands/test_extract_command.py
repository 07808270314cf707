"""`gazenet extract` end to end, on synthetic data."""

import numpy as np
from PIL import Image

import gazenet

from helpers.cli import assert_cli_error, read_metrics, run_cli
from helpers.clips import make_sliding_frames, make_texture, write_clip
from helpers.recognition import SMALL_MODEL


def test_extract_names_or_skips_a_clip_with_a_corrupt_frame(tmp_path):
    for name in "ab":
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(3):
            Image.fromarray(make_texture(32, 32)).save(tmp_path / "data" / name / f"{index}.png")
    (tmp_path / "data" / "b" / "2.png").write_text("broken")
    arguments = "extract", "--data", tmp_path / "data", "--out", tmp_path / "out", *SMALL_MODEL
    assert_cli_error(r"b/2\.png", *arguments)
    run_cli(*arguments, "--skip_broken", "true")
    metrics = read_metrics(tmp_path / "out")
    assert metrics["rows"][0]["rows"] == 1
    assert len(metrics["skipped"]) == 1


def test_extract_recomputes_the_features_of_a_modified_file(tmp_path):
    exported = []
    for seed in (0, 1):
        write_clip(tmp_path / "data" / "a.avi", make_sliding_frames(3, seed=seed))
        run_cli(
            "extract", "--data", tmp_path / "data", "--what", "descriptors", "--out", tmp_path / str(seed)
        )
        exported.append(np.load(tmp_path / str(seed) / "descriptors" / "a.npz")["hog 2x2x1"])
    assert exported[0].shape == (120, 32)
    assert not np.array_equal(*exported)


def test_extract_kernels_match_the_exported_histograms(trained_run, tmp_path):
    for kind in ("histograms", "kernels"):
        run_cli("extract", "--run", trained_run, "--what", kind, "--out", tmp_path / kind)
    histograms, kernel = (
        np.load(tmp_path / kind / f"{kind}.npz")["mbh 3x3x2"] for kind in ("histograms", "kernels")
    )
    distances = gazenet.chi2_distance(histograms).numpy()
    np.testing.assert_allclose(histograms.sum(1), 1, rtol=1e-5)
    np.testing.assert_allclose(np.log(kernel) / np.log(kernel[0, 1]), distances / distances[0, 1], atol=1e-4)
