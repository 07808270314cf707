"""`gazenet extract`: export descriptors, histograms or kernel matrices as NumPy arrays."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gazenet.config.commands import ExtractConfig
from gazenet.data.input_files import assign_output_stems
from gazenet.data.item import Item
from gazenet.experiments.recognition.unscored import UnscoredJob, prepare_unscored_job
from gazenet.files import write_atomically
from gazenet.recognition.feature_extractor import get_positions
from gazenet.recognition.pipeline import EncodedItems, Pipeline


def export_features(config: ExtractConfig) -> None:
    """Write the arrays that `config.what` selects to `config.out`.

    Args:
        config: The resolved config.
    """
    if config.what == "descriptors":
        # The file names depend on the items; this placeholder validates their directory.
        _export_descriptors(prepare_unscored_job(config, "Export", ["descriptors/.npz"]))
        return
    file_name = f"{config.what}.npz"
    job = prepare_unscored_job(config, "Export", [file_name])
    encoded = job.pipeline.encode_items(job.get_or_fit_vocabularies(), job.items)
    matrices = _compute_kernel_matrices(job, encoded) if config.what == "kernels" else encoded.vectors
    arrays = {
        "paths": np.array([item.name for item in job.items]),
        "labels": np.array(["|".join(item.labels) for item in job.items]),
        "splits": np.array([item.split or "" for item in job.items]),
    }
    arrays |= {channel: matrix.cpu().numpy() for channel, matrix in matrices.items()}
    _save_arrays(job.output.stage_file(file_name), arrays)
    rows = [
        {"name": channel, "rows": len(matrix), "columns": matrix.shape[1]}
        for channel, matrix in matrices.items()
    ]
    job.output.commit_results(rows, file=file_name)


def _export_descriptors(job: UnscoredJob) -> None:
    """Write one file per item. Each rank writes its items to the staging directory of rank 0."""
    context, output = job.pipeline.context, job.output
    staging_path = context.process_group.run_on_rank_zero(lambda: output.staging_path)
    file_names = {item: f"{stem}.npz" for item, stem in assign_output_stems(job.items).items()}
    output.directory.check_names(f"descriptors/{name}" for name in file_names.values())

    def export_item(item: Item) -> None:
        _save_arrays(
            staging_path / "descriptors" / file_names[item], _collect_descriptors(item, job.pipeline)
        )

    context.map_distributed(export_item, job.items, "Exporting")
    output.commit_results(
        [{"name": "descriptors", "files": len(job.items)}],
        files={item.name: file_names[item] for item in job.items},
    )


def _collect_descriptors(item: Item, pipeline: Pipeline) -> dict[str, np.ndarray]:
    """Return the positions of each feature and the descriptors of each channel."""
    arrays = {}
    for name, extractor in pipeline.extractors.items():
        batches = list(extractor(item))
        arrays[f"{name} positions"] = torch.cat([get_positions(batch) for batch in batches]).cpu().numpy()
        for channel in batches[0]:
            arrays[channel] = torch.cat([batch[channel].descriptors for batch in batches]).cpu().numpy()
    return arrays


def _compute_kernel_matrices(job: UnscoredJob, encoded: EncodedItems) -> dict[str, Tensor]:
    """Return each channel's (N, N) kernel matrix. Kernel widths are fitted on training items only."""
    if job.recognizer:
        kernels = job.recognizer.classifier.kernels_
    else:
        training_items = set(job.training_items)
        training_rows = [row for row, item in enumerate(job.items) if item in training_items]
        kernels = job.pipeline.create_kernels(encoded[training_rows])
        for kernel in kernels:
            kernel.fit_width()
    return {
        channel: kernel.compute_unscaled(vectors)
        for (channel, vectors), kernel in zip(encoded.vectors.items(), kernels, strict=True)
    }


def _save_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)
