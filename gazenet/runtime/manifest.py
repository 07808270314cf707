"""The list of the files that gazenet owns in an output directory, also as release 0.2.0 recorded it."""

import json
import mmap
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gazenet.errors import InputError
from gazenet.files import write_text

MANIFEST_NAME = ".gazenet-job.json"
METRICS_NAME = "metrics.json"  # marks a finished job
_LEGACY_TRAINING_TITLE = "Training"  # the prefix of the jobs that wrote model.pt
_FORMAT = 2
_LEGACY_PREDICTIONS_NAME = ".gazenet-predictions.json"
_LEGACY_EVENT_NAME = re.compile(r"events\.out\.tfevents\.\d{10}\..+\.\d+\.\d+")
_LEGACY_CHECKPOINT_NAME = re.compile(r"[0-9a-f]{12}\.ckpt")


@dataclass
class Manifest:
    """File names are POSIX paths relative to the output directory.

    Attributes:
        digest: Identifies the finished job.
        epochs: The finished job's `network.epochs`, which `digest` leaves out.
        results: The finished job's files. The next job that finishes removes them.
        work_files: Files that unfinished jobs wrote in place, such as checkpoints.
        predictions: For each file of `predict`, a digest of its input and model. These accumulate.
        pending_removals: The files that a commit in progress removes; None without such a commit.
    """

    digest: str = ""
    epochs: int = 0
    results: list[str] = field(default_factory=list)
    work_files: list[str] = field(default_factory=list)
    predictions: dict[str, str] = field(default_factory=dict)
    pending_removals: list[str] | None = None

    def get_names(self) -> set[str]:
        """Return the names of all files that gazenet owns."""
        return {*self.results, *self.work_files, *self.predictions}


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of `directory`, which is empty if it has none."""
    path = directory / MANIFEST_NAME
    try:
        stored = _read_json(path)
        stored_format = stored.pop("format", None)
        if stored_format is None:
            return _convert_legacy_manifest(directory, stored)
        if stored_format != _FORMAT:
            raise ValueError(f"its format is {stored_format}, and this release reads {_FORMAT}")
        results = set(stored.pop("files")) - {*stored["work_files"], *stored["predictions"]}
        return Manifest(results=sorted(results), **stored)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path}: cannot read this manifest ({error}); choose another --out") from None


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest`. A directory in which gazenet owns nothing gets none."""
    if manifest == Manifest():
        (directory / MANIFEST_NAME).unlink(missing_ok=True)
    else:
        # Data set discovery reads `files`, which lists every owned file.
        stored = {"format": _FORMAT, "files": sorted(manifest.get_names()), **asdict(manifest)}
        del stored["results"]
        write_text(directory / MANIFEST_NAME, json.dumps(stored))
    (directory / _LEGACY_PREDICTIONS_NAME).unlink(missing_ok=True)


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def _convert_legacy_manifest(directory: Path, stored: dict[str, Any]) -> Manifest:
    """Convert a manifest of release 0.2.0, whose unlisted standard files and logs are recognized by content."""
    origins = _read_json(directory / _LEGACY_PREDICTIONS_NAME)
    manifest = Manifest(
        predictions={name: origin for name, origin in origins.items() if (directory / name).exists()}
    )
    if not stored:
        return manifest
    metrics = {}
    with suppress(ValueError):
        metrics = _read_json(directory / METRICS_NAME)
    is_finished = isinstance(metrics, dict) and {"job", "rows", "inputs"} <= metrics.keys()
    names = [*stored.get("files", []), "config.yaml"]
    names += [
        f"checkpoints/{path.name}"
        for path in directory.glob("checkpoints/*")
        if _LEGACY_CHECKPOINT_NAME.fullmatch(path.name)
    ]
    if is_finished:
        names += [METRICS_NAME, "report.html"]
        if metrics["job"].startswith(_LEGACY_TRAINING_TITLE):
            names.append("model.pt")
        tags = [f"{key}/{row['name']}" for row in metrics["rows"] for key in row if type(row[key]) is float]
        names += _find_event_files(directory, tags) if tags else []
    else:
        for tag in ("network/loss", "detector/loss", "classifier/objective"):
            names += _find_event_files(directory, [tag])
        if _contains_all(directory / "model.pt", ["data.pkl", "trained_on"]):
            names.append("model.pt")
        if _contains_all(directory / "report.html", ["About this run", "gazenet"]):
            names.append("report.html")
    names = sorted({name for name in names if (directory / name).is_file()})
    if is_finished:
        manifest.digest = stored["digest"]
        manifest.epochs = stored["epochs"]
        manifest.results = names
    else:
        manifest.work_files = names
    return manifest


def _find_event_files(directory: Path, tags: list[str]) -> list[str]:
    """Return the names of the TensorBoard event files that contain all of `tags`."""
    return [
        f"tensorboard/{path.name}"
        for path in directory.glob("tensorboard/*")
        if _LEGACY_EVENT_NAME.fullmatch(path.name) and _contains_all(path, tags)
    ]


def _contains_all(path: Path, texts: list[str]) -> bool:
    """Return whether the file `path` exists and contains each of `texts`."""
    with (
        suppress(OSError, ValueError),  # a missing or empty file
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return all(content.find(text.encode()) >= 0 for text in texts)
    return False
