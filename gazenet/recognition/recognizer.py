"""The classifier of clips or images (section 6): a feature pipeline, its vocabularies and a kernel machine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gazenet.classify.machine import KernelMachine, StepRunner
from gazenet.classify.search import CrossValidation, search_grid, search_weights
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.parsing import create_config
from gazenet.data.item import Item
from gazenet.data.splits import assign_folds, compute_group_ids
from gazenet.encoding.plsa import fit_aspects, infer_mixtures
from gazenet.errors import InputError
from gazenet.recognition.explanation import Explanation, explain_class
from gazenet.recognition.inputs import Input, create_items
from gazenet.recognition.localization import Timeline, localize_classes
from gazenet.recognition.neighbors import NoveltyDetector, TrainingIndex, compute_training_distances
from gazenet.recognition.pipeline import EncodedItems, Pipeline, Vocabularies
from gazenet.recognition.stillness import has_motion
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.model_io import StoredModel
from gazenet.runtime.seeding import create_generator

_CALIBRATION_FOLD_COUNT = 5
NO_MOTION_FLAG = "no motion"


def build_label_matrix(items: Sequence[Item], classes: Sequence[str]) -> Tensor:
    """Convert labels to class indicators.

    Args:
        items: N items.
        classes: The C class names.

    Returns:
        (N, C) boolean matrix.
    """
    indicators = torch.tensor([[name in item.labels for name in classes] for item in items])
    return indicators.view(len(items), len(classes))


def decode_labels(scores: Tensor, classes: Sequence[str], multilabel: bool) -> list[str]:
    """Convert decision values to labels.

    Args:
        scores: (N, C) decision values.
        classes: The C class names.
        multilabel: Whether an item can have any number of labels.

    Returns:
        For each item, the class with the highest score or, if `multilabel`, all classes with a positive score
        joined by `|`.
    """
    if multilabel:
        return ["|".join(compress(classes, is_present)) for is_present in (scores > 0).tolist()]
    return [classes[index] for index in scores.argmax(1).tolist()]


def _disable_autocast[**Arguments, Result](
    method: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Run `method` outside the caller's autocast, because vocabularies and kernels are fitted in float32."""

    @wraps(method)
    def call_method(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return method(*args, **kwargs)

    return call_method


class Prediction(NamedTuple):
    """The classification of one item.

    Attributes:
        label: The class; in a multilabel model, the classes joined by `|`. It is empty for a clip without motion.
        flag: A reason to distrust `label`, or empty: `no motion`, `no local features` or `resembles no class`.
        scores: (classes,) decision values.
        probabilities: (classes,) calibrated probabilities.
    """

    label: str
    flag: str
    scores: Tensor
    probabilities: Tensor


@dataclass
class Recognizer:
    """A classifier of clips or images. Call it on paths or tensors for scores, or use `predict` for labels.

    Attributes:
        pipeline: Encodes items.
        vocabularies: The fitted vocabularies of `pipeline`.
        classes: The class names, in the order of the scores.
        multilabel: Whether an item can have any number of labels.
        classifier: The one-against-all kernel machine.
        aspects: The pLSA aspects by channel; empty for other encodings.
        channels: The channel names, in the order of the kernels.
        selected_parameters: The hyperparameters selected by inner cross-validation.
        search_summary: The best `score` of the grid search and its number of `fits`; not stored.
        training_index: The names and labels of the training items; None in a run of release 0.2.0.
    """

    pipeline: Pipeline
    vocabularies: Vocabularies
    classes: list[str]
    multilabel: bool
    classifier: KernelMachine = field(default_factory=KernelMachine)
    aspects: dict[str, Tensor] = field(default_factory=dict)
    channels: list[str] = field(default_factory=list)
    selected_parameters: dict[str, Any] = field(default_factory=dict)
    search_summary: dict[str, float] = field(default_factory=dict)
    training_index: TrainingIndex | None = None

    def fit(
        self, encoded: EncodedItems, items: Sequence[Item], step_runner: StepRunner | None = None
    ) -> Self:
        """Fit the pLSA aspects, select the hyperparameters and fit the classifier, as the config specifies.

        Args:
            encoded: The training vectors.
            items: The training items, which provide the labels and groups.
            step_runner: Runs the solver's steps; by default they are not logged.

        Returns:
            This recognizer.
        """
        config = self.pipeline.config
        self.channels = list(encoded.vectors)
        self.training_index = TrainingIndex.from_items(items)
        vars(self).pop("novelty_detector", None)
        if config.encoding.kind == "plsa":
            self.aspects = {
                channel: fit_aspects(
                    encoded.vectors[channel], config.encoding.aspects, create_generator(config.seed)
                )
                for channel in sorted(encoded.histogram_channels)
            }
        encoded = self._project_onto_aspects(encoded)
        self.classifier = self._create_classifier(encoded)
        if config.classifier.search != "none":
            self._select_hyperparameters(encoded, items)
        if config.classifier.weights == "validated":
            self._select_feature_weights(encoded, items)
        steps = self.classifier.fit_steps(
            list(encoded.vectors.values()),
            build_label_matrix(items, self.classes),
            self._assign_inner_folds(items, _CALIBRATION_FOLD_COUNT, 1)[0],
            multilabel=self.multilabel,
        )
        if step_runner is None:
            list(steps)
        else:
            step_runner(steps)
        return self

    def cross_validate(self, encoded: EncodedItems, items: Sequence[Item]) -> float:
        """Score the config's classifier by inner cross-validation, without fitting this recognizer.

        Args:
            encoded: The training vectors.
            items: The training items.

        Returns:
            The cross-validation score; higher is better.
        """
        classifier = self._create_classifier(encoded)
        validation = self._create_cross_validation(encoded, items)
        grams = validation.compute_grams(classifier.gamma)
        return validation.score_candidates(grams, [(classifier.C, classifier.sigma)], classifier.norm)[0]

    def encode_items(self, items: Sequence[Item]) -> EncodedItems:
        """Encode items with the recognizer's vocabularies.

        Args:
            items: Distinct items.

        Returns:
            One row per item.
        """
        return self.pipeline.encode_items(self.vocabularies, items)

    def compute_decisions(self, encoded: EncodedItems) -> Tensor:
        """Apply the classifier to encoded items.

        Args:
            encoded: N items, encoded with the recognizer's vocabularies.

        Returns:
            (N, classes) decision values on the CPU.
        """
        vectors = self._project_onto_aspects(encoded).vectors
        return self.classifier.decision_function(list(vectors.values())).cpu()

    def compute_probabilities(self, decisions: Tensor) -> Tensor:
        """Convert decision values to probabilities, which are calibrated on held-out training items.

        Args:
            decisions: (N, classes) result of `compute_decisions`.

        Returns:
            (N, classes) probabilities. Each row sums to 1, unless the model is multilabel.
        """
        return self.classifier.compute_probabilities(decisions)

    def compute_distances(self, encoded: EncodedItems) -> Tensor:
        """Compute the distances of encoded items to the training items (see `neighbors`).

        Args:
            encoded: M items, encoded with the recognizer's vocabularies.

        Returns:
            (M, N) distances to the rows of `training_index`, on the CPU.
        """
        vectors = self._project_onto_aspects(encoded).vectors
        return compute_training_distances(self.classifier, list(vectors.values()))

    @cached_property
    def novelty_detector(self) -> NoveltyDetector | None:
        """The detector behind the flag `resembles no class`. It is fitted on demand, which a benchmark skips."""
        if self.training_index is None:
            return None
        return NoveltyDetector.fit(self.classifier, self.training_index.group_ids)

    @_disable_autocast
    def __call__(self, *inputs: Input | Iterable[Input], fps: float | None = None) -> Tensor:
        """Score clips or images.

        Args:
            *inputs: Paths, tensors, or lists of them; N items in total. A clip is (T, C, H, W), an image is
                (C, H, W), and either may have a leading batch axis. C is 1 or 3, and values are uint8, or float in
                [0, 1].
            fps: Frames per second of tensors and frame directories; by default, 25.

        Returns:
            (N, classes) decision values on the CPU. A positive value means that the class is present.

        Raises:
            InputError: If a file cannot be read.
            ValueError: If a tensor has another shape, dtype or range.
        """
        items = create_items(inputs, self.pipeline.config.media, fps)
        if not items:
            return torch.empty(0, len(self.classes))
        encoded, rows = self._encode_distinct_items(items)
        return self.compute_decisions(encoded)[rows]

    def predict(self, *inputs: Input | Iterable[Input], fps: float | None = None) -> list[str]:
        """Label clips or images.

        Args:
            *inputs: As for `__call__`.
            fps: As for `__call__`.

        Returns:
            The label of each item; in a multilabel model, its labels joined by `|`. It is empty for a clip
            without motion.
        """
        return [prediction.label for prediction in self.classify_inputs(*inputs, fps=fps)]

    def predict_proba(self, *inputs: Input | Iterable[Input], fps: float | None = None) -> Tensor:
        """Compute the probability of each class, calibrated on held-out training items.

        Args:
            *inputs: As for `__call__`.
            fps: As for `__call__`.

        Returns:
            (N, classes) probabilities on the CPU. Each row sums to 1, unless the model is multilabel.
        """
        return self.compute_probabilities(self(*inputs, fps=fps))

    @_disable_autocast
    def classify_inputs(self, *inputs: Input | Iterable[Input], fps: float | None = None) -> list[Prediction]:
        """Compute the label, flag, scores and probabilities of each item, as `gazenet predict` does.

        Args:
            *inputs: As for `__call__`.
            fps: As for `__call__`.

        Returns:
            One prediction per item.
        """
        config = self.pipeline.config
        items = create_items(inputs, config.media, fps)
        if not items:
            return []
        encoded, rows = self._encode_distinct_items(items)
        scores = self.compute_decisions(encoded)
        is_novel = torch.zeros(len(scores), dtype=torch.bool)
        if self.novelty_detector:
            is_novel = self.novelty_detector.is_novel(self.compute_distances(encoded), scores)
        is_moving = [True] * len(items)
        if config.task == "actions":
            is_moving = self.pipeline.context.map_distributed(has_motion, items, "Checking")
        labels = decode_labels(scores, self.classes, self.multilabel)
        probabilities = self.compute_probabilities(scores)
        predictions = []
        for index, row in enumerate(rows):
            label, flag = labels[row], ""
            if not is_moving[index]:
                label, flag = "", NO_MOTION_FLAG
            elif not encoded.feature_counts[row]:
                flag = "no local features"
            elif is_novel[row]:
                flag = "resembles no class"
            predictions.append(Prediction(label, flag, scores[row], probabilities[row]))
        return predictions

    @_disable_autocast
    def localize_actions(
        self,
        clip: Input,
        window_seconds: float,
        stride_seconds: float | None = None,
        *,
        fps: float | None = None,
    ) -> Timeline:
        """Label a long clip over time, from one pass over its features.

        Args:
            clip: A path or a tensor, as for `__call__`.
            window_seconds: The length of the sliding window. That of a typical training clip is a good choice.
            stride_seconds: The interval between windows, and so the resolution of the segments. It is at most
                `window_seconds`; by default, an eighth of it.
            fps: As for `__call__`.

        Returns:
            The segments, and the probabilities at each step.

        Raises:
            InputError: If the model classifies images, a length is out of range, or `clip` is not one valid clip.
        """
        return localize_classes(self, self._create_single_item(clip, fps), window_seconds, stride_seconds)

    @torch.inference_mode(False)
    @_disable_autocast
    def explain_label(
        self, item: Input, label: str | None = None, *, neighbor_count: int = 5, fps: float | None = None
    ) -> Explanation:
        """Compute the evidence for a class at each local feature, and find the nearest training items.

        Args:
            item: A path or a tensor, as for `__call__`.
            label: The class to explain; by default, the one with the highest score.
            neighbor_count: The number of training items to return.
            fps: As for `__call__`.

        Returns:
            The explanation.

        Raises:
            InputError: If `label` is not a class, or `item` is not one valid clip or image.
        """
        return explain_class(self, self._create_single_item(item, fps), label, neighbor_count)

    def to_state(self) -> dict[str, Any]:
        """Return the value of `StoredModel.recognizer`. Its keys are part of the format of model.pt."""
        state: dict[str, Any] = {
            "vocabularies": self.vocabularies,
            "classes": self.classes,
            "multilabel": self.multilabel,
            "aspects": self.aspects,
            "channels": self.channels,
            "chosen": self.selected_parameters,
            "classifier": self.classifier.to_state(),
        }
        if self.training_index:
            state["training_index"] = self.training_index.to_state()
        if self.novelty_detector:
            state["novelty"] = self.novelty_detector.to_state()
        return state

    @classmethod
    def from_stored(cls, stored: StoredModel, context: ExecutionContext) -> Self:
        """Rebuild a trained recognizer.

        Args:
            stored: A model whose `recognizer` is not None.
            context: Provides the device and the cache.

        Returns:
            The recognizer.
        """
        state = stored.recognizer
        assert state is not None
        saliency = stored.create_source().to(context.device) if stored.saliency else None
        recognizer = cls(
            Pipeline(create_config(ExperimentConfig, stored.config), saliency, context),
            vocabularies=state["vocabularies"],
            classes=state["classes"],
            multilabel=state["multilabel"],
            classifier=KernelMachine.from_state(state["classifier"], multilabel=state["multilabel"]),
            aspects=state["aspects"],
            channels=state["channels"],
            selected_parameters=state["chosen"],
        )
        if index_state := state.get("training_index"):
            recognizer.training_index = TrainingIndex.from_state(index_state)
        if novelty_state := state.get("novelty"):
            recognizer.novelty_detector = NoveltyDetector.from_state(novelty_state)
        return recognizer

    def _encode_distinct_items(self, items: Sequence[Item]) -> tuple[EncodedItems, list[int]]:
        """Encode each distinct item once, and return the row of each of `items`."""
        row_by_item = {item: row for row, item in enumerate(dict.fromkeys(items))}
        return self.encode_items(list(row_by_item)), [row_by_item[item] for item in items]

    def _create_single_item(self, value: Input, fps: float | None) -> Item:
        items = create_items([value], self.pipeline.config.media, fps)
        if len(items) != 1:
            raise InputError(f"Expected one clip or image; got {len(items)}")
        return items[0]

    def _project_onto_aspects(self, encoded: EncodedItems) -> EncodedItems:
        """Replace the histograms of each channel that has pLSA aspects by their mixing weights."""
        if not self.aspects:
            return encoded
        mixtures = {
            channel: infer_mixtures(encoded.vectors[channel], aspects.to(self.pipeline.context.device))
            for channel, aspects in self.aspects.items()
        }
        return replace(encoded, vectors=encoded.vectors | mixtures, pairwise_values={})

    def _create_classifier(self, encoded: EncodedItems) -> KernelMachine:
        config = self.pipeline.config.classifier
        kernel_names = [kernel.name for kernel in self.pipeline.create_kernels(encoded)]
        sigma = config.sigma if config.weights == "mkl" and len(kernel_names) > 1 else None
        classifier = KernelMachine(
            config.C, kernel_names, config.gamma, sigma, config.norm, max_iter=config.max_iter
        )
        classifier.pairwise_values = list(encoded.pairwise_values.values())
        return classifier

    def _select_hyperparameters(self, encoded: EncodedItems, items: Sequence[Item]) -> None:
        """Set the classifier's gamma, C and sigma by grid search."""
        config = self.pipeline.config.classifier
        validation = self._create_cross_validation(encoded, items)
        learns_weights = self.classifier.sigma is not None
        self.selected_parameters, score = search_grid(
            validation, config.norm, learns_weights, config.search == "full"
        )
        self.search_summary = {"score": score, "fits": validation.fit_count}
        for name, value in self.selected_parameters.items():
            setattr(self.classifier, name, value)

    def _select_feature_weights(self, encoded: EncodedItems, items: Sequence[Item]) -> None:
        """Set the classifier's kernel weights, one per feature, by inner cross-validation."""
        validation = self._create_cross_validation(encoded, items)
        feature_names = list(encoded.feature_by_channel.values())
        self.classifier.prior, _ = search_weights(
            validation, feature_names, self.classifier.gamma, self.classifier.C
        )

    def _create_cross_validation(self, encoded: EncodedItems, items: Sequence[Item]) -> CrossValidation:
        config = self.pipeline.config.classifier
        device = self.pipeline.context.device
        targets = build_label_matrix(items, self.classes).to(device)
        fold_indices = self._assign_inner_folds(items, config.folds, config.trials).to(device)
        has_group = torch.tensor([bool(item.group) for item in items])
        return CrossValidation(self.pipeline.create_kernels(encoded), targets, fold_indices, has_group)

    def _assign_inner_folds(self, items: Sequence[Item], max_fold_count: int, trial_count: int) -> Tensor:
        """Return (trials, N) fold indices that keep each group in one fold."""
        group_count = len(set(compute_group_ids(items)))
        if group_count <= max_fold_count:  # all trials would be equal
            trial_count = 1
        fold_count = min(max_fold_count, group_count)
        generator = np.random.default_rng(abs(self.pipeline.config.seed))
        return torch.from_numpy(
            np.stack([assign_folds(items, fold_count, generator) for _ in range(trial_count)])
        )
