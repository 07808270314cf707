"""Trained models on disk: one `model.pt` of tensors and plain values, which opens without running any code."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from gazenet.data.inventory import Media
from gazenet.data.tensors import save_tensors
from gazenet.errors import InputError
from gazenet.files import FORMAT_VERSION
from gazenet.runtime.integrity import load_verified_tensors
from gazenet.saliency.source import SaliencySource
from gazenet.saliency.store import deserialize_source

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class StoredModel:
    """The contents of a `model.pt`.

    Attributes:
        config: The serialized training config.
        saliency: The serialized saliency source, if the model has one.
        recognizer: The serialized recognizer; None in a saliency model.
        trained_on: The fingerprints of the training items.
        trained_signatures: Their signatures, which remuxed copies share.
        trained_groups: Digests of their groups; None in a model of release 0.2.0, which stored none.
    """

    config: dict[str, Any]
    saliency: dict[str, Any] | None
    recognizer: dict[str, Any] | None
    trained_on: list[str]
    trained_signatures: list[str]
    trained_groups: list[str] | None

    @property
    def media(self) -> Media:
        """The kind of item that the model takes."""
        return "image" if self.config["task"] == "scenes" else "video"

    def create_source(self) -> SaliencySource:
        """Rebuild the saliency source of a model that has one."""
        assert self.saliency is not None
        return deserialize_source(self.saliency)

    def replace_backend(self, backend: str) -> Self:
        """Return a copy whose config decodes with `backend`."""
        return replace(self, config=self.config | {"video": self.config["video"] | {"backend": backend}})


def save_model(model: StoredModel, path: Path) -> None:
    """Write `model` to the file `path`, atomically."""
    contents = {
        "format": FORMAT_VERSION,
        "config": model.config,
        "saliency": model.saliency,
        "trained_on": model.trained_on,
        "trained_signatures": model.trained_signatures,
    }
    if model.recognizer is not None:
        contents["recognizer"] = model.recognizer
    if model.trained_groups is not None:
        contents["trained_groups"] = model.trained_groups
    save_tensors(path, contents)


def find_model_file(name_or_run: str | Path) -> Path:
    """Locate a model without reading it.

    Args:
        name_or_run: The name of a shipped model, which takes precedence, a run's directory or a model file.

    Returns:
        The path of the model file.

    Raises:
        InputError: If there is no such file.
    """
    shipped_paths = {path.stem: path for path in WEIGHTS_DIRECTORY.glob("*.pt")}
    path = shipped_paths.get(str(name_or_run), Path(name_or_run))
    if not path.is_file():
        path /= "model.pt"
    if not path.is_file():
        raise InputError(
            f"{name_or_run}: neither a shipped model ({', '.join(sorted(shipped_paths))}) nor a trained run"
        )
    return path


def load_model(name_or_run: str | Path) -> StoredModel:
    """Read and verify a stored model.

    Args:
        name_or_run: The name of a shipped model, a run's directory or a model file.

    Returns:
        The contents of the file.

    Raises:
        InputError: If the file is missing, damaged, not a model, or of another format version.
    """
    path = find_model_file(name_or_run)
    stored = load_verified_tensors(path)
    if not (isinstance(stored, dict) and "format" in stored):
        raise InputError(f"{path}: not a gazenet model")
    if (version := stored["format"]) != FORMAT_VERSION:
        raise InputError(
            f"{path}: has format {version}, and this release reads {FORMAT_VERSION}; upgrade gazenet"
        )
    return StoredModel(
        config=stored["config"],
        saliency=stored["saliency"],
        recognizer=stored.get("recognizer"),
        trained_on=stored["trained_on"],
        trained_signatures=stored.get("trained_signatures", []),
        trained_groups=stored.get("trained_groups"),
    )


def load_saliency(name_or_run: str | Path) -> SaliencySource:
    """Load the saliency source of a stored model.

    Args:
        name_or_run: The name of a shipped model, a run's directory or a model file.

    Returns:
        The source, on the CPU.

    Raises:
        InputError: If `load_model` fails, or the model has no saliency source.
    """
    stored = load_model(name_or_run)
    if stored.saliency is None:
        raise InputError(f"{name_or_run}: this run has no saliency model")
    return stored.create_source()
