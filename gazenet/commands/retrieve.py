"""`gazenet retrieve`: rank items by their pyramid match kernel with a query (Lazebnik et al., Figure 4)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gazenet.config.commands import RetrieveConfig
from gazenet.data.input_files import find_items
from gazenet.data.inventory import Media
from gazenet.data.item import Item
from gazenet.data.tables import write_table
from gazenet.experiments.recognition.previews import create_thumbnail
from gazenet.experiments.recognition.unscored import UnscoredJob, prepare_unscored_job
from gazenet.files import write_atomically
from gazenet.report.overlay import create_contact_sheet

_MAX_QUERIES_SHOWN = 24
_MAX_MATCHES_SHOWN = 12


class _Match(NamedTuple):
    item: Item
    similarity: float


class _TableRow(NamedTuple):
    """A row of retrieval.csv; the field names are its columns."""

    query: str
    rank: int
    path: str
    label: str
    similarity: float


def retrieve_similar_items(config: RetrieveConfig) -> None:
    """Write the `config.top` items of the data set that are most similar to each of `config.files`.

    Args:
        config: The resolved config.
    """
    job = prepare_unscored_job(config, "Retrieval", ["retrieval.csv", "retrieval.png"])
    media, output = job.pipeline.config.media, job.output
    queries = [
        query.apply_default_rate(config.fps) for query in find_items(config.files, media, config.skip_broken)
    ]
    matches_by_query = [
        _select_matches(query, job.items, similarities, config.top)
        for query, similarities in zip(queries, _compute_similarities(job, queries), strict=True)
    ]
    rows = [
        _TableRow(query.name, rank, item.name, "|".join(item.labels), round(similarity, 5))
        for query, matches in zip(queries, matches_by_query, strict=True)
        for rank, (item, similarity) in enumerate(matches, 1)
    ]
    write_table(output.stage_file("retrieval.csv"), _TableRow._fields, rows)
    sheet = _draw_matches(queries, matches_by_query, media)
    with write_atomically(output.stage_file("retrieval.png")) as temporary_path:
        Image.fromarray(sheet).save(temporary_path)
    output.report.add_image(
        "retrieval", sheet, "Each query, then its most similar items. The query's own file is excluded."
    )
    output.report.add_table([row._asdict() for row in rows[: _MAX_QUERIES_SHOWN * _MAX_MATCHES_SHOWN]])
    output.commit_results(
        [
            {"name": row.query, "nearest": row.path, "label": row.label, "similarity": row.similarity}
            for row in rows
            if row.rank == 1
        ]
    )


def _compute_similarities(job: UnscoredJob, queries: Sequence[Item]) -> Tensor:
    """Return the (queries, items) mean of the channels' kernels, on the CPU."""
    vocabularies = job.get_or_fit_vocabularies()
    encoded_items, encoded_queries = job.pipeline.encode_item_sets(
        [(vocabularies, job.items), (vocabularies, queries)]
    )
    kernels = job.pipeline.create_kernels(encoded_items)
    similarities = []
    for kernel, query_vectors in zip(kernels, encoded_queries.vectors.values(), strict=True):
        kernel.fit_width()
        similarities.append(kernel.compute_unscaled(query_vectors, kernel.train_features))
    return torch.stack(similarities).mean(0).cpu()


def _select_matches(
    query: Item, items: Sequence[Item], similarities: Tensor, match_count: int
) -> list[_Match]:
    """Return the `match_count` most similar `items`, excluding byte-identical copies of `query`."""
    order = similarities.argsort(descending=True, stable=True).tolist()
    indices = [index for index in order if items[index].fingerprint != query.fingerprint]
    return [_Match(items[index], float(similarities[index])) for index in indices[:match_count]]


def _draw_matches(
    queries: Sequence[Item], matches_by_query: Sequence[list[_Match]], media: Media
) -> np.ndarray:
    """Draw a contact sheet with one row per query: the query, then its matches."""
    thumbnails = []
    for query, matches in zip(queries[:_MAX_QUERIES_SHOWN], matches_by_query, strict=False):
        items = [query, *(match.item for match in matches[:_MAX_MATCHES_SHOWN])]
        thumbnails.append([create_thumbnail(item, media) for item in items])
    return create_contact_sheet(thumbnails, ["query", *map(str, range(1, len(thumbnails[0])))])
