"""The columns of `fixations.csv`: each has a role, is reported as unused, or is rejected."""

import difflib
import logging
import re
from pathlib import Path

import numpy as np
import polars as pl

from gazenet.data.fixations import FIXATION_COLUMNS
from gazenet.data.names import canonicalize_name
from gazenet.data.tables import Table, read_table
from gazenet.errors import InputError, raise_problems

log = logging.getLogger("gazenet")
SIZE_COLUMNS = ("frame_width", "frame_height")  # the size of the whole frame, in the unit of x and y
_VIEWING_COLUMN = re.compile(
    r"(trial|session|block|run|repeat|repetition|recording|viewing|condition|eye)(_?(id|index|no|number))?"
)
_ROW_FILTER_COLUMN = re.compile(r"(is_)?(event(_?type)?|type|valid(ity)?|blink|excluded?|outlier)")
_UNIT_COLUMN = re.compile(r"(.+_)?units?")
_EXPECTED_UNITS = {"", "px", "pix", "pixel", "pixels", "ms", "millisecond", "milliseconds"}


def read_fixation_rows(path: Path, has_splits: bool) -> pl.DataFrame:
    """Read the required and optional columns. `has_splits` is whether the dataset has its own split."""
    table = read_table(path, FIXATION_COLUMNS)
    for name in ("path", "subject"):
        if len(blank_rows := (table.get_cells(name) == "").arg_true()):
            raise InputError(f"{table.format_location(blank_rows[0])}: no {name}")
    rows = pl.DataFrame(
        {name: table.get_cells(name) for name in ("path", "subject", "task")}
        | {name: table.parse_numbers(name) for name in (*FIXATION_COLUMNS[2:], *SIZE_COLUMNS)}
    )
    sizes = rows.select(SIZE_COLUMNS).to_numpy()
    if len(invalid_rows := np.flatnonzero(~((sizes > 0).all(axis=1) | np.isnan(sizes).all(axis=1)))):
        raise InputError(
            f"{table.format_location(invalid_rows[0])}: frame_width and frame_height must both be positive; "
            f"got {sizes[invalid_rows[0]].tolist()}"
        )
    unused_columns = [
        name for name in table.columns if name not in rows.columns and (table.get_cells(name) != "").any()
    ]
    raise_problems(
        [
            f"{path}: the column {name!r} {problem}, or rename it to note_{name} to have it ignored"
            for name in unused_columns
            if not name.startswith("note") and (problem := _find_column_problem(table, name, has_splits))
        ]
    )
    if unused_columns:
        log.warning("%s: unused columns: %s", path, ", ".join(map(repr, unused_columns)))
    return rows


def _find_column_problem(table: Table, name: str, has_splits: bool) -> str | None:
    """Return why ignoring the column `name` would change the results, if it would."""
    cells = table.get_cells(name)
    values = sorted(set(map(canonicalize_name, cells.unique())))
    if "task" not in table.columns and difflib.get_close_matches(name, ["task"], 1, 0.7):
        return "should be 'task'. Correct it"
    if _UNIT_COLUMN.fullmatch(name) and (
        units := [value for value in values if value not in _EXPECTED_UNITS]
    ):
        return f"declares the unit {units[0]!r}. Convert the table to milliseconds and pixels of the video"
    if _ROW_FILTER_COLUMN.fullmatch(name) and len(values) > 1:
        return f"marks rows as {values[0]!r} or {values[1]!r}. Keep only the rows that are valid fixations"
    if name == "split" and len(values) > 1 and not has_splits:
        return "gives a split that the dataset lacks. Put it in index.csv"
    if _VIEWING_COLUMN.fullmatch(name):
        viewings = pl.DataFrame({key: table.get_cells(key) for key in ("path", "subject", "task")})
        if viewings.with_columns(value=cells).n_unique() > viewings.n_unique():
            return (
                "separates several recordings of one subject on one clip, which would be merged. "
                "Keep one, give each its own subject or task"
            )
    return None
