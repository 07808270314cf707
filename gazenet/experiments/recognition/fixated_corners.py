"""The fraction of space-time Harris corners that subjects fixate (Table 4a)."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import torch

from gazenet.config.experiment import ExperimentConfig
from gazenet.data.item import Item
from gazenet.recognition.cuboid_extractor import get_harris_corners
from gazenet.recognition.cuboids import is_fixated
from gazenet.recognition.extractors import EXTRACTOR_CLASSES
from gazenet.report.page import Report
from gazenet.runtime.context import ExecutionContext


def measure_fixated_corners(
    items: Sequence[Item], row_configs: Iterable[ExperimentConfig], context: ExecutionContext
) -> dict[str, float] | None:
    """Return the fraction by class and for `all`, or None unless a row uses Harris corners and an item has gaze."""
    items_with_gaze = [item for item in items if item.gaze]
    config = next(filter(_uses_harris_operator, row_configs), None)
    if config is None or not items_with_gaze:
        return None
    masks_by_class = defaultdict(list)
    for item in items_with_gaze:
        corners = get_harris_corners(item, config.video, config.cuboids, context)
        mask = is_fixated(item, corners, config.video, config.truth.sigma_degrees)
        for label in (*item.labels, "all"):
            masks_by_class[label].append(mask)
    pooled_masks = {label: torch.cat(masks) for label, masks in masks_by_class.items()}
    return {label: float(mask.float().mean()) for label, mask in pooled_masks.items() if len(mask)}


def add_fixated_corners(
    report: Report, fractions: Mapping[str, float], published_percentages: Mapping[str, float]
) -> None:
    """Add a table of the measured `fractions` and the paper's values, by class."""
    report.add_heading("Fixated Harris corners")
    rows = [
        {
            "class": label,
            "per cent": f"{100 * fraction:.1f}",
            "paper": str(published_percentages.get(label, "–")),
        }
        for label, fraction in fractions.items()
    ]
    report.add_table(rows, "Corners that lie in the fovea of at least one subject.")


def _uses_harris_operator(config: ExperimentConfig) -> bool:
    return any(EXTRACTOR_CLASSES[name].uses_harris_operator(config) for name in config.features)
