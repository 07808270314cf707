"""Fitting one recognizer per fold, with as few passes over the features as the protocol allows."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gazenet.classify.machine import StepRunner
from gazenet.config.experiment import ExperimentConfig
from gazenet.data.item import Item
from gazenet.data.splits import Fold
from gazenet.recognition.pipeline import EncodedFold, Pipeline
from gazenet.recognition.recognizer import Recognizer
from gazenet.report.training import TrainingHistory
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.seeding import create_generator
from gazenet.saliency.source import SaliencySource

# Returns the source that a config names, fitted if necessary on the given training and validation items.
SaliencyProvider = Callable[[ExperimentConfig, Sequence[Item], Sequence[Item]], SaliencySource]
_EncodedFolds = Iterator[tuple[Recognizer, EncodedFold]]
_MAX_SHARED_PAIRS = 2**26  # 256 MiB over all channels, in addition to each fold's own matrices


@dataclass
class FoldTrainer:
    """Fits one recognizer per fold.

    Attributes:
        context: Provides the device, the cache and the ranks.
        saliency_provider: Loads or fits the saliency source of a fold.
        classes: The class names.
        multilabel: Whether an item can have any number of labels.
        accumulation_level: See `ChannelEncoder`.
        history: Receives the score of each `tune` candidate.
        seeds: All seeds that the job fits, in ascending order. They share passes through the clips.
    """

    context: ExecutionContext
    saliency_provider: SaliencyProvider
    classes: list[str]
    multilabel: bool
    accumulation_level: int = 0
    history: TrainingHistory | None = None
    seeds: Sequence[int] = ()

    def fit_folds(
        self, config: ExperimentConfig, folds: Sequence[Fold], step_runner: StepRunner | None
    ) -> _EncodedFolds:
        """Yield the fitted recognizer and the vectors of each fold. `step_runner` runs the first fold's solver."""
        fold_overrides = self._select_tune_overrides(config, folds)
        for overrides, pairs in itertools.groupby(
            zip(fold_overrides, folds, strict=True), lambda pair: pair[0]
        ):
            fold_group = [fold for _, fold in pairs]
            encoded_folds = self._encode_folds(
                config.create_row_config(overrides) if overrides else config, fold_group
            )
            for fold in fold_group:
                recognizer, encoded = next(encoded_folds)
                with self.context.time_stage("Classifier"):
                    recognizer.fit(encoded.train, fold.train, step_runner if fold is folds[0] else None)
                recognizer.selected_parameters |= overrides
                yield recognizer, encoded
                del recognizer, encoded  # frees this fold's matrices before the next fold is encoded

    def _select_tune_overrides(self, config: ExperimentConfig, folds: Sequence[Fold]) -> list[dict[str, Any]]:
        """For each fold, select the values in `config.tune` that cross-validate best on its training items."""
        if not config.tune:
            return [{} for _ in folds]
        candidates = [
            dict(zip(config.tune, values, strict=True)) for values in itertools.product(*config.tune.values())
        ]
        scores_by_candidate = [
            self._cross_validate(config.create_row_config(overrides), folds) for overrides in candidates
        ]
        fold_overrides = []
        for scores in zip(*scores_by_candidate, strict=True):
            selected = candidates[scores.index(max(scores))]
            fold_overrides.append(selected)
            if self.history is not None:
                for candidate, score in zip(candidates, scores, strict=True):
                    self.history.add_candidate(candidate, "cross-validated map", score, candidate is selected)
        return fold_overrides

    def _cross_validate(self, config: ExperimentConfig, folds: Sequence[Fold]) -> list[float]:
        return [
            recognizer.cross_validate(encoded.train, fold.train)
            for fold, (recognizer, encoded) in zip(folds, self._encode_folds(config, folds), strict=True)
        ]

    def _encode_folds(self, config: ExperimentConfig, folds: Sequence[Fold]) -> _EncodedFolds:
        """Yield the unfitted recognizer and the vectors of each fold. Folds with one saliency source share passes."""
        fits_saliency_per_fold = (
            config.uses_saliency and config.fits_saliency and not config.protocol.detector_clips
        )
        fold_groups = [[fold] for fold in folds] if fits_saliency_per_fold else [folds]
        for fold_group in fold_groups:
            saliency = self._obtain_fold_saliency(config, fold_group[0])
            pipeline = Pipeline(config, saliency, self.context, self.accumulation_level)
            if not config.fits_saliency:  # otherwise each seed has its own source
                for extractor in pipeline.extractors.values():
                    extractor.set_upcoming_seeds([seed for seed in self.seeds if seed > config.seed])
            if config.protocol.shared_vocabulary or not pipeline.requires_fit:
                yield from self._encode_with_shared_vocabularies(pipeline, fold_group)
            else:
                yield from self._encode_with_fold_vocabularies(pipeline, fold_group)

    def _encode_with_fold_vocabularies(self, pipeline: Pipeline, folds: Sequence[Fold]) -> _EncodedFolds:
        fold_vocabularies = pipeline.fit_vocabularies([fold.train for fold in folds])
        encoded_folds = pipeline.encode_folds(fold_vocabularies, folds)
        for vocabularies in fold_vocabularies:
            yield Recognizer(pipeline, vocabularies, self.classes, self.multilabel), next(encoded_folds)

    def _encode_with_shared_vocabularies(self, pipeline: Pipeline, folds: Sequence[Fold]) -> _EncodedFolds:
        """Fit the vocabularies on all items, including test items, and encode each item once."""
        distinct_items = {item for fold in folds for item in fold.train + fold.test}
        items = sorted(distinct_items, key=lambda item: (item.name, item.flipped))
        (vocabularies,) = pipeline.fit_vocabularies([items])
        encoded = pipeline.encode_items(vocabularies, items)
        pair_count = len(items) ** 2
        is_cheaper = 2 * pair_count < sum(len(fold.train) ** 2 for fold in folds)
        if is_cheaper and pair_count * len(encoded.vectors) <= _MAX_SHARED_PAIRS:
            encoded = pipeline.add_pairwise_values(encoded)
        row_by_item = {item: row for row, item in enumerate(items)}
        for fold in folds:
            train_rows = [row_by_item[item] for item in fold.train]
            test_rows = [row_by_item[item] for item in fold.test]
            yield (
                Recognizer(pipeline, vocabularies, self.classes, self.multilabel),
                EncodedFold(encoded[train_rows], encoded[test_rows]),
            )

    def _obtain_fold_saliency(self, config: ExperimentConfig, fold: Fold) -> SaliencySource | None:
        """With `protocol.detector_clips`, the source is fitted on a random subset that may include test items."""
        if not config.uses_saliency:
            return None
        if not config.protocol.detector_clips:
            return self.saliency_provider(config, fold.train, fold.val)
        clips = {item for item in fold.train + fold.test if not item.flipped}
        shuffled_clips = sorted(
            clips, key=lambda item: (create_generator(config.seed, item.name).initial_seed(), item.name)
        )
        return self.saliency_provider(config, shuffled_clips[: config.protocol.detector_clips], [])
