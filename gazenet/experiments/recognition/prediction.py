"""Labels of individual files, for `predict`."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from gazenet.config.commands import PredictConfig
from gazenet.data.dataset import Dataset
from gazenet.data.gaze_table import attach_gaze
from gazenet.data.input_files import assign_output_stems
from gazenet.data.item import Item
from gazenet.data.tables import write_table
from gazenet.errors import InputError
from gazenet.files import compute_digest
from gazenet.recognition.localization import Timeline
from gazenet.recognition.recognizer import NO_MOTION_FLAG, Recognizer
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.model_io import StoredModel
from gazenet.runtime.output_directory import OutputDirectory
from gazenet.runtime.prediction_outputs import reserve_outputs

_PREDICTIONS_NAME = "predictions.csv"
_SEGMENTS_NAME = "segments.csv"
_DECIMALS = 4


def classify_items(
    config: PredictConfig,
    stored: StoredModel,
    items: list[Item],
    context: ExecutionContext,
    directory: OutputDirectory,
) -> None:
    """Write the labels, scores and probabilities of `items` to `directory`, and their explanations if requested."""
    recognizer = Recognizer.from_stored(stored, context)
    digest = compute_digest(sorted(item.fingerprint for item in items))
    fingerprints = {_PREDICTIONS_NAME: digest}
    writer = None
    if config.explain:
        # Imported here, because it loads SciPy and the figures.
        from gazenet.experiments.recognition.explanation_export import NEIGHBORS_NAME, ExplanationWriter

        writer = ExplanationWriter(recognizer, stored, items)
        fingerprints |= {NEIGHBORS_NAME: digest} | writer.list_item_files()
    reserve_outputs(directory, fingerprints, items, config)
    input_items = _attach_gaze(items, config) if recognizer.pipeline.config.needs_gaze else items
    predictions = recognizer.classify_inputs(input_items)
    write_table(
        directory.stage_file(_PREDICTIONS_NAME),
        [
            *("path", "label"),
            *(f"score_{name}" for name in recognizer.classes),
            "flag",
            *(f"probability_{name}" for name in recognizer.classes),
        ],
        (
            [item.name, label, *_round_values(scores), flag, *_round_values(probabilities)]
            for item, (label, flag, scores, probabilities) in zip(items, predictions, strict=True)
        ),
    )
    if writer:
        explained_items = {
            item: input_item
            for item, input_item, prediction in zip(items, input_items, predictions, strict=True)
            if prediction.flag != NO_MOTION_FLAG
        }
        writer.write_files(explained_items, directory)
    directory.commit_files()
    for item, (label, flag, *_) in zip(items, predictions, strict=True):
        print(f"{item.name}: {label or 'no label'}" + (f" ({flag})" if flag else ""))
    print(f"Labels and scores: {directory.path / _PREDICTIONS_NAME}")
    if writer:
        print(f"Explanations: {directory.path}")


def localize_items(
    config: PredictConfig,
    stored: StoredModel,
    items: list[Item],
    context: ExecutionContext,
    directory: OutputDirectory,
) -> None:
    """Write the labels of `items` over time to `directory`: one table, and a timeline per item."""
    window_seconds, stride_seconds = config.window_seconds, config.stride_seconds
    assert window_seconds is not None
    recognizer = Recognizer.from_stored(stored, context)
    names = [f"{stem}_timeline.png" for stem in assign_output_stems(items).values()]
    inputs = {name: [item.fingerprint] for name, item in zip(names, items, strict=True)}
    inputs[_SEGMENTS_NAME] = sorted(item.fingerprint for item in items)
    fingerprints = {
        name: compute_digest(values, window_seconds, stride_seconds) for name, values in inputs.items()
    }
    reserve_outputs(directory, fingerprints, items, config)
    timelines = context.map_distributed(
        lambda item: recognizer.localize_actions(item, window_seconds, stride_seconds),
        _attach_gaze(items, config) if recognizer.pipeline.config.needs_gaze else items,
        "Localizing",
    )
    rows = []
    for item, name, timeline in zip(items, names, timelines, strict=True):
        _save_timeline(timeline, item.name, recognizer, directory.stage_file(name))
        for start, end, label, probability in timeline.segments:
            rounded_probability = None if probability is None else round(probability, _DECIMALS)
            rows.append(
                [item.name, round(start, _DECIMALS), round(end, _DECIMALS), label, rounded_probability]
            )
    write_table(
        directory.stage_file(_SEGMENTS_NAME),
        ["path", "start_seconds", "end_seconds", "label", "probability"],
        rows,
    )
    directory.commit_files()
    for item, timeline in zip(items, timelines, strict=True):
        segment_count = len(timeline.segments)
        print(f"{item.name}: {segment_count} {'segments' if segment_count > 1 else 'segment'}")
    print(f"Segments: {directory.path / _SEGMENTS_NAME}")


def _round_values(values: Tensor) -> list[float]:
    return values.double().round(decimals=_DECIMALS).tolist()


def _save_timeline(timeline: Timeline, title: str, recognizer: Recognizer, path: Path) -> None:
    from gazenet.report.timeline import plot_timeline  # Matplotlib's figures are slow to import

    intervals = defaultdict(list)
    for start, end, label, _ in timeline.segments:
        for name in label.split("|") if recognizer.multilabel else [label]:
            intervals[name].append((start, end))
    edges, probabilities = timeline.edges.numpy(), timeline.probabilities.numpy()
    plot_timeline(title, recognizer.classes, edges, probabilities, intervals).savefig(path)


def _attach_gaze(items: list[Item], config: PredictConfig) -> list[Item]:
    """Attach the fixations in `config.gaze`, whose paths are relative to its directory or are file names."""
    if config.gaze is None:
        raise InputError(
            f"{config.model}: samples its points from human gaze; pass the files' fixations with --gaze"
        )
    gaze_path = Path(config.gaze).resolve()
    root = gaze_path if gaze_path.is_dir() else gaze_path.parent
    renamed_items = []
    for item in items:
        path = item.path.resolve()
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
        renamed_items.append(replace(item, name=name))
    return attach_gaze(Dataset(root, renamed_items), config.gaze).items
