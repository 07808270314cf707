"""Training the fixation detector: a linear SVM under Lightning, then a calibration on held-out clips."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler
from torch.utils.tensorboard import SummaryWriter

from gazenet.classify.chi2_map import apply_chi2_map
from gazenet.config.saliency import DetectorConfig, SaliencyJobConfig
from gazenet.data.item import Item
from gazenet.metrics.saliency import values_at
from gazenet.ops.lookup import compute_level_values, sum_levels
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.detector import FixationDetector
from gazenet.training.arguments import create_optimization_arguments
from gazenet.training.batches import GazeFrames, ItemFrames
from gazenet.training.callbacks import FineTuningReport
from gazenet.training.detector_data import DetectorDataModule
from gazenet.training.detector_examples import DetectorExamples
from gazenet.training.module import SaliencyModule
from gazenet.training.saliency_sources import load_source_of_class
from gazenet.training.trainer import run_trainer

_WINDOWS_PER_BATCH = 4096
_SHARPNESS_GRID = (0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0)
_BLUR_GRID = (0.3, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0)


class DetectorModule(SaliencyModule[FixationDetector]):
    """Trains a fixation detector on the batches of `DetectorDataModule`, and then calibrates its maps.

    It minimizes LIBLINEAR's default objective, mean squared hinge loss + `penalty` x |w − w₀|² / 2, by default
    with Adam and a cosine schedule. Validation scores the detector's maps.

    Args:
        model: The detector, such as `gazenet.load("detector")`. Its current weights are w₀.
        penalty: The weight of the regularizer.
        **arguments: The keyword arguments of `SaliencyModule`.
    """

    model_class = FixationDetector
    default_learning_rate = DetectorConfig.learning_rate
    initial_weight: Tensor
    feature_mean: Tensor

    def __init__(
        self,
        model: FixationDetector | Mapping[str, Any],
        *,
        penalty: float = DetectorConfig.penalty,
        **arguments: Any,
    ) -> None:
        super().__init__(model, **arguments)
        self.register_buffer("initial_weight", self.model.weight.detach().clone())
        # Centered features condition the problem far better. The model's own bias is derived from this one.
        self.register_buffer("feature_mean", torch.zeros_like(self.initial_weight))
        self.centered_bias = nn.Parameter(self.model.bias.detach().clone())
        self.model.bias.requires_grad_(False)

    def on_train_start(self) -> None:
        datamodule = self.get_datamodule()
        if isinstance(datamodule, DetectorDataModule) and not self.global_step:
            levels = datamodule.examples.levels
            sampled_levels = levels[:: max(1, len(levels) // _WINDOWS_PER_BATCH)].to(self.device)
            level_features = apply_chi2_map(compute_level_values(self.device))
            self.feature_mean.copy_(level_features[sampled_levels.long()].mean(0))
        super().on_train_start()

    def training_step(self, batch: DetectorExamples, batch_idx: int) -> Tensor:
        scores = sum_levels(batch.levels, self.model.compute_score_tables()) + self._compute_bias()
        margins = torch.where(batch.is_fixated, scores, -scores)
        loss = (1 - margins).relu().square().mean()
        self.log_training_loss(loss, len(margins))
        self.log("accuracy", (margins > 0).float().mean(), batch_size=len(margins), sync_dist=True)
        return loss + self.hparams["penalty"] / 2 * (self.model.weight - self.initial_weight).square().sum()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.model.bias.copy_(self._compute_bias().detach())

    def predict_maps(self, frames: GazeFrames) -> Tensor:
        return self.model.calibrate_margins(self._compute_margins(frames.inputs[0]))

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.model.weight, self.centered_bias]}]

    def create_default_optimizer(self, parameter_groups: list[dict[str, Any]]) -> Optimizer:
        return torch.optim.Adam(parameter_groups)

    def create_default_scheduler(self, optimizer: Optimizer) -> LRScheduler:
        return CosineAnnealingLR(optimizer, max(1, self.trainer.estimated_stepping_batches))  # type: ignore[arg-type]

    def finalize_model(self) -> None:
        """Calibrate the maps, unless that would validate worse than the starting weights."""
        datamodule = self.get_datamodule()
        if not isinstance(datamodule, DetectorDataModule):
            return
        uncalibrated_weights = self.copy_weights()
        self._calibrate_maps(datamodule.get_calibration_frames())
        metrics = self.validate_weights()
        if metrics and self.hparams["keep_best"] and metrics["loss"] > self.initial_metrics["loss"]:
            self.model.load_state_dict(uncalibrated_weights)
        else:
            self.final_metrics = metrics

    def _compute_bias(self) -> Tensor:
        return self.centered_bias - ((self.model.weight - self.initial_weight) * self.feature_mean).sum()

    def _compute_margins(self, levels: Tensor) -> Tensor:
        """Return the (N, h, w) decision values of (N, h, w, D) quantized descriptors."""
        tables = self.model.compute_score_tables()
        batches = levels.to(self.device).flatten(0, 2).split(_WINDOWS_PER_BATCH)
        return (
            torch.cat([sum_levels(batch, tables) for batch in batches]).view(levels.shape[:3])
            + self.model.bias
        )

    @torch.no_grad()
    def _calibrate_maps(self, items: Sequence[ItemFrames]) -> None:
        """Set the sharpness and blur that maximize the likelihood of the fixations of `items`."""
        if not items:
            return
        detector = self.model
        clips = [
            (self._compute_margins(frames.inputs[0]), frames.fixations.to(self.device)) for frames in items
        ]

        def set_calibration(sharpness: float, blur: float) -> None:
            detector.sharpness.fill_(sharpness)
            detector.blur.fill_(blur)

        log_likelihoods = {}
        for sharpness, blur in itertools.product(_SHARPNESS_GRID, _BLUR_GRID):
            set_calibration(sharpness, blur)
            log_likelihoods[sharpness, blur] = sum(
                float(values_at(detector.calibrate_margins(margins), points).log().nanmean())
                for margins, points in clips
            )
        set_calibration(*max(log_likelihoods, key=log_likelihoods.__getitem__))


def fit_detector(
    config: SaliencyJobConfig,
    train_items: Sequence[Item],
    val_items: Sequence[Item],
    context: ExecutionContext,
    summary_writer: SummaryWriter | None,
) -> FixationDetector:
    """Train a detector, and calibrate it on `val_items`, or without any, on the training clips."""
    options = config.detector
    if config.init:
        detector = load_source_of_class("init", config.init, FixationDetector)
    else:
        detector = FixationDetector(
            options.window, options.frames, options.stride, options.descriptors, config.video.size
        )
    datamodule = DetectorDataModule.from_job(detector, config, train_items, val_items, context)
    module = DetectorModule(
        detector,
        penalty=options.penalty,
        keep_best=bool(
            config.init
        ),  # from scratch, the paper's detector is the optimum of the SVM's objective
        **create_optimization_arguments(config, options.learning_rate),
    )
    with context.time_stage("Detector"):
        run_trainer(
            module,
            datamodule,
            context.device,
            summary_writer,
            prefix="detector",
            max_epochs=options.epochs,
            callbacks=[FineTuningReport(summary_writer)] if config.init else [],
            user_arguments=config.trainer,
        )
    return detector.float()
