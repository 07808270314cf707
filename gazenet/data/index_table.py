"""A dataset's index: the table that lists its items. Every column gets a role or is rejected."""

import difflib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gazenet.data.inventory import TEXT_TABLE_SUFFIXES, Inventory
from gazenet.data.item import DEFAULT_DEGREES_WIDE, Item, create_file_finder, locate_path
from gazenet.data.names import canonicalize_name, normalize_path_name
from gazenet.data.path_roles import parse_split_name
from gazenet.data.tables import Table, read_table
from gazenet.errors import InputError, raise_problems

# Usual names of each role's column. A suffix such as `_id` may follow.
_COLUMN_NAMES = {
    "path": ["path"],
    "label": ["label", "class", "category", "action", "activity"],
    "split": ["split", "subset", "set", "partition"],
    "group": ["group", "person", "subject", "participant", "actor", "patient", "source", "session", "fold"],
    "degrees_wide": ["degrees_wide"],
    "fps": ["fps", "frame_rate", "framerate"],
}
_NOTE_COLUMN = re.compile(
    r"(notes?|comments?|remarks?|description|caption|url|licen[cs]e|duration|length|seconds"
    r"|(num_|n_)?frames|frame_count|width|height|resolution|size|codec)(_.*)?"
)
_PLACEHOLDERS = {"", "-", "?", '"', "〃", "n/a", "#n/a", "nan", "null"}


@dataclass(frozen=True)
class Index:
    """The items that an index lists. `columns` maps each role that it fills to the column that does."""

    path: Path
    items: list[Item]
    columns: dict[str, str]
    unused_columns: list[str]


def find_index(directory: Path) -> Path | None:
    """Return the index of `directory`, under any extension of a text table, or raise if there are several."""
    paths = [
        path
        for path in sorted(directory.iterdir() if directory.is_dir() else [])
        if canonicalize_name(path.name.partition(".")[0]) == "index"
        and set(map(str.lower, path.suffixes or ["."])) <= TEXT_TABLE_SUFFIXES
    ]
    if len(paths) > 1:
        raise InputError(f"{directory}: has two indexes, {paths[0].name} and {paths[1].name}; keep one")
    return paths[0] if paths else None


def get_column_role(column: str) -> str | None:
    """Return the role of an index column with this snake-case name, if the name is a usual one."""
    base_name = re.sub(r"_?(id|name|no|number)$", "", column)
    return next((role for role, names in _COLUMN_NAMES.items() if base_name in names), None)


def find_angle_problem(degrees_wide: float) -> str | None:
    """Return why a cell is not a valid visual angle, or None. NaN is an empty cell, which is valid."""
    if degrees_wide <= 0 or degrees_wide > 360:
        return f"degrees_wide must be in (0, 360]; got {degrees_wide:g}"
    return None


def find_rate_problem(name: str, fps: float) -> str | None:
    """Return why the value `fps` of the option or column `name` is not a valid frame rate, or None."""
    return None if 0 < fps < math.inf else f"{name} must be positive and finite; got {fps:g}"


def read_index(path: Path, inventory: Inventory) -> Index:
    """Read the index at `path`, and raise all of its problems at once."""
    table = read_table(path, ["path"])
    columns, unused_columns = _assign_column_roles(table)
    paths, labels, splits, groups = (
        table.get_strings(columns.get(role, role)) for role in ("path", "label", "split", "group")
    )
    angles, rates = (_read_finite_numbers(table, columns.get(role, role)) for role in ("degrees_wide", "fps"))
    items: dict[Path, Item] = {}
    problems = []
    find_entry = create_file_finder()
    candidates = {
        canonicalize_name(inventory.get_name(candidate)): candidate for candidate in inventory.candidates
    }
    for row, name in enumerate(map(normalize_path_name, paths)):
        item_path = locate_path(path.parent, paths[row].replace("\\", "/"), find_entry)
        if not os.path.lexists(item_path):  # sibling directories may differ only in spelling
            item_path = candidates.get(canonicalize_name(name), item_path)
        split = parse_split_name(splits[row])
        frame_rate = None if np.isnan(rates[row]) else float(rates[row])
        if not paths[row]:
            problem = "no path"
        elif item_path in items:
            problem = f"{name} is listed twice (join several labels with |)"
        elif splits[row] and not split:
            problem = f"{columns['split']} is {splits[row]!r}, not train, val or test"
        elif "split" in columns and not split:
            problem = f"no {columns['split']}, although other rows have one"
        elif "group" in columns and canonicalize_name(groups[row]) in _PLACEHOLDERS:
            problem = f"no {columns['group']}, although other rows have one; fill it in on every row"
        elif angle_problem := find_angle_problem(angles[row]):
            problem = angle_problem
        elif frame_rate is not None and (rate_problem := find_rate_problem(columns["fps"], frame_rate)):
            problem = rate_problem
        else:
            items[item_path] = Item(
                item_path,
                name,
                tuple(label.strip() for label in labels[row].split("|") if canonicalize_name(label)),
                split,
                groups[row] if "group" in columns else None,
                DEFAULT_DEGREES_WIDE if np.isnan(angles[row]) else float(angles[row]),
                frame_rate=frame_rate,
            )
            continue
        problems.append(f"{table.format_location(row)}: {problem}")
    raise_problems(problems)
    return Index(path, list(items.values()), columns, unused_columns)


def _read_finite_numbers(table: Table, column: str) -> np.ndarray:
    """Return the column with NaN for missing values. `Table.parse_numbers` would count infinity as missing."""
    for row, cell in enumerate(table.get_strings(column)):
        if "inf" in cell.lower():
            raise InputError(f"{table.format_location(row)}: {column} must be finite; got {cell!r}")
    return table.parse_numbers(column)


def _assign_column_roles(table: Table) -> tuple[dict[str, str], list[str]]:
    """Return the column of each role, and the columns that carry no information about any role."""
    keys = {column: list(map(canonicalize_name, table.get_strings(column))) for column in table.columns}
    non_empty_columns = [column for column in keys if column == "path" or set(keys[column]) - _PLACEHOLDERS]
    columns: dict[str, str] = {}
    unused_columns = []
    problems = []
    for column in sorted(
        non_empty_columns, key=lambda column: (column not in _COLUMN_NAMES, column.endswith("id"))
    ):
        role = get_column_role(column)
        if role and role not in columns:
            columns[role] = column
        elif problem := _find_column_problem(column, columns.get(role or ""), keys):
            problems.append(f"{table.path}: the column {column!r} {problem}")
        else:
            unused_columns.append(column)
    raise_problems(problems)
    if "label" in keys:  # an empty `label` column means unlabeled items; other empty columns mean nothing
        columns.setdefault("label", "label")
    return columns, unused_columns


def _find_column_problem(column: str, primary: str | None, keys: Mapping[str, list[str]]) -> str | None:
    """Return why `column` cannot be ignored. `primary` is the column that already has its role, if any."""
    values, advice = keys[column], f"rename it to note_{column} to have it ignored"
    if primary:
        if len(set(zip(values, keys[primary], strict=True))) == len(set(values)):
            return None  # each of its values lies within one value of `primary`
        return f"disagrees with the column {primary!r}, which has the same role; {advice}"
    if _NOTE_COLUMN.fullmatch(column):
        return None
    absent_roles = [role for role in _COLUMN_NAMES if role not in keys]
    if matches := difflib.get_close_matches(column, absent_roles, n=1, cutoff=0.7):
        return f"should be {matches[0]!r}; otherwise {advice}"
    # Values that are all equal or all distinct put no items in a class, split or group.
    if len(set(values)) in (1, len(values)) and not any(map(parse_split_name, values)):
        return None
    return f"has no role; rename it to label, split or group if it is one, or {advice}"
