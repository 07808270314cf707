"""Serialization of saliency sources as tensors and built-in values."""

from typing import Any

from gazenet.files import compute_array_digest, compute_digest
from gazenet.saliency.registry import create_source
from gazenet.saliency.source import SaliencySource


def serialize_source(source: SaliencySource) -> dict[str, Any]:
    """Convert a source to its representation in model.pt.

    Args:
        source: A registered source, on any device.

    Returns:
        Its "kind", its constructor's arguments as "settings", and its CPU `state_dict` as "weights".
    """
    weights = {name: tensor.detach().cpu() for name, tensor in source.state_dict().items()}
    return {"kind": source.kind, "settings": source.get_config(), "weights": weights}


def deserialize_source(state: dict[str, Any]) -> SaliencySource:
    """Rebuild a source.

    Args:
        state: The result of `serialize_source`.

    Returns:
        The source on the CPU, frozen and in evaluation mode.

    Raises:
        InputError: If the stored kind is not registered.
    """
    source = create_source(state["kind"], **state["settings"])
    source.load_state_dict(state["weights"])
    return source.eval().requires_grad_(False)


def compute_source_digest(source: SaliencySource) -> str:
    """Hash a source, for use in cache keys.

    Args:
        source: A registered source, on any device.

    Returns:
        A hexadecimal digest of its kind, constructor arguments and weights.
    """
    state = serialize_source(source)
    weights_digest = compute_array_digest(*(tensor.numpy() for tensor in state["weights"].values()))
    return compute_digest(state["kind"], state["settings"], weights_digest)
