"""Published datasets, read as they are downloaded. Each reader returns None for any other directory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from gazenet.data.dhf1k import read_dhf1k
from gazenet.data.inventory import Inventory
from gazenet.data.item import Item, create_file_finder, find_file, locate_path
from gazenet.data.media.images import is_hidden, list_image_files, list_subdirectories
from gazenet.data.names import canonicalize_name
from gazenet.data.tables import read_text
from gazenet.errors import InputError

_UCF_SPORTS_FRAME_RATE = 10.0
# Thirteen directories hold ten classes.
_UCF_SPORTS_CLASSES = {
    "diving-side": "dive",
    "golf-swing-back": "golf swing",
    "golf-swing-front": "golf swing",
    "golf-swing-side": "golf swing",
    "kicking-front": "kick",
    "kicking-side": "kick",
    "lifting": "lift",
    "riding-horse": "ride horse",
    "run-side": "run",
    "skateboarding-front": "skateboard",
    "swing-bench": "swing bench",
    "swing-sideangle": "swing side",
    "walk-front": "walk",
}
_HMDB51_SPLITS = {"0": None, "1": "train", "2": "test"}


@dataclass(frozen=True)
class Layout:
    """The items of a published dataset, and the lists that belong to it."""

    description: str
    items: list[Item]
    tables: list[Path] = field(default_factory=list)


def read_layout(inventory: Inventory, official_split: int) -> Layout | None:
    """Read the published layout that the directory is in, if any."""
    layout = _read_ucf101(inventory, official_split) or _read_hmdb51(inventory, official_split)
    if not layout and official_split != 1:
        raise InputError(
            f"{inventory.root}: protocol.official_split is {official_split}, but the dataset has no "
            "UCF101 or HMDB51 split lists"
        )
    layout = layout or _read_hollywood2(inventory) or _read_ucf_sports(inventory)
    if not layout and (items := read_dhf1k(inventory.root)):
        return Layout("the DHF1K layout", items)
    return layout


def _iter_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = read_text(path, errors="replace").splitlines()
    return ((line_number, line.split()) for line_number, line in enumerate(lines, 1) if line.strip())


def _match_tables(tables: list[Path], pattern: str) -> dict[Path, re.Match[str]]:
    matches = {path: re.fullmatch(pattern, path.name, re.IGNORECASE) for path in tables}
    return {path: match for path, match in matches.items() if match}


def _read_hollywood2(inventory: Inventory) -> Layout | None:
    """`ClipSets/<Class>_{train,test}.txt` mark each clip 1 or -1. The noisy `autotrain` lists are not used."""
    clip_directory, list_directory = (find_file(inventory.root, name) for name in ("AVIClips", "ClipSets"))
    if not (clip_directory and list_directory):
        return None
    tables = [path for path in inventory.tables if path.parent == list_directory]
    items: dict[Path, Item] = {}
    find_entry = create_file_finder()
    for table, match in _match_tables(tables, r"(.+)_(train|test)\.txt").items():
        label, split = match[1], match[2].lower()
        if label.lower() == "actions":  # `actions_*` only names the clips
            continue
        for line_number, cells in _iter_lines(table):
            if len(cells) != 2 or cells[1] not in ("1", "+1", "-1") or re.search(r"[/\\]", cells[0]):
                raise InputError(
                    f"{table}, line {line_number}: expected a clip's name, then 1 or -1; got {cells}"
                )
            path = find_entry(clip_directory, f"{cells[0]}.avi") or clip_directory / f"{cells[0]}.avi"
            item = items.setdefault(path, Item(path, inventory.get_name(path), (), split))
            if item.split != split:
                raise InputError(f"{table}, line {line_number}: {cells[0]} is also in a {item.split} list")
            if cells[1] != "-1" and label not in item.labels:
                items[path] = replace(item, labels=(*item.labels, label))
    if not items:
        return None
    return Layout("Hollywood-2's lists", sorted(items.values(), key=lambda item: item.path.stem), tables)


def _read_ucf_sports(inventory: Inventory) -> Layout | None:
    """A clip's directory has a video, or frames, or both; the frames may be under `jpeg/`."""
    class_root = find_file(inventory.root, "ucf action") or inventory.root
    directories = [
        path for path in list_subdirectories(class_root) if path not in inventory.output_directories
    ]
    class_directories = [path for path in directories if path.name.lower() in _UCF_SPORTS_CLASSES]
    if class_root == inventory.root and class_directories != directories:  # other datasets have `lifting` too
        return None
    items = []
    for directory in class_directories:
        labels = (_UCF_SPORTS_CLASSES[directory.name.lower()],)
        for clip in (path for path in list_subdirectories(directory) if path.name.isdigit()):
            name = inventory.get_name(clip)
            videos = sorted(
                path for path in clip.iterdir() if path.suffix.lower() == ".avi" and not is_hidden(path)
            )
            if videos:
                items.append(Item(videos[0], name, labels))
            else:
                frame_directory = clip if list_image_files(clip) else find_file(clip, "jpeg") or clip
                items.append(Item(frame_directory, name, labels, frame_rate=_UCF_SPORTS_FRAME_RATE))
    annotations = [path for path in inventory.tables if path.parent.name.lower() in ("gt", "gt2")]
    return Layout("the UCF Sports layout", items, annotations) if items else None


def _map_listed_clips(inventory: Inventory) -> dict[tuple[str, str], Path]:
    """Map (class, stem) to clips. Users re-encode clips or extract frames, but keep the official lists."""
    clips: dict[tuple[str, str], Path] = {}
    for path in sorted(inventory.candidates, key=lambda path: path.suffix.lower() != ".avi"):
        clips.setdefault(_get_clip_key(path.parent.name, path.name if path.is_dir() else path.stem), path)
    return clips


def _get_clip_key(label: str, name: str) -> tuple[str, str]:
    return canonicalize_name(label), canonicalize_name(name).removesuffix(".avi")


def _read_ucf101(inventory: Inventory, official_split: int) -> Layout | None:
    """`{train,test}list0N.txt` name each clip as `Class/clip.avi`, in unreliable letter case."""
    tables = list(_match_tables(inventory.tables, r"(train|test)list\d\d\.txt"))
    if not tables:
        return None
    clips = _map_listed_clips(inventory)
    find_entry = create_file_finder()
    clip_directory = find_entry(inventory.root, "UCF-101") or inventory.root
    items: dict[Path, Item] = {}
    for split in ("train", "test"):
        table_name = f"{split}list{official_split:02}.txt"
        if not (table := find_entry(tables[0].parent, table_name)):
            raise InputError(f"{tables[0].parent}: has no {table_name}")
        for line_number, (name, *_) in _iter_lines(table):
            if not (match := re.fullmatch(r"(\w[^/\\]*)[/\\]([^/\\]+)", name)):
                raise InputError(f"{table}, line {line_number}: expected Class/clip.avi; got {name!r}")
            path = clips.get(_get_clip_key(match[1], match[2])) or locate_path(
                clip_directory, f"{match[1]}/{match[2]}", find_entry
            )
            group = re.sub(r"_c\d+$", "", path.stem)  # clips cut from one source video
            item = Item(path, inventory.get_name(path), (path.parent.name,), split, group)
            if items.get(path, item) != item:
                raise InputError(f"{table}, line {line_number}: {name} is also a training clip")
            items.setdefault(path, item)
    return Layout(f"UCF101's split {official_split}", list(items.values()), tables)


def _read_hmdb51(inventory: Inventory, official_split: int) -> Layout | None:
    """`<class>_test_splitN.txt` mark each clip 1 (training), 2 (test) or 0 (neither)."""
    matches = _match_tables(inventory.tables, r"(.+)_test_split(\d+)\.txt")
    if not matches:
        return None
    labels = {table: match[1] for table, match in matches.items() if int(match[2]) == official_split}
    if not labels:
        raise InputError(f"{next(iter(matches)).parent}: has no <class>_test_split{official_split}.txt")
    clips = _map_listed_clips(inventory)
    items: dict[Path, Item] = {}
    for table, label in labels.items():
        for line_number, (*words, code) in _iter_lines(table):
            name = " ".join(words)
            if not name or code not in _HMDB51_SPLITS or re.search(r"[/\\]", name):
                raise InputError(
                    f"{table}, line {line_number}: expected a clip's file name, then 0, 1 or 2; "
                    f"got {name!r} and {code!r}"
                )
            path = clips.get(_get_clip_key(label, name)) or inventory.root / label / name
            item = Item(path, inventory.get_name(path), (label,), _HMDB51_SPLITS[code])
            if items.get(path, item) != item:
                raise InputError(f"{table}, line {line_number}: {name} is listed twice")
            items.setdefault(path, item)
    return Layout(
        f"HMDB51's split {official_split}", [item for item in items.values() if item.split], list(matches)
    )
