"""Canonical forms of the names that users type: paths, labels, groups and subjects."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))


def canonicalize_name(name: str) -> str:
    """Compute the key under which user-typed names are compared.

    Args:
        name: A path, label, group or subject.

    Returns:
        A key shared by all spellings that differ only in letter case, whitespace, invisible characters or
        Unicode normalization form.
    """
    return " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE_CHARACTERS).casefold().split())


def canonicalize_cell(cell: str) -> str:
    """Return the key of a subject or task in a table. It also ignores trailing periods, as in `P1.`."""
    return canonicalize_name(cell).rstrip(".") or cell


def canonicalize_subject(subject: str) -> str:
    """Return a key that also ignores leading zeros, because spreadsheets convert 007 to 7."""
    return canonicalize_name(subject).lstrip("0")


def canonicalize_punctuation(name: str) -> str:
    """Return a key that also ignores trailing periods, and equates inner spaces, hyphens and underscores."""
    return re.sub(r"(?<=.)[ _-]+(?=.)", " ", canonicalize_name(name).rstrip("."))


def map_spellings(
    names: Iterable[str], canonicalize: Callable[[str], str] = canonicalize_name
) -> dict[str, str]:
    """Map each of `names` to the first one that has the same key under `canonicalize`."""
    first_spellings: dict[str, str] = {}
    spellings = {}
    for name in names:
        spellings[name] = first_spellings.setdefault(canonicalize(name), name)
    return spellings


def normalize_path_name(path_text: str) -> str:
    """Convert a path as a table spells it to the form of `Item.name`."""
    return unicodedata.normalize(
        "NFC", escape_file_name(PurePosixPath(path_text.replace("\\", "/")).as_posix())
    )


def escape_file_name(name: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which tables and figures cannot hold.

    Args:
        name: File name as decoded by the operating system.

    Returns:
        The name with each such byte as a backslash escape.
    """
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def abbreviate_names(names: Iterable[str], limit: int = 5) -> str:
    """Format a list of names for a message.

    Args:
        names: Names in order.
        limit: Maximum number of names to list.

    Returns:
        The first `limit` names, followed by the count of the others.
    """
    names = list(names)
    suffix = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix
