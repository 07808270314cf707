"""The `actions` and `scenes` tasks: train a recognizer, score a stored one, or run a benchmark."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from gazenet.classify.machine import SolverSteps
from gazenet.config.experiment import ExperimentConfig
from gazenet.data.discovery import unify_item_spellings
from gazenet.data.item import Item, find_file
from gazenet.data.splits import Fold, create_benchmark_folds, create_training_fold, relabel_items
from gazenet.errors import InputError, raise_problems
from gazenet.experiments.data_summary import (
    announce_protocol,
    describe_class_changes,
    describe_folds,
    describe_training_changes,
)
from gazenet.experiments.item_scores import ITEM_SCORES_NAME
from gazenet.experiments.job_setup import ExperimentSetup
from gazenet.experiments.recognition.fixated_corners import add_fixated_corners, measure_fixated_corners
from gazenet.experiments.recognition.fold_trainer import FoldTrainer
from gazenet.experiments.recognition.report import add_results
from gazenet.experiments.recognition.results import RecognitionResults
from gazenet.recognition.recognizer import Recognizer
from gazenet.runtime.job_output import serialize_config
from gazenet.runtime.model_io import StoredModel, save_model
from gazenet.runtime.progress import track_stage
from gazenet.runtime.training_record import TrainingRecord
from gazenet.saliency.store import serialize_source
from gazenet.training.saliency_sources import load_or_fit_saliency


def train_recognizer(setup: ExperimentSetup) -> None:
    """Fit a recognizer on the training split, save it, and score it on the validation or else the test split.

    Args:
        setup: The prepared job.

    Raises:
        InputError: If the data set lacks labels, or has fewer than two classes.
    """
    from gazenet.training.arguments import create_trainer_arguments  # Lightning takes seconds to import
    from gazenet.training.head import fit_head

    config, context, output = setup.config, setup.context, setup.output
    # The section `trainer` applies to the saliency model if the job trains one.
    user_arguments = {} if config.uses_saliency and config.fits_saliency else config.trainer
    create_trainer_arguments(user_arguments)  # fails before any features are computed
    items = _select_labeled_items(setup.items, config)
    fold = create_training_fold(items, config.protocol)
    if fold.val:
        split_name = "validation"
        fold = replace(fold, test=fold.val, val=[])  # scored items must not calibrate the saliency model
    else:
        split_name = "test" if fold.test else "training"
    scored_items = fold.test or fold.train
    trainer = FoldTrainer(
        context,
        lambda row_config, train, val: load_or_fit_saliency(
            row_config, train, val, context, output.summary_writer
        ),
        _list_classes(fold.train, config),
        _is_multilabel(fold.train),
        history=output.summary_writer.history,
    )
    announce_protocol(
        output,
        f"fitted on {len(fold.train)} items{describe_training_changes(items, fold)}, and scored on "
        f"{len(scored_items)} {split_name} items{describe_class_changes(setup.items, items)}",
    )
    step_runner = partial(
        fit_head,
        device=context.device,
        summary_writer=output.summary_writer,
        user_arguments=user_arguments,
    )
    ((recognizer, encoded),) = trainer.fit_folds(config, [fold], step_runner)
    _save_recognizer(recognizer, fold.train, output.stage_file("model.pt"))
    if not fold.test:
        output.add_warning("The data set has no held-out split: these scores are on the training items.")
    results = RecognitionResults()
    (row_name,) = setup.row_configs
    results.add_fold(row_name, 0, recognizer, scored_items, encoded.test if fold.test else encoded.train)
    _commit_results(setup, results, split_name)


def evaluate_recognizer(setup: ExperimentSetup, stored: StoredModel) -> None:
    """Score a stored recognizer on the items that do not overlap its training data.

    Args:
        setup: The prepared job.
        stored: A model that has a recognizer.

    Raises:
        InputError: If no labeled item is held out.
    """
    recognizer = Recognizer.from_stored(stored, setup.context)
    held_out_items = setup.select_held_out_items(stored)
    items = unify_item_spellings(_select_labeled_items(held_out_items, setup.config), recognizer.classes)
    announce_protocol(
        setup.output,
        f"the stored run is scored on {len(items)} {items[0].split or 'unseen'} items"
        f"{describe_class_changes(setup.items, items)}",
    )
    results = RecognitionResults()
    (row_name,) = setup.row_configs
    results.add_fold(row_name, 0, recognizer, items, recognizer.encode_items(items))
    _commit_results(setup, results, "test")


def benchmark_recognition(setup: ExperimentSetup) -> None:
    """Fit and score each row on each fold, for each seed.

    Args:
        setup: The prepared job.

    Raises:
        InputError: If the data set lacks labels, has fewer than two classes, or cannot be split.
    """
    config, context = setup.config, setup.context
    items_by_row = {name: _select_labeled_items(setup.items, row) for name, row in setup.row_configs.items()}
    accumulation_level = max(row.encoding.levels for row in setup.row_configs.values())
    seeds = range(config.seed, config.seed + config.seeds)
    trainers = {
        name: FoldTrainer(
            context,
            lambda row_config, train, val: load_or_fit_saliency(row_config, train, val, context),
            _list_classes(items, setup.row_configs[name]),
            _is_multilabel(items),
            accumulation_level,
            setup.output.get_row_writer(name).history,
            seeds,
        )
        for name, items in items_by_row.items()
    }
    first_folds = {
        name: create_benchmark_folds(items_by_row[name], row.protocol, config.seed)
        for name, row in setup.row_configs.items()
    }
    for description in _describe_row_protocols(setup.items, setup.row_configs, items_by_row, first_folds):
        announce_protocol(setup.output, description)
    results = RecognitionResults()
    for name, row in setup.row_configs.items():
        context.cache.reset_working_set()
        for seed in seeds:
            folds = create_benchmark_folds(items_by_row[name], row.protocol, seed)
            step_runner = partial(_log_steps, setup.output.get_row_writer(name)) if seed == seeds[0] else None
            row_config = replace(row, seed=seed, data=config.data)
            fitted_folds = trainers[name].fit_folds(row_config, folds, step_runner)
            for fold_number, fold in enumerate(folds, 1):
                with track_stage(f"{name}, seed {seed}, fold {fold_number}/{len(folds)}"):
                    recognizer, encoded = next(fitted_folds)
                results.add_fold(name, (seed, fold.trial), recognizer, fold.test, encoded.test, fold.train)
                del recognizer, encoded  # frees this fold's matrices before the next fold is encoded
    _commit_results(setup, results, "test")


def _save_recognizer(recognizer: Recognizer, training_items: Sequence[Item], path: Path) -> None:
    pipeline = recognizer.pipeline
    stored = TrainingRecord.from_items(training_items).create_model(
        serialize_config(pipeline.config),
        serialize_source(pipeline.saliency) if pipeline.saliency else None,
        recognizer.to_state(),
    )
    save_model(stored, path)


def _commit_results(setup: ExperimentSetup, results: RecognitionResults, split_name: str) -> None:
    """Write the report, decisions.csv and metrics.json."""
    output, published = setup.output, setup.config.published
    summaries = results.summarize_rows()
    for name in results.rows:
        output.get_row_writer(name)
    for warning in results.list_warnings():
        output.add_warning(warning)
    add_results(output.report, results.rows, summaries, published)
    results.write_decisions(output.stage_file("decisions.csv"))
    results.write_item_scores(output.stage_file(ITEM_SCORES_NAME))
    details: dict[str, object] = {"scored_on": split_name}
    fixated_fractions = measure_fixated_corners(setup.items, setup.row_configs.values(), setup.context)
    if fixated_fractions is not None:
        add_fixated_corners(output.report, fixated_fractions, published.get("fixated corners", {}))
        details["fixated_corners"] = fixated_fractions
    stage_seconds = {stage: round(seconds, 1) for stage, seconds in setup.context.stage_seconds.items()}
    output.commit_results(summaries, **details, stage_seconds=stage_seconds)


def _log_steps(summary_writer: SummaryWriter, steps: SolverSteps) -> None:
    for step, metrics in enumerate(steps):
        for metric, value in metrics.items():
            summary_writer.add_scalar(f"classifier/{metric}", value, step)


def _describe_row_protocols(
    all_items: Sequence[Item],
    row_configs: dict[str, ExperimentConfig],
    items_by_row: dict[str, list[Item]],
    folds_by_row: dict[str, list[Fold]],
) -> list[str]:
    """Describe each distinct protocol once. If there are several, each lists the rows that use it."""
    names_by_description = defaultdict(list)
    for name, items in items_by_row.items():
        description = describe_folds(items, folds_by_row[name], row_configs[name].protocol)
        names_by_description[description + describe_class_changes(all_items, items)].append(name)
    if len(names_by_description) == 1:
        return list(names_by_description)
    return [f"{description} [{'; '.join(names)}]" for description, names in names_by_description.items()]


def _select_labeled_items(items: Sequence[Item], config: ExperimentConfig) -> list[Item]:
    """Validate the labels, and apply the class selection and merging of `config.protocol`."""
    if not any(item.labels for item in items):
        is_directory = items[0].path.is_dir()
        hint = (
            "; if its directories hold images rather than frames, use --config scenes" if is_directory else ""
        )
        raise InputError(
            f"{config.data}: nothing has a label; use a subdirectory per class, or a label column in "
            f"index.csv{hint}"
        )
    if all(len(item.labels) <= 1 for item in items):  # multilabel data may have unlabeled items
        raise_problems([f"{item.path}: has no label" for item in items if not item.labels])
    relabeled_items = relabel_items(items, config.protocol)
    if not relabeled_items:
        raise InputError(f"{config.data}: protocol.without leaves no item; got {config.protocol.without}")
    return relabeled_items


def _list_classes(items: Sequence[Item], config: ExperimentConfig) -> list[str]:
    classes = sorted({label for item in items for label in item.labels})
    if len(classes) < 2:
        has_gaze = find_file(Path(str(config.data)), "fixations.csv")
        hint = "; to learn from its gaze, use --config saliency_network" if has_gaze else ""
        raise InputError(f"{config.data}: classification needs two classes or more; got {classes}{hint}")
    return classes


def _is_multilabel(items: Sequence[Item]) -> bool:
    return any(len(item.labels) != 1 for item in items)
