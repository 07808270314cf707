"""Table 5's configuration on synthetic clips of Hollywood-2's shape. `--scale` sets the fraction of its clips."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import yaml

from gazenet.benchmark.commands import run_command
from gazenet.benchmark.synthetic_data import CLIP_COUNT, write_film_dataset
from gazenet.benchmark.timing import BenchmarkContext, Row, create_row
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.parsing import create_config, find_config
from gazenet.data.dataset import read_dataset
from gazenet.data.item import Item
from gazenet.features.stream import estimate_frame_count
from gazenet.recognition.extractors import create_extractor
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.model_io import load_saliency

_POINTS_PER_FRAME = 27  # the paper's mean count of Harris corners
_MIN_CLIP_COUNT = 16
_EXTRACTION_CLIP_COUNT = 192
_CPU_CLIP_FRACTION = 0.25  # when the CPU is only the baseline


def _read_table5() -> dict[str, Any]:
    return yaml.safe_load(find_config("table5").read_text(encoding="utf-8"))


def time_extraction(context: BenchmarkContext) -> Iterator[Row]:
    """Time decoding, flow, the detector and 14 descriptors at 608 px. A GPU's peer is the same host's CPU."""
    config = create_config(ExperimentConfig, _read_table5())
    config = replace(config, cuboids=replace(config.cuboids, per_frame=_POINTS_PER_FRAME))
    directory = context.temporary_directory / "extraction"
    write_film_dataset(directory, max(_MIN_CLIP_COUNT, round(context.config.scale * _EXTRACTION_CLIP_COUNT)))
    all_items = read_dataset(directory).items

    def measure_frame_ms(device: torch.device, items: list[Item]) -> float:
        execution_context = ExecutionContext(device)
        extractor = create_extractor(
            "cuboids", config, load_saliency("detector").to(device), execution_context
        )

        def extract_features(subset: list[Item]) -> None:
            execution_context.map_distributed(lambda item: deque(extractor(item), 0), subset, "Extraction")

        extract_features(items[: execution_context.worker_count])  # compiles kernels
        return context.measure_once_ms(lambda: extract_features(items)) / sum(
            estimate_frame_count(item, config.video) for item in items
        )

    ms = measure_frame_ms(context.device, all_items)
    peer_ms = None
    if context.device.type == "cuda":
        peer_ms = measure_frame_ms(
            torch.device("cpu"), all_items[: round(_CPU_CLIP_FRACTION * len(all_items))]
        )
    yield create_row(
        "cuboids at 608 px, decoding included", ms, "our CPU path", peer_ms, frames_per_second=1000 / ms
    )


def time_table5_row(context: BenchmarkContext) -> Iterator[Row]:
    """Time the row `detector` as one command, which trains the detector and matches the Harris point count."""
    directory = context.temporary_directory / "hollywood2"
    scale = context.config.scale
    clip_count = max(_MIN_CLIP_COUNT, round(scale * CLIP_COUNT))
    total_frame_count = write_film_dataset(directory, clip_count)
    config = _read_table5()
    del config["published"]
    config["rows"] = {"detector": config["rows"]["detector"]}
    for section, key in (("encoding", "sample"), ("detector", "examples")):
        config[section][key] = max(1, round(scale * config[section][key]))
    config_path = Path(context.temporary_directory, "table5_row.yaml")
    config_path.write_text(yaml.safe_dump(config), encoding="utf-8")
    result = run_command(context, "evaluate", "--config", config_path, "--data", directory)
    metrics = result.read_metrics()
    summary = metrics["rows"][0]
    yield create_row(
        f"Table 5's detector row: {clip_count:,} clips, {total_frame_count:,} frames",
        result.ms,
        points_per_frame=summary["features"]["mean_per_item"] * clip_count / total_frame_count,
        map=summary["map"],
        peak_mb=result.peak_mb,
    )
    for stage, seconds in metrics["stage_seconds"].items():
        yield create_row(f"stage: {stage}", 1000 * seconds)
