"""Generate the API reference and the config reference from the source's signatures and docstrings.

Usage: python scripts/generate_reference.py
"""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from itertools import takewhile
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from docstring_parser import DocstringStyle, parse

import gazenet
from gazenet import training
from gazenet.cli import COMMANDS
from gazenet.features.descriptors import LocalFeatures
from gazenet.metrics import saliency as saliency_metrics
from gazenet.recognition.explanation import Explanation
from gazenet.recognition.localization import Segment, Timeline
from gazenet.recognition.neighbors import Neighbor
from gazenet.recognition.recognizer import Prediction, Recognizer
from gazenet.saliency.source import SaliencySource

REPOSITORY_ROOT = Path(__file__).parents[1]
_NOTICE = "Generated from the source by `scripts/generate_reference.py`; do not edit."
_INFERENCE_METHODS = (
    *("forward", "__call__", "predict", "predict_proba", "decision_function", "transform"),
    *("classify_inputs", "localize_actions", "explain_label"),
)
_PUBLIC_METHODS = ("fit", *_INFERENCE_METHODS, "score")
_RETURNED_CLASSES = (
    SaliencySource,
    Recognizer,
    Prediction,
    Timeline,
    Segment,
    Explanation,
    Neighbor,
    LocalFeatures,
)
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null", Any: "any"}


def generate_pages() -> dict[Path, str]:
    """Return the text of each generated page by its path."""
    pages = {"api.md": _iter_api_blocks(), "config.md": _iter_config_blocks()}
    directory = REPOSITORY_ROOT / "docs" / "reference"
    return {directory / name: "\n\n".join(filter(None, blocks)) + "\n" for name, blocks in pages.items()}


def _iter_api_blocks() -> Iterator[str]:
    yield "# Python API"
    yield f"{_NOTICE} [The guide](../guides/python.md) has examples and the coordinate conventions."
    yield "## gazenet"
    for name in vars(gazenet)["__all__"]:  # hidden from type checkers
        yield from _iter_member_blocks(getattr(gazenet, name))
    yield "## Returned types"
    yield "`load`, a recognizer, `dense_sift` and `dense_trajectories` return these; they are not constructed directly."
    for returned_class in _RETURNED_CLASSES:
        yield from _iter_member_blocks(returned_class, has_constructor=False)
    yield f"## {training.__name__}"
    yield "[The Lightning guide](../guides/lightning.md) shows how these are used."
    for name in vars(training)["__all__"]:
        yield from _iter_member_blocks(getattr(training, name))
    yield f"## {saliency_metrics.__name__}"
    yield from _iter_docstring_blocks(saliency_metrics.__doc__)
    for name, member in vars(saliency_metrics).items():
        if not name.startswith("_") and inspect.getmodule(member) is saliency_metrics:
            yield from _iter_member_blocks(member)


def _iter_member_blocks(member: Any, has_constructor: bool = True) -> Iterator[str]:
    """Yield the section of a function, or of a class and its public methods."""
    yield f"### {member.__name__}"
    if not inspect.isclass(member):
        yield _format_signature(member.__name__, member)
        yield from _iter_docstring_blocks(member.__doc__)
        return
    if has_constructor and (constructors := _find_definitions(member, "__init__")):
        yield _format_signature(member.__name__, constructors[0])
    yield from _iter_docstring_blocks(member.__doc__)
    if has_constructor and "Args:" not in (member.__doc__ or ""):  # a base class documents the constructor
        yield from _iter_inherited_arguments(member)
    for name in _PUBLIC_METHODS if has_constructor else _INFERENCE_METHODS:
        if methods := _find_definitions(member, name):
            yield f"#### `{member.__name__}.{name}`"
            yield _format_signature(name, methods[0])
            yield from _iter_docstring_blocks(next((m.__doc__ for m in methods if m.__doc__), None))


def _find_definitions(owner: type, name: str) -> list[Callable[..., Any]]:
    """Return gazenet's definitions of the method `name`, in method resolution order."""
    bases = [base for base in owner.__mro__ if base.__module__.startswith("gazenet.")]
    return [vars(base)[name] for base in bases if name in vars(base)]


def _iter_inherited_arguments(owner: type) -> Iterator[str]:
    for base in owner.__mro__:
        if base.__module__.startswith("gazenet.") and "__init__" in vars(base):
            blocks = _iter_docstring_blocks(vars(base)["__init__"].__doc__ or base.__doc__)
            yield from (block for block in blocks if block.startswith("| argument"))
            return


def _format_signature(name: str, function: Callable[..., Any]) -> str:
    """Format the signature from its source text, which does not vary with the Python version."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    arguments = re.sub(r"^self(, |$)", "", ast.unparse(definition.args))
    result = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    signature = f"{name}({arguments}){'' if definition.name == '__init__' else result}"
    # Private constants are not documented, so a default shows the value instead of the name.
    namespace = inspect.unwrap(function).__globals__
    signature = re.sub(r"(?<==)_?[A-Z][A-Z_]+\b", lambda match: repr(namespace[match[0]]), signature)
    return f"```text\n{signature}\n```"


def _iter_docstring_blocks(text: str | None) -> Iterator[str]:
    docstring = parse(text or "", DocstringStyle.GOOGLE)
    yield docstring.short_description or ""
    yield docstring.long_description or ""
    for section, title in (("param", "argument"), ("attribute", "attribute")):
        entries = [entry for entry in docstring.params if entry.args[0] == section]
        yield _format_table((title, "meaning"), [(f"`{e.arg_name}`", e.description or "") for e in entries])
    for result in docstring.many_returns:
        description = ": ".join(filter(None, (result.type_name, result.description)))
        yield f"**{'Yields' if result.is_generator else 'Returns'}:** {_unwrap_lines(description)}"
    for error in docstring.raises:
        yield f"**Raises** `{error.type_name}`: {_unwrap_lines(error.description or '')}"


def _iter_config_blocks() -> Iterator[str]:
    yield "# Commands and config keys"
    yield (
        f"{_NOTICE} Each key is both an option (`--encoding.words 1000`) and a key of a `--config` file. "
        "A key that has no effect on a job is [refused](options.md)."
    )
    names_by_class: dict[type, list[str]] = {}
    for name, command in COMMANDS.items():
        names_by_class.setdefault(command.config_class, []).append(name)
    titles = {config_class: " and ".join(names) for config_class, names in names_by_class.items()}
    command_rows = []
    for name, command in COMMANDS.items():
        arguments = f" {command.positional.removesuffix('s').upper()}..." if command.positional else ""
        usage = f"`gazenet {name}{arguments}`"
        command_rows.append((_format_link(usage, titles[command.config_class]), command.summary))
    yield _format_table(("command", "purpose"), command_rows)

    sections: dict[str, Any] = {}
    for config_class, title in titles.items():
        yield f"## {title}"
        inherited_keys = set()
        if base := next((base for base in config_class.__mro__[1:] if base in titles), None):
            yield f"The keys of {_format_link(titles[base], titles[base])}, and:"
            inherited_keys = {field.name for field in fields(base)}
        yield _format_keys(config_class(), excluded_keys=inherited_keys)
        own_sections = {key: value for key, value in vars(config_class()).items() if is_dataclass(value)}
        sections |= own_sections
        links = [
            _format_link(f"`{key}.*`", f"{key} keys") for key in own_sections if key not in inherited_keys
        ]
        yield f"Sections: {', '.join(links)}." if links else ""
    yield "## Sections"
    for key, section in sections.items():
        yield f"### {key} keys"
        yield parse(section.__doc__, DocstringStyle.GOOGLE).short_description or ""
        yield _format_keys(section, prefix=f"{key}.")
    yield "## Bundled configs"
    paths = sorted((REPOSITORY_ROOT / "configs").glob("*.yaml"))
    yield _format_table(
        ("name", "purpose"),
        [(f"[`{path.stem}`](../../configs/{path.name})", _read_header_comment(path)) for path in paths],
    )


def _format_keys(config: Any, prefix: str = "", excluded_keys: Collection[str] = ()) -> str:
    """Format a table of the fields of the default dataclass instance `config`, except its sections."""
    descriptions = {
        entry.arg_name: entry.description or ""
        for base in reversed(type(config).__mro__)
        if is_dataclass(base)
        for entry in parse(base.__doc__ or "", DocstringStyle.GOOGLE).params
    }
    hints = get_type_hints(type(config))
    rows = [
        (f"`{prefix}{key}`", _format_type(hints[key]), f"`{_format_default(value)}`", descriptions[key])
        for key, value in vars(config).items()
        if key not in excluded_keys and not is_dataclass(value)
    ]
    return _format_table(("key", "type", "default", "meaning"), rows)


def _format_type(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin in (Union, UnionType):
        return " or ".join(map(_format_type, arguments))
    if origin is tuple:
        return f"[{', '.join(map(_format_type, arguments))}]"
    if origin in (list, dict):
        return f"{'list' if origin is list else 'mapping'} of {_format_type(arguments[-1])}"
    return _TYPE_NAMES[hint]


def _format_default(value: Any) -> str:
    return json.dumps(value).replace('"', "") or '""'


def _read_header_comment(path: Path) -> str:
    lines = takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
    return " ".join(line.removeprefix("#") for line in lines)


def _format_link(text: str, heading: str) -> str:
    return f"[{text}](#{heading.replace(' ', '-')})"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a Markdown table, or return an empty string if there are no rows."""
    lines = [
        "| " + " | ".join(_unwrap_lines(cell).replace("|", r"\|") for cell in row) + " |" for row in rows
    ]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]) if lines else ""


def _unwrap_lines(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    for page_path, page_text in generate_pages().items():
        page_path.write_text(page_text, encoding="utf-8")
