"""The SVM and MKL head under Lightning.

A kernel machine's objective couples all samples, so an epoch is one solver step: an SVM solve and an update of the
kernel weights. The first epoch collects the training batches and computes the Gram matrices.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from gazenet.classify.machine import KernelMachine, SolverSteps
from gazenet.classify.solver import SVMSolver
from gazenet.errors import InputError
from gazenet.training.trainer import run_trainer

type HeadBatch = Sequence[Any]  # (channels, labels) or (channels, labels, fold_indices)


class KernelHeadModule(lightning.LightningModule):
    """One-against-all SVMs with learned kernel weights. Training stops when the solver converges.

    A batch is `(channels, labels)`: a list of one (B, D) matrix per channel, and (B,) class indices or (B, classes)
    indicators. With (B,) fold indices as a third element, the class offsets and the probabilities are fitted to
    out-of-fold decisions. The module logs `objective` and `duality_gap`, and the hinge loss and accuracy of
    validation and test batches as `val_loss`, `val_accuracy`, `test_loss` and `test_accuracy`. It runs on one device.

    Args:
        C: The SVM's cost of a margin violation.
        kernel: "chi2", "intersection" or "linear", for all channels or one per channel.
        gamma: The χ² kernel's inverse bandwidth, relative to the mean χ² distance between training samples.
        sigma: The strength of the penalty on the kernel weights. With None, the channels are averaged.
        norm: The penalty's exponent p ≥ 1. With 1, the weights are sparse.
        prior: A fixed factor for each channel's kernel; by default, 1.
        max_iter: Maximum number of solver steps.
        multilabel: Whether a sample can have any number of labels, even if each training sample has one.

    Attributes:
        machine: The classifier, which is saved in `state_dict`. Its `weights_` are the kernel weights.
        solver: The solver, from the end of the first epoch.
    """

    def __init__(
        self,
        C: float = 100.0,
        kernel: str | Sequence[str] = "chi2",
        gamma: float = 1.0,
        sigma: float | None = 1.0,
        norm: float = 2.0,
        prior: Sequence[float] | None = None,
        max_iter: int = 200,
        multilabel: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.machine = KernelMachine(C, kernel, gamma, sigma, norm, prior, max_iter)
        self.solver: SVMSolver | None = None
        self._step_count = 0
        self._batches: list[HeadBatch] = []
        self._fold_indices: Tensor | None = None

    def forward(self, channels: Sequence[Tensor]) -> Tensor:
        """Compute (B, classes) decision values from one (B, D) matrix per channel. Gradients pass to the input."""
        if not self._step_count:
            raise RuntimeError("KernelHeadModule is not fitted; call Trainer.fit or load a checkpoint")
        with torch.autocast(channels[0].device.type, enabled=False):
            return self.machine.decision_function(channels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return _ClosureOptimizer()

    def on_train_start(self) -> None:
        if self.trainer.world_size > 1:
            raise ValueError(
                f"KernelHeadModule trains on one device; got world_size={self.trainer.world_size}"
            )
        self.solver = None
        self._batches = []

    def training_step(self, batch: HeadBatch, batch_idx: int) -> None:
        if self.solver is None:
            self._batches.append(batch)
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            with torch.autocast(self.device.type, enabled=False):  # the solver needs float32 Gram matrices
                self.optimizers().step(self._step_solver)  # type: ignore[union-attr]

    def on_train_end(self) -> None:
        if self.solver is not None and not self.machine.is_finished(self.solver):  # stopped by the Trainer
            self._calibrate(self.solver)

    def validation_step(self, batch: HeadBatch, batch_idx: int) -> None:
        if self._step_count:  # the sanity check precedes the first step
            self._log_scores("val", batch)

    def test_step(self, batch: HeadBatch, batch_idx: int) -> None:
        self._log_scores("test", batch)

    def predict_step(self, batch: HeadBatch, batch_idx: int) -> Tensor:
        """Compute the (B, classes) probabilities of a batch. Its labels are optional."""
        with torch.autocast(self.device.type, enabled=False):
            return self.machine.compute_probabilities(self(batch[0]))

    def get_extra_state(self) -> dict[str, Any]:
        if not self._step_count:
            return {"step_count": 0}
        return {
            "step_count": self._step_count,
            "machine": self.machine.to_state(),
            "multilabel": self.machine.multilabel_,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._step_count = state["step_count"]
        if self._step_count:
            self.machine.load_state(state["machine"], state["multilabel"])

    def _create_solver(self) -> SVMSolver:
        """Create the solver from the collected batches, and repeat the steps of a resumed checkpoint."""
        batches, self._batches = self._batches, []
        channels = [_concatenate(parts) for parts in zip(*(batch[0] for batch in batches), strict=True)]
        labels = _to_indicators(_concatenate([batch[1] for batch in batches]))
        self._fold_indices = _concatenate([batch[2] for batch in batches]) if len(batches[0]) > 2 else None
        solver = self.machine.create_solver(channels, labels, self.hparams["multilabel"])
        # The solver is deterministic, so a checkpoint needs neither its state nor its Gram matrices.
        solver.solve(min(self._step_count, self.machine.max_iter - 1))
        return solver

    def _step_solver(self) -> None:
        if self.solver is None:
            self.solver = self._create_solver()
        self.log_dict(self.machine.run_step(self.solver), prog_bar=True, batch_size=1)
        self._step_count = self.solver.iteration_count
        if self.machine.is_finished(self.solver):
            self._calibrate(self.solver)
            self.trainer.should_stop = True

    def _calibrate(self, solver: SVMSolver) -> None:
        if self._fold_indices is not None:
            self.machine.calibrate_decisions(solver, self._fold_indices)

    def _log_scores(self, prefix: str, batch: HeadBatch) -> None:
        decisions = self(batch[0])
        labels = _to_indicators(batch[1], decisions.shape[1])
        if self.machine.multilabel_:
            is_correct = ((decisions > 0) == labels).all(1)
        else:
            is_correct = labels.gather(1, decisions.argmax(1, keepdim=True))
        hinge_loss = (1 - decisions.where(labels, -decisions)).clamp(min=0).mean()
        scores = {f"{prefix}_loss": hinge_loss, f"{prefix}_accuracy": is_correct.float().mean()}
        self.log_dict(scores, batch_size=len(labels))


class KernelHeadDataModule(lightning.LightningDataModule):
    """Batches of encoded vectors for `KernelHeadModule`.

    Args:
        channels: One (N, D) matrix per channel.
        labels: (N,) class indices, or (N, classes) indicators.
        fold_indices: Optional (N,) inner folds for the calibration. Related samples should share a fold.
        val_channels: Optional validation samples, in the form of `channels`.
        val_labels: Their labels.
        batch_size: Samples per batch; by default, all. It does not change the result.
    """

    def __init__(
        self,
        channels: Sequence[Tensor],
        labels: Tensor,
        fold_indices: Tensor | None = None,
        val_channels: Sequence[Tensor] | None = None,
        val_labels: Tensor | None = None,
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters("batch_size")
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be positive or None; got {batch_size}")
        if (val_channels is None) != (val_labels is None):
            raise ValueError("val_channels and val_labels must be given together; got only one")
        annotations = [labels] if fold_indices is None else [labels, fold_indices]
        self._train_batches = _split_into_batches(channels, annotations, batch_size)
        self._val_batches = []
        if val_channels is not None and val_labels is not None:
            self._val_batches = _split_into_batches(val_channels, [val_labels], batch_size)

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self._train_batches, batch_size=None)  # type: ignore[arg-type]

    def val_dataloader(self) -> list[DataLoader[Any]]:
        return [DataLoader(self._val_batches, batch_size=None)] if self._val_batches else []  # type: ignore[arg-type]


def fit_head(
    steps: SolverSteps,
    device: torch.device,
    summary_writer: SummaryWriter,
    user_arguments: Mapping[str, Any] | None = None,
) -> None:
    """Fit the model of `steps` in place, under Lightning.

    Args:
        steps: The model and its training data.
        device: The device of the data.
        summary_writer: Receives the solver's metrics, as "classifier/<name>".
        user_arguments: The config section `trainer`.
    """
    module = KernelHeadModule(multilabel=steps.multilabel)
    module.machine = steps.machine
    data = KernelHeadDataModule(steps.channels, steps.labels, steps.fold_indices)
    run_trainer(
        module,
        data,
        device,
        summary_writer,
        max_epochs=steps.machine.max_iter,
        user_arguments=user_arguments,
        show_progress=False,
        prefix="classifier",
    )
    if not hasattr(steps.machine, "kernels_"):
        raise InputError(f"trainer must allow the classifier at least one step; got {user_arguments}")


class _ClosureOptimizer(torch.optim.Optimizer):
    """Runs a closure as its step. Lightning's `global_step`, and so its checkpoints, count optimizer steps."""

    def __init__(self) -> None:
        super().__init__([{"params": []}], {"lr": 0.0})

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        return closure()


def _split_into_batches(
    channels: Sequence[Tensor], annotations: list[Tensor], batch_size: int | None
) -> list[HeadBatch]:
    """Return views of consecutive rows, as `(channels, *annotations)`."""
    sample_counts = [len(values) for values in (*channels, *annotations)]
    if len(set(sample_counts)) > 1 or not sample_counts[0]:
        raise ValueError(
            f"channels, labels and fold_indices must have equal, nonzero lengths; got {sample_counts}"
        )
    batch_size = batch_size or sample_counts[0]
    slices = [slice(start, start + batch_size) for start in range(0, sample_counts[0], batch_size)]
    return [
        ([channel[rows] for channel in channels], *(values[rows] for values in annotations))
        for rows in slices
    ]


def _concatenate(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors, without copying a single one."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _to_indicators(labels: Tensor, class_count: int = -1) -> Tensor:
    """Convert (N,) class indices or (N, classes) indicators to a boolean matrix."""
    if labels.ndim == 1 and not labels.is_floating_point():
        return F.one_hot(labels.long(), class_count).bool()
    if labels.ndim != 2 or labels.shape[1] < 2:
        raise ValueError(
            "labels must be (N,) integer class indices or (N, classes) indicators; "
            f"got {labels.dtype} of shape {tuple(labels.shape)}"
        )
    return labels > 0
