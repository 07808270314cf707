"""The training history of a result row: its curves, its `tune` candidates and the effect of fine-tuning."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gazenet.arithmetic import ceil_div
from gazenet.report.figures import escape_mathtext
from gazenet.report.page import Report

_MAX_CURVE_POINTS = 200
_MAX_MARKED_POINTS = 30
_MAX_PANEL_COLUMNS = 4
_UNPLOTTED_TAGS = ("epoch", "hp_metric")  # Lightning's bookkeeping


@dataclass
class TrainingHistory:
    """What the training of one row recorded.

    Attributes:
        curves: The value at each step, by TensorBoard tag.
        candidates: One entry per `tune` candidate and fold.
        fine_tuning: The validation metrics `before` and `after` fine-tuning; empty without fine-tuning.
    """

    curves: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    candidates: list[dict[str, Any]] = field(default_factory=list)
    fine_tuning: dict[str, dict[str, float]] = field(default_factory=dict)

    def add_point(self, tag: str, step: int, value: float) -> None:
        """Extend the curve `tag`. Values that are not finite are omitted."""
        if tag not in _UNPLOTTED_TAGS and math.isfinite(value):
            self.curves[tag][step] = value

    def add_candidate(
        self, settings: Mapping[str, Any], metric: str, score: float, is_selected: bool
    ) -> None:
        """Record the score of one `tune` candidate. Call it once per fold.

        Args:
            settings: The candidate's values by dotted config key.
            metric: What `score` measures, such as "validation nss".
            score: The candidate's score in this fold.
            is_selected: Whether the fold selected this candidate.
        """
        self.candidates.append(
            {"settings": dict(settings), "metric": metric, "score": score, "selected": is_selected}
        )

    def set_fine_tuning(self, before: Mapping[str, float], after: Mapping[str, float]) -> None:
        """Record the validation metrics, by name, of the initial model and of the returned one."""
        self.fine_tuning = {"before": dict(before), "after": dict(after)}

    def summarize_curves(self) -> dict[str, Any]:
        """Return the non-empty ones of `curves`, `tune` and `fine_tuning`, as metrics.json holds them."""
        summary = {
            "curves": {tag: _downsample_curve(points) for tag, points in self.curves.items()},
            "tune": self._summarize_candidates(),
            "fine_tuning": self.fine_tuning,
        }
        return {key: value for key, value in summary.items() if value}

    def _summarize_candidates(self) -> list[dict[str, Any]]:
        folds_by_candidate = defaultdict(list)
        for candidate in self.candidates:
            folds_by_candidate[repr(candidate["settings"])].append(candidate)
        return [
            {
                "settings": folds[0]["settings"],
                "metric": folds[0]["metric"],
                "score": _replace_non_finite(fmean(fold["score"] for fold in folds)),
                "fold_scores": [_replace_non_finite(fold["score"]) for fold in folds],
                "selected_folds": sum(bool(fold["selected"]) for fold in folds),
            }
            for folds in folds_by_candidate.values()
        ]


def _replace_non_finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _downsample_curve(points: Mapping[int, float]) -> list[list[float]]:
    """Return at most `_MAX_CURVE_POINTS` [step, value] pairs: the last step and mean value of equal bins."""
    steps = np.array(sorted(points))
    return [
        [int(bin_steps[-1]), fmean(points[step] for step in bin_steps)]
        for bin_steps in np.array_split(steps, min(len(steps), _MAX_CURVE_POINTS))
    ]


def add_training_histories(report: Report, summaries: Mapping[str, Mapping[str, Any]]) -> None:
    """Add a section with the fine-tuning table, `tune` table and curves of each row.

    Args:
        report: Report to append to.
        summaries: The non-empty results of `TrainingHistory.summarize_curves`, by row name.
    """
    for name, summary in summaries.items():
        report.add_heading(f"Training of {name}")
        if fine_tuning := summary.get("fine_tuning"):
            report.add_table(
                [{"fine-tuning": phase, **metrics} for phase, metrics in fine_tuning.items()],
                "Validation scores of the initial model and of the returned one.",
            )
        if candidates := summary.get("tune"):
            report.add_table(
                tabulate_candidates(candidates), "Each candidate of tune. Scores are means over the folds."
            )
        all_curves = summary.get("curves", {})
        if single_values := {tag: points[0][1] for tag, points in all_curves.items() if len(points) == 1}:
            report.add_table([single_values], "Values of the first fold that were logged in one step only.")
        if curves := {tag: points for tag, points in all_curves.items() if len(points) > 1}:
            report.add_figure(
                None,
                _plot_curves(curves),
                f"Training curves of the first fold. Longer curves are averaged into {_MAX_CURVE_POINTS} bins.",
            )


def tabulate_candidates(candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Convert the `tune` entry of a summary to the rows of a table."""
    return [
        {key: str(value) for key, value in candidate["settings"].items()}
        | {
            candidate["metric"]: candidate["score"],
            "selected": f"{candidate['selected_folds']} of {len(candidate['fold_scores'])} folds",
        }
        for candidate in candidates
    ]


def _plot_curves(curves: Mapping[str, list[list[float]]]) -> Figure:
    column_count = min(len(curves), _MAX_PANEL_COLUMNS)
    row_count = ceil_div(len(curves), column_count)
    figure = Figure(figsize=(2.9 * column_count, 2.3 * row_count), layout="constrained")
    for index, (tag, points) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.plot(*zip(*points, strict=True), marker="." if len(points) <= _MAX_MARKED_POINTS else "")
        axes.set_title(escape_mathtext(tag), fontsize=10)
        axes.set_xlabel("step", fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.tick_params(labelsize=8)
        axes.grid(alpha=0.3)
    return figure
