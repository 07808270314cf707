"""Division of a dataset into training and test items. A group, or a file and its copies, is never divided."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gazenet.config.experiment import ProtocolConfig
from gazenet.data.discovery import unify_item_spellings
from gazenet.data.item import Item
from gazenet.data.path_roles import get_group_keys
from gazenet.errors import InputError


@dataclass(frozen=True)
class Fold:
    """One division of the items. The folds of one `trial` have disjoint test items and are scored together."""

    train: list[Item]
    test: list[Item]
    val: list[Item] = field(default_factory=list)
    trial: int = 0


def relabel_items(items: Sequence[Item], protocol: ProtocolConfig) -> list[Item]:
    """Apply `protocol.without`, `merge`, `detect` and `against`. The last two may name merged classes.

    Args:
        items: Items of a dataset.
        protocol: Class selection and renaming.

    Returns:
        The selected items with their new labels.

    Raises:
        InputError: If `detect` or `against` names an unknown class.
    """
    selected = set(filter(None, (protocol.detect, *protocol.against)))
    items = unify_item_spellings(
        items, [*sorted(selected), *protocol.without, *protocol.merge, *protocol.merge.values()]
    )
    merged_labels = [
        tuple(dict.fromkeys(protocol.merge.get(name, name) for name in item.labels)) for item in items
    ]
    classes = {label for item in items for label in item.labels}
    if unknown_classes := sorted(selected - classes.union(*merged_labels)):
        raise InputError(
            f"protocol.detect or protocol.against names the class {unknown_classes[0]!r}, "
            f"but the dataset has {', '.join(sorted(classes))}"
        )
    return [
        replace(item, labels=labels)
        for item, labels in zip(items, merged_labels, strict=True)
        if not set(item.labels) & set(protocol.without)
        and (not selected or selected & {*item.labels, *labels})
    ]


def create_training_fold(items: Sequence[Item], protocol: ProtocolConfig) -> Fold:
    """Create the fold of `train`: the dataset's own split, or else all items as training items.

    Args:
        items: Items of a dataset.
        protocol: Determines whether flipped copies are added.

    Returns:
        The fold, without copies of held-out items among its training items.

    Raises:
        InputError: If no training item remains.
    """
    splits = {name: [item for item in items if item.split == name] for name in ("train", "val", "test", None)}
    return _finalize_fold(Fold(splits["train"] or splits[None], splits["test"], splits["val"]), protocol)


def select_scored_items(items: Sequence[Item]) -> list[Item]:
    """Select the items on which a trained model is scored.

    Args:
        items: Items of a dataset.

    Returns:
        The test split, or else the val split, or else all items.
    """
    for split in ("test", "val"):
        if selected := [item for item in items if item.split == split]:
            return selected
    return list(items)


def create_benchmark_folds(
    items: Sequence[Item], protocol: ProtocolConfig, seed: int, fits_model: bool = True
) -> list[Fold]:
    """Create folds from the dataset's own split, or else from its groups, or else at random.

    Args:
        items: Items of a dataset.
        protocol: Number and sizes of the folds.
        seed: Seed of the random splits. Folds over groups do not depend on it.
        fits_model: Whether training items are required.

    Returns:
        The folds of all trials.

    Raises:
        InputError: If the items cannot be divided as `protocol` specifies.
    """
    if splits := {item.split for item in items} - {None}:
        if not fits_model and "train" not in splits:
            return [Fold([], select_scored_items(items))]
        fold = create_training_fold(items, protocol)
        if not (fold.test or fold.val):
            raise InputError(
                f"the dataset has no test or val items to score; its splits are {sorted(map(str, splits))}"
            )
        return [fold if fold.test else Fold(fold.train, fold.val)]
    group_count = len(set(compute_group_ids(items)))
    if group_count < 2:
        if not fits_model:
            return [Fold([], list(items))]
        raise InputError(
            f"a benchmark needs at least two groups, so that one can be held out; got {group_count}"
        )
    if protocol.leave_one_out or any(item.group for item in items):
        fold_count = group_count if protocol.leave_one_out else min(group_count, protocol.max_folds)
        fold_indices = assign_folds(items, fold_count, np.random.default_rng(0))
        folds = [
            Fold(_select_items(items, fold_indices != index), _select_items(items, fold_indices == index))
            for index in range(fold_count)
        ]
    else:
        folds = [_draw_random_split(items, protocol, trial, seed) for trial in range(protocol.splits)]
    return [_finalize_fold(fold, protocol) for fold in folds]


def compute_group_ids(items: Sequence[Item]) -> np.ndarray:
    """Find the connected components of items that share a group, a source video or their content.

    Args:
        items: Items of a dataset.

    Returns:
        (N,) component index of each item, consecutive from 0.
    """
    parents = list(range(len(items)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_indices: dict[tuple[str, str], int] = {}
    for index, item in enumerate(items):
        for key in [("content", item.signature), *(("group", key) for key in get_group_keys(item))]:
            root = find_root(first_indices.setdefault(key, index))
            parents[find_root(index)] = root
    return np.unique([find_root(index) for index in range(len(items))], return_inverse=True)[1]


def assign_folds(items: Sequence[Item], fold_count: int, generator: np.random.Generator) -> np.ndarray:
    """Assign groups to folds round-robin by class, so that each fold has as many classes as possible.

    Args:
        items: Items of a dataset.
        fold_count: Number of folds.
        generator: Source of the order of the groups within a class.

    Returns:
        (N,) fold index of each item.
    """
    group_ids = compute_group_ids(items)
    class_sizes = Counter(label for item in items for label in item.labels)
    rarest_labels = {
        group_id: min(item.labels, key=class_sizes.__getitem__, default="")
        for group_id, item in zip(group_ids, items, strict=True)
    }
    order = sorted(generator.permutation(len(rarest_labels)), key=rarest_labels.__getitem__)
    return np.argsort(order)[group_ids] % fold_count


def _select_items(items: Sequence[Item], mask: np.ndarray) -> list[Item]:
    return [items[index] for index in np.flatnonzero(mask).tolist()]


def _draw_random_split(items: Sequence[Item], protocol: ProtocolConfig, trial: int, seed: int) -> Fold:
    generator = np.random.default_rng([abs(seed), trial])
    items_by_signature = defaultdict(list)
    for item in items:
        items_by_signature[item.signature].append(item)
    copy_sets_by_class = defaultdict(list)
    for copies in items_by_signature.values():
        copy_sets_by_class[copies[0].labels[:1]].append(copies)
    train = []
    test = []
    for label, copy_sets in sorted(copy_sets_by_class.items()):
        divisor = len(protocol.against) if set(label) & set(protocol.against) else 1
        default_count = min(round(protocol.train_share * len(copy_sets)), len(copy_sets) - 1)
        train_count = max(1, (protocol.train_per_class or default_count) // divisor)
        test_limit = protocol.test_per_class and max(1, protocol.test_per_class // divisor)
        if protocol.train_per_class and train_count >= len(copy_sets):
            raise InputError(
                f"the class {'|'.join(label)!r} has {len(copy_sets)} distinct items: too few to train on "
                f"{train_count} and test on the rest; lower --protocol.train_per_class"
            )
        shuffled = [copy_sets[index] for index in generator.permutation(len(copy_sets))]
        train += [item for copies in shuffled[:train_count] for item in copies]
        test += [item for copies in shuffled[train_count:][:test_limit] for item in copies]
    if not test:
        raise InputError("no item is left to test on: every class has a single item")
    return Fold(train, test, trial=trial)


def _finalize_fold(fold: Fold, protocol: ProtocolConfig) -> Fold:
    """Remove copies of held-out items from the training items, and add mirrored items."""
    held_out_signatures = {item.signature for item in fold.test + fold.val}
    train = [item for item in fold.train if item.signature not in held_out_signatures]
    if not train:
        raise InputError(
            "no item is left to train on: the split has no `train` rows, or only copies of test files"
        )
    if protocol.mirror:
        train += [item.flip_horizontally() for item in train]
    return replace(fold, train=train)
