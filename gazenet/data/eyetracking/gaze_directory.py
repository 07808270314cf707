"""Merging of imported gaze into the `fixations.csv` and `index.csv` of a directory, preserving their rows."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

import polars as pl

from gazenet.data.fixations import FIXATION_COLUMNS
from gazenet.data.index_table import find_index
from gazenet.data.item import Item, find_file
from gazenet.data.names import canonicalize_cell, normalize_path_name
from gazenet.data.tables import read_table
from gazenet.errors import InputError

_VIEWING_COLUMNS = ("path", "subject", "task")
_ANGLE_TOLERANCE = 0.02  # relative; the viewing distance varies between viewers


def merge_fixations(directory: Path, new_rows: pl.DataFrame, overwrite: bool) -> pl.DataFrame:
    """Return the directory's fixations followed by `new_rows`. A repeated import changes nothing."""
    path = get_table_path(directory, "fixations.csv")
    if not path.exists():
        return new_rows
    old_rows = _read_data_frame(path, FIXATION_COLUMNS, numeric_columns=FIXATION_COLUMNS[2:])
    merged = pl.concat([old_rows, new_rows], how="diagonal").with_columns(pl.col(pl.String).fill_null(""))
    keys = merged.select(
        pl.col("path").replace({cell: normalize_path_name(cell) for cell in merged["path"].unique()}),
        *(
            pl.col(name).replace({cell: canonicalize_cell(cell) for cell in merged[name].unique()})
            for name in ("subject", "task")
        ),
    ).select(pl.concat_str(_VIEWING_COLUMNS, separator="\n").str.to_lowercase())
    old_keys = keys.to_series()[: len(old_rows)]
    new_keys = keys.to_series()[len(old_rows) :]
    is_replaced = old_keys.is_in(new_keys.implode())
    is_repeated = new_keys.is_in(old_keys.implode())
    old_values, new_values = (
        rows.select(FIXATION_COLUMNS[2:])
        for rows in (old_rows.filter(is_replaced), new_rows.filter(is_repeated))
    )
    if old_values.sort(old_values.columns).equals(new_values.sort(new_values.columns)):
        return merged.filter(pl.repeat(True, len(old_rows), eager=True).append(~is_repeated))
    if not overwrite:
        clip, subject = new_rows.filter(is_repeated).select("path", "subject").row(0)
        raise InputError(
            f"{path}: already holds other gaze of {subject!r} on {clip}; give another --subject, --task or "
            "--out, or replace those rows with --overwrite true"
        )
    return merged.filter((~is_replaced).append(pl.repeat(True, len(new_rows), eager=True)))


def merge_index(
    directory: Path, items: Sequence[Item], angles_by_clip: Mapping[str, float], overwrite: bool
) -> pl.DataFrame:
    """Return the directory's index, or a new one of `items`, with `degrees_wide` from `angles_by_clip`."""
    path = get_table_path(directory, "index.csv")
    columns = ["path", "label", "split", "group"]
    item_rows = [(item.name, "|".join(item.labels), item.split or "", item.group or "") for item in items]
    index = pl.DataFrame(item_rows, columns, orient="row")
    if path.exists():
        old_rows = _read_data_frame(path, ["path"], numeric_columns=["degrees_wide"])
        added_rows = index.filter(
            pl.col("path").is_in(list(angles_by_clip.keys() - map(normalize_path_name, old_rows["path"])))
        )
        index = pl.concat(
            [old_rows, added_rows.select(name for name in columns if name in old_rows.columns)],
            how="diagonal",
        )
    angles = []
    for row in index.iter_rows(named=True):
        stored_angle = row.get("degrees_wide")
        imported_angle = angles_by_clip.get(normalize_path_name(row["path"]))
        is_conflict = (
            stored_angle and imported_angle and abs(imported_angle / stored_angle - 1) > _ANGLE_TOLERANCE
        )
        if is_conflict and not overwrite:
            raise InputError(
                f"{path}: {row['path']} has degrees_wide={stored_angle:g}, but this import gives {imported_angle:g}; "
                f"keep it with --degrees_wide {stored_angle:g}, or replace it with --overwrite true"
            )
        angles.append(imported_angle if is_conflict or stored_angle is None else stored_angle)
    return index.with_columns(degrees_wide=pl.Series(angles, dtype=pl.Float64))


def choose_backup_path(path: Path, replacement: Path) -> Path | None:
    """Return an unused path for a copy of `path`, or None if `replacement` only appends to it."""
    if not path.exists() or replacement.read_bytes().startswith(path.read_bytes()):
        return None
    candidates = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


def get_table_path(directory: Path, name: str) -> Path:
    """Return the existing table `name` under any spelling, or else the path at which to create it."""
    existing_path = find_index(directory) if name == "index.csv" else find_file(directory, name)
    return existing_path or directory / name


def _read_data_frame(path: Path, required: Sequence[str], numeric_columns: Sequence[str]) -> pl.DataFrame:
    table = read_table(path, required)
    return pl.DataFrame(
        {
            name: pl.Series(table.parse_numbers(name), nan_to_null=True)
            if name in numeric_columns
            else table.get_cells(name)
            for name in table.columns
            if name
        }
    )
