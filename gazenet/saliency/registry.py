"""The registry of saliency sources. A stored model names its kind, never a class to import."""

from collections.abc import Iterator
from typing import Any

from gazenet.errors import InputError
from gazenet.saliency.source import CenterBias, Human, SaliencySource, Uniform


def iter_source_classes() -> Iterator[type[SaliencySource]]:
    """Yield every registered source class. To register a new source, yield it here.

    A lookup stops at its first match, so each module is imported only when it is reached. The modules that
    import kornia come last, which keeps it out of the start-up of `predict`.

    Yields:
        Classes with distinct `kind` attributes.
    """
    yield from (Uniform, CenterBias, Human)

    from gazenet.saliency import detector

    yield detector.FixationDetector

    from gazenet.saliency import network

    yield network.SaliencyNetwork

    from gazenet.saliency import fusion, object_maps

    yield from (fusion.Fusion, object_maps.Faces, object_maps.People, object_maps.Cars)

    from gazenet.saliency import motion_maps, static_maps

    yield from (
        motion_maps.FlowMagnitude,
        motion_maps.Boundaries,
        motion_maps.FlowBimodality,
        motion_maps.Cornerness,
        static_maps.ColorStatistics,
        static_maps.Subbands,
        static_maps.IttiKoch,
        static_maps.Torralba,
        static_maps.Horizon,
    )


def find_source_class(kind: str) -> type[SaliencySource] | None:
    """Look up a source class.

    Args:
        kind: A source's `kind`, or any other string.

    Returns:
        The class that is registered under `kind`, or None.
    """
    if not kind.isidentifier():  # a path: searching for it would import every module
        return None
    return next((source_class for source_class in iter_source_classes() if source_class.kind == kind), None)


def create_source(kind: str, **arguments: Any) -> SaliencySource:
    """Construct a registered source.

    Args:
        kind: The source's `kind`.
        **arguments: Its constructor's arguments, as `SaliencySource.get_config` returns them.

    Returns:
        The source, with untrained weights.

    Raises:
        InputError: If `kind` is not registered.
    """
    source_class = find_source_class(kind)
    if source_class is None:
        kinds = ", ".join(sorted(registered.kind for registered in iter_source_classes()))
        raise InputError(f"The kind of a saliency source must be one of {kinds}; got {kind!r}")
    return source_class(**arguments)
