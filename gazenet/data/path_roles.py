"""The labels, splits and groups inferred from the paths of a dataset's items."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath

from gazenet.data.item import Item
from gazenet.data.names import abbreviate_names, canonicalize_name
from gazenet.errors import InputError

_SPLIT_NAME = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?|dev|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|hold[ _-]?out))(?:[ _-]?(?:set|split|data|videos|clips|frames|images|\d{4}))?"
)
# Names of clips that were cut from a longer video; `source` identifies that video.
_SOURCE_PATTERNS = [
    re.compile(r"(?P<source>v_.+_g\d+)_c\d+(?!\d)", re.IGNORECASE),  # UCF101
    re.compile(r"(?P<source>v_[a-z_]+_\d\d)_\d\d(?:\.|$)", re.IGNORECASE),  # UCF11
    re.compile(  # HMDB51
        r"(?P<source>.+)_[fhlu]_[cn]m_np\d+_(?:ba|fr|le|ri)_(?:bad|goo|med)_\d+", re.IGNORECASE
    ),
]


def parse_split_name(name: str) -> str | None:
    """Return `train`, `val` or `test` if `name` is a usual name of that split."""
    match = _SPLIT_NAME.fullmatch(canonicalize_name(name))
    return match and match.lastgroup


def parse_source_name(item: Item) -> str | None:
    """Return the source video of a clip that is named as in UCF101, UCF11 or HMDB51."""
    file_name = PurePosixPath(item.name).name
    matches = (pattern.match(file_name) for pattern in _SOURCE_PATTERNS)
    return next((match["source"] for match in matches if match), None)


def get_group_keys(item: Item) -> list[str]:
    """Return the keys that tie an item to others in its split.

    Args:
        item: Any item.

    Returns:
        The canonical names of the item's group and of its source video, omitting those that it lacks.
    """
    return [canonicalize_name(name) for name in (item.group, parse_source_name(item)) if name]


def assign_directory_roles(
    root: Path, items: Sequence[Item], has_labels: bool = False, has_splits: bool = False
) -> list[Item]:
    """Set the labels and splits that `items` lack from their directories, or raise if those are ambiguous."""
    directories = [item.name.split("/")[:-1] for item in items]
    depths = [
        next((depth for depth, name in enumerate(names) if parse_split_name(name)), None)
        for names in directories
    ]
    splits = [
        None if depth is None else parse_split_name(names[depth])
        for names, depth in zip(directories, depths, strict=True)
    ]
    split_count = len(set(splits) - {None})
    if split_count == 1 and (has_labels or not _is_split_directory(directories, depths)):
        depths, splits = [None] * len(items), [None] * len(items)
    if any(splits) and not has_splits:
        _check_all_in_splits(root, items, splits)
    if not has_splits:
        items = [replace(item, split=split) for item, split in zip(items, splits, strict=True)]
    if has_labels:
        return list(items)
    labels = _get_class_directories(root, directories, depths)
    return [replace(item, labels=label) for item, label in zip(items, labels, strict=True)]


def _is_split_directory(directories: list[list[str]], depths: list[int | None]) -> bool:
    """Whether the only split name among the directories is a split: `train/` beside `bus/` is a class."""
    if all(depth == 0 for depth in depths):
        return True
    return any(depth == 0 and len(names) > 1 for names, depth in zip(directories, depths, strict=True))


def _check_all_in_splits(root: Path, items: Sequence[Item], splits: list[str | None]) -> None:
    unassigned = dict.fromkeys(
        item.name.rpartition("/")[0] or item.name
        for item, split in zip(items, splits, strict=True)
        if not split
    )
    if unassigned:
        raise InputError(
            f"{root}: has split directories ({', '.join(sorted(filter(None, set(splits))))}), but no split for "
            f"{abbreviate_names(unassigned)}. Move these into a split or out of the dataset, or list the "
            "items in index.csv."
        )


def _get_class_directories(
    root: Path, directories: list[list[str]], depths: list[int | None]
) -> list[tuple[str, ...]]:
    """Return each item's class, in layouts such as `class/`, `split/class/`, `videos/split/class/`, `class/split/`."""
    prefixes = {
        tuple(names[:depth]) for names, depth in zip(directories, depths, strict=True) if depth is not None
    }
    shared_depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*prefixes, strict=False))))
    labels = []
    for names, depth in zip(directories, depths, strict=True):
        outer_names = names if depth is None else names[shared_depth:depth]
        inner_names = [] if depth is None else names[depth + 1 :]
        if outer_names and inner_names:
            raise InputError(
                f"{root / '/'.join(names)}: the class could be {outer_names[0]!r} or {inner_names[0]!r}. "
                "Pass a subdirectory as --data, or add a label column to index.csv."
            )
        labels.append(tuple((outer_names or inner_names)[:1]))
    return labels


def assign_path_groups(items: Sequence[Item]) -> tuple[list[Item], str]:
    """Set groups from file names or from the directories inside each class, and return which was used."""
    if any(parse_source_name(item) for item in items):
        return [replace(item, group=_get_source_group(item)) for item in items], "file names"
    if _has_group_directories(items):
        return [replace(item, group=item.name.split("/")[1]) for item in items], "subdirectories"
    return list(items), ""


def _get_source_group(item: Item) -> str:
    source = parse_source_name(item)
    if source is None:
        return item.name
    # HMDB51 cuts several classes from one film. Its official splits separate films within a class only.
    return source if item.split or not item.labels else source.removesuffix(f"_{item.labels[0]}")


def _has_group_directories(items: Sequence[Item]) -> bool:
    """Whether the layout is `class/group/item`, with two groups or more in every class."""
    groups_by_class = defaultdict(set)
    for item in items:
        parts = item.name.split("/")
        if (
            item.split
            or len(parts) < 3
            or list(map(canonicalize_name, item.labels)) != [canonicalize_name(parts[0])]
        ):
            return False
        groups_by_class[parts[0]].add(parts[1])
    counts = [len(groups) for groups in groups_by_class.values()]
    return min(counts) > 1 and sum(counts) < len(items)
