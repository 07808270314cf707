"""`gazenet train`: fit a model on a data set's training split."""

from gazenet.config.experiment import ExperimentConfig
from gazenet.experiments.job_setup import list_score_artifacts, prepare_experiment


def train_model(config: ExperimentConfig) -> None:
    """Train the model that `config` describes, and write the run to `config.out`.

    Args:
        config: The resolved config.
    """
    setup = prepare_experiment(config, "Training", ["model.pt", *list_score_artifacts(config)])
    if config.task == "saliency":
        from gazenet.experiments.saliency.protocol import train_saliency

        train_saliency(setup)
    else:
        from gazenet.experiments.recognition.protocol import train_recognizer

        train_recognizer(setup)
