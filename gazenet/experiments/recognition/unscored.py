"""Setup of the jobs that encode a data set without scoring it: `extract` and `retrieve`."""

from collections.abc import Sequence
from dataclasses import dataclass

from gazenet.config.experiment import ExperimentConfig
from gazenet.data.item import Item
from gazenet.data.splits import create_training_fold
from gazenet.errors import InputError
from gazenet.experiments.data_summary import announce_protocol
from gazenet.experiments.job_setup import prepare_experiment, prepare_stored_run
from gazenet.recognition.pipeline import Pipeline, Vocabularies
from gazenet.recognition.recognizer import Recognizer
from gazenet.runtime.job_output import JobOutput
from gazenet.training.saliency_sources import load_or_fit_saliency


@dataclass
class UnscoredJob:
    """The inputs and output of a job that only encodes items.

    Attributes:
        items: All items of the data set.
        training_items: The items that vocabularies and kernel widths are fitted on; empty with a `recognizer`.
        pipeline: The pipeline of the stored run, or else of the config.
        recognizer: The model of the stored run, if the job has one.
        output: The job's output.
    """

    items: list[Item]
    training_items: list[Item]
    pipeline: Pipeline
    recognizer: Recognizer | None
    output: JobOutput

    def get_or_fit_vocabularies(self) -> Vocabularies:
        """Return the vocabularies of the stored run, or fit them on `training_items`."""
        if self.recognizer:
            return self.recognizer.vocabularies
        return self.pipeline.fit_vocabularies([self.training_items])[0]


def prepare_unscored_job(config: ExperimentConfig, title: str, artifact_names: Sequence[str]) -> UnscoredJob:
    """Open the output directory, and create the pipeline of `config.run` or, without a run, of `config`.

    Args:
        config: The resolved config.
        title: See `prepare_experiment`.
        artifact_names: See `prepare_experiment`.

    Returns:
        The prepared job.

    Raises:
        InputError: If `config.run` is a saliency model, or as for `prepare_experiment`.
    """
    if config.run:
        setup, stored = prepare_stored_run(config, title, artifact_names)
        if stored.recognizer is None:
            raise InputError(f"{config.run}: is a saliency model; use it with --saliency, not --run")
        announce_protocol(
            setup.output, "nothing is scored; the stored run's vocabularies are applied to all items"
        )
        recognizer = Recognizer.from_stored(stored, setup.context)
        return UnscoredJob(setup.items, [], recognizer.pipeline, recognizer, setup.output)
    setup = prepare_experiment(config, title, artifact_names)
    fitted_on = "the train split" if any(item.split == "train" for item in setup.items) else "all items"
    announce_protocol(
        setup.output, f"nothing is scored; whatever is fitted uses {fitted_on}, and is applied to all items"
    )
    fold = create_training_fold(setup.items, config.protocol)
    saliency = (
        load_or_fit_saliency(config, fold.train, fold.val, setup.context) if config.uses_saliency else None
    )
    pipeline = Pipeline(setup.config, saliency, setup.context)
    return UnscoredJob(setup.items, fold.train, pipeline, None, setup.output)
