"""Detection of a table that appears to give labels, splits or groups, but that discovery did not read."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from gazenet.data.index_table import get_column_role
from gazenet.data.item import Item
from gazenet.data.names import canonicalize_name
from gazenet.data.path_roles import parse_split_name
from gazenet.data.tables import normalize_column_name, read_text
from gazenet.errors import InputError, raise_problems

_MAX_BYTES = 16 * 2**20  # larger files are gaze recordings
_BINARY_SUFFIXES = {".numbers", ".ods", ".parquet", ".xls", ".xlsx"}
_INDEX_NAME = re.compile(r"index|labels?|classes|splits?|groups?|folds?|metadata|annotations?")
_DOCUMENT_NAME = re.compile(r"readme|notes?|licen[cs]e|credits")
_GAZE_AND_RESULT_COLUMNS = {"start_ms", "answer", "task", "rank"}


def check_stray_tables(tables: Sequence[Path], items: Sequence[Item], index: Path | None) -> None:
    """Raise if one of the unread `tables` describes `items`, unless `index` already has what it shows."""
    missing_roles = {role for role in ("split", "group") if not any(getattr(item, role) for item in items)}
    items_by_name = {
        canonicalize_name(name): item
        for item in items
        for name in (item.name, PurePosixPath(item.name).name, PurePosixPath(item.name).stem)
        if not name.isdigit()  # a bare number in a table rarely names a file
    }
    problems = []
    for path in tables:
        if _DOCUMENT_NAME.match(path.stem.lower()):
            continue
        if path.suffix.lower() in _BINARY_SUFFIXES:
            is_rejected = not index and bool(_INDEX_NAME.fullmatch(path.name.lower().partition(".")[0]))
        elif (roles := _find_table_roles(path, items_by_name)) is None:
            is_rejected = False
        else:
            is_rejected = not index or bool(roles & missing_roles)
        if is_rejected:
            problems.append(f"{path}: appears to give the items' labels, splits or groups, but is not read")
    raise_problems(
        problems,
        advice=f"Put its content in {index.name if index else 'index.csv'} (columns path, label, split, group) "
        "at the top of the dataset. To have a table ignored, start its name with notes_.",
    )


def _find_table_roles(path: Path, items_by_name: dict[str, Item]) -> set[str | None] | None:
    """Return the roles that a list of items shows, or None if the file is not such a list."""
    try:
        text = read_text(path, errors="replace") if path.stat().st_size <= _MAX_BYTES else ""
    except (InputError, OSError):
        return None
    rows = [re.findall(r"[^,;:\t\"'\[\]{}]+", line) for line in text.splitlines() if line.strip()]
    mentions: Counter[str] = Counter()
    for cells in rows:
        mentions.update({name for cell in cells if (name := _find_item_name(cell, items_by_name))})
    is_structured = path.suffix.lower() in (".json", ".yaml", ".yml")
    # A recording names each clip on many lines, or names clips on a few of its lines.
    if not mentions or mentions.total() > 3 * len(mentions):
        return None
    if len(rows) > mentions.total() * (20 if is_structured else 2) + 2:
        return None
    header = {normalize_column_name(cell) for cells in rows[:3] for cell in cells}
    if header & _GAZE_AND_RESULT_COLUMNS or any(column.startswith("score_") for column in header):
        return None
    roles = set(map(get_column_role, header))
    words = {word for cells in rows for cell in cells for word in cell.split()}
    if any(map(parse_split_name, words)) or re.search(r"train|val|test|split", path.stem.lower()):
        roles.add("split")
    return roles


def _find_item_name(cell: str, items_by_name: dict[str, Item]) -> str | None:
    """Return the name of the item that `cell` starts with, as in `walk/a.avi`, `a` or `walk/a.avi 3`."""
    key = canonicalize_name(cell).replace("\\", "/")
    for text in (key, key.partition(" ")[0]):
        file_name = text.rpartition("/")[2]
        for name in (text, file_name, file_name.rpartition(".")[0]):
            if name in items_by_name:
                return items_by_name[name].name
    return None
