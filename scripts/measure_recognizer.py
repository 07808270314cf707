"""Measure the segments, explanations and novelty flag of the `actions` recognizer, for docs/results.md.

python scripts/measure_recognizer.py WEIZMANN_DIRECTORY UCF101_FIVE_DIRECTORY
"""

import argparse
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np
import torch
from torch import Tensor

from gazenet import cli, read_video
from gazenet.data.dataset import read_dataset
from gazenet.data.item import Item
from gazenet.recognition.pipeline import Pipeline
from gazenet.recognition.recognizer import Recognizer
from gazenet.recognition.windows import Statistics, finalize_statistics
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.model_io import load_saliency

# The smoothing and the novelty score were selected on the other four people.
SCORED_PEOPLE = ["ira", "lena", "lyova", "moshe", "shahar"]
WINDOW_SECONDS = (1, 2, 3)
REMOVED_FRACTION = 0.1
FRAME_RATE = 25


def fit_recognizers(pipeline: Pipeline, training_sets: Sequence[list[Item]]) -> Iterator[Recognizer]:
    for vocabularies, items in zip(pipeline.fit_vocabularies(training_sets), training_sets, strict=True):
        recognizer = Recognizer(pipeline, vocabularies, sorted({item.labels[0] for item in items}), False)
        yield recognizer.fit(recognizer.encode_items(items), items)


def concatenate_clips(items: Sequence[Item], path: Path) -> list[str]:
    """Write `items` end to end as H.264, and return the label of each frame."""
    labels = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, options={"crf": "18", "preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = items[0].video_info.width, items[0].video_info.height
        for item in items:
            for frame in read_video(item.path).permute(0, 2, 3, 1).contiguous().numpy():
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
                labels.append(item.labels[0])
        container.mux(stream.encode())
    return labels


def score_frames(recognizer: Recognizer, path: Path, labels: list[str], window_seconds: float) -> list[bool]:
    """Return whether each frame's segment has the frame's label."""
    segments = recognizer.localize_actions(path, window_seconds).segments
    times = (np.arange(len(labels)) + 0.5) / FRAME_RATE
    indices = np.searchsorted([segment.end_seconds for segment in segments], times)
    return [segments[index].label == label for index, label in zip(indices, labels, strict=True)]


def score_points(recognizer: Recognizer, item: Item, rows: Tensor) -> Tensor:
    """Return the decision values of `item` from only the cuboids at `rows`."""
    encoder, vocabulary = recognizer.pipeline.encoders["cuboids"], recognizer.vocabularies["cuboids"]
    batches = list(encoder.extractor(item))
    sums = {}
    for channel in batches[0]:
        descriptors = torch.cat([batch[channel].descriptors for batch in batches])[rows].float()
        sums[channel] = encoder.create_encoder(vocabulary, channel).accumulate_statistics(
            descriptors, torch.zeros_like(rows), cell_count=1
        )
    statistics = {"cuboids": [Statistics(sums, len(rows))]}
    encoded = finalize_statistics(recognizer.pipeline, recognizer.vocabularies, statistics)
    return recognizer.compute_decisions(encoded)[0]


def measure_removal(recognizer: Recognizer, item: Item, generator: torch.Generator) -> list[float]:
    """Return the decrease of the top score without the top-ranked points, and without as many random ones."""
    explanation = recognizer.explain_label(item)
    point_count, class_index = len(explanation.evidence), recognizer.classes.index(explanation.label)
    orders = explanation.evidence.argsort(descending=True), torch.randperm(point_count, generator=generator)
    removed_count = int(REMOVED_FRACTION * point_count)
    return [
        explanation.score - float(score_points(recognizer, item, order[removed_count:])[class_index])
        for order in orders
    ]


def report_unseen_people(pipeline: Pipeline, items: list[Item], directory: Path) -> None:
    training_sets = [[item for item in items if item.group != person] for person in SCORED_PEOPLE]
    is_correct: dict[int, list[bool]] = {seconds: [] for seconds in WINDOW_SECONDS}
    decreases = []
    generator = torch.Generator().manual_seed(0)
    for person, recognizer in zip(SCORED_PEOPLE, fit_recognizers(pipeline, training_sets), strict=True):
        clips = [item for item in items if item.group == person]
        decreases += [measure_removal(recognizer, item, generator) for item in clips]
        random.Random(person).shuffle(clips)
        path = directory / f"{person}.mp4"
        labels = concatenate_clips(clips, path)
        for seconds, flags in is_correct.items():
            flags.extend(score_frames(recognizer, path, labels, seconds))
    for seconds, flags in is_correct.items():
        print(f"window of {seconds} s: {np.mean(flags):.3f} of {len(flags)} frames")
    top, control = np.array(decreases).T
    print(
        f"score decrease: top-ranked {top.mean():.3f}, random {control.mean():.3f}; "
        f"larger in {(top > control).sum()} of {len(top)} clips"
    )


def report_novelty(
    pipeline: Pipeline, items: list[Item], groups: list[set], foreign_items: list[Item]
) -> None:
    """Fit one recognizer per class, without that class and without the corresponding entry of `groups`."""
    classes = sorted({item.labels for item in items})
    held_out = list(zip(classes, groups, strict=True))
    training_sets = [
        [item for item in items if item.labels != labels and item.group not in names]
        for labels, names in held_out
    ]
    flags: dict[str, list[bool]] = {"known class": [], "held-out class": [], "other data set": []}
    for index, recognizer in enumerate(fit_recognizers(pipeline, training_sets)):
        labels, names = held_out[index]
        test_sets = (
            [item for item in items if item.labels != labels and item.group in names],
            [item for item in items if item.labels == labels],
            foreign_items[index :: len(classes)],
        )
        for values, test_items in zip(flags.values(), test_sets, strict=True):
            values.extend(
                result.flag == "resembles no class" for result in recognizer.classify_inputs(test_items)
            )
    print("flagged:", "; ".join(f"{name} {sum(values)} of {len(values)}" for name, values in flags.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weizmann", type=Path)
    parser.add_argument("ucf101_five", type=Path)
    arguments = parser.parse_args()
    weizmann, ucf = (
        read_dataset(path, "video").items for path in (arguments.weizmann, arguments.ucf101_five)
    )
    config = cli.parse_options("evaluate", ["--config", "actions"]).resolve_config()
    context = ExecutionContext.from_config(config, torch.device("cpu"))
    pipeline = Pipeline(config, load_saliency(config.saliency), context)
    with tempfile.TemporaryDirectory() as directory:
        report_unseen_people(pipeline, weizmann, Path(directory))
    people = SCORED_PEOPLE
    pairs = [{people[index], people[(index + offset) % 5]} for offset in (1, 2) for index in range(5)]
    # Every third clip of UCF101-five took part in selecting the novelty score.
    report_novelty(pipeline, weizmann, pairs, [item for index, item in enumerate(ucf) if index % 3])
    report_novelty(pipeline, ucf, [{name} for name in sorted({str(item.group) for item in ucf})], weizmann)


if __name__ == "__main__":
    main()
