"""Group labels: numbering the rows by their distinct labels, in order."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from rowscale._keys import Key, as_numpy_would, merge_orders, number_array, read_keys
from rowscale._threads import Threads
from rowscale._validation import Array, refuse_missing

_FAMILIES = dict.fromkeys("iubf", "number") | dict.fromkeys("UT", "text")  # of dtypes' kinds


class Labels(NamedTuple):
    values: Array  # tuples, if there are several keys
    orders: tuple[Array | None, ...]  # for each key, all its levels if their order is declared


class Groups(NamedTuple):
    """Row i has the label `labels.values[ranks[codes[i]]]`."""

    codes: Array
    ranks: Array
    labels: Labels


def read_labels(value: Any, threads: Threads) -> Groups:
    keys, as_objects = read_keys(value, threads)
    groups = [_ranked(key) for key in keys]
    return groups[0] if as_objects is None else _crossed(groups, as_objects)


def _ranked(key: Key) -> Groups:
    """The levels that have rows, in order. Equal ones, such as 0.0 and -0.0, become one."""
    codes, levels, sort_by, may_be_unused, is_ordered = key
    used: Array | slice = slice(None)
    if may_be_unused:
        used = np.zeros(len(levels), bool)
        used[codes] = True
    is_missing = np.zeros(len(levels), bool)
    is_missing[used] = _are_missing(levels[used])
    if is_missing.any():
        refuse_missing("groups", is_missing[codes])
    ranks = np.zeros(len(levels), np.intp)
    try:
        firsts, ranks[used] = _sorted_distinct((levels if sort_by is None else sort_by)[used])
    except TypeError as error:
        raise TypeError(f"groups has labels that cannot be sorted: {error}") from None
    order = levels[np.argsort(sort_by)] if is_ordered and sort_by is not None else None
    labels = Labels(levels[used][firsts], (order,))
    return Groups(np.ascontiguousarray(codes, np.intp), ranks, labels)


def _crossed(keys: list[Groups], as_objects: Any) -> Groups:
    """A tuple for each combination that has rows, ordered by its first key, and so on."""
    (codes, ranks, _), levels = keys[0], [key.labels.values for key in keys]
    columns = [np.arange(len(levels[0]))]  # each combination's place in each key's levels
    for key, size in zip(keys[1:], (max(1, len(x)) for x in levels[1:]), strict=True):
        pairs = ranks[codes] * size + key.ranks[key.codes]
        codes, ranks, (pairs, _) = _ranked(number_array(pairs))
        columns = [*(column[pairs // size] for column in columns), pairs % size]
    parts = (as_objects(own[x]) for own, x in zip(levels, columns, strict=True))
    tuples = np.fromiter(zip(*parts, strict=True), object, len(columns[0]))
    return Groups(codes, ranks, Labels(tuples, tuple(key.labels.orders[0] for key in keys)))


def merge_labels(first: Labels, second: Labels) -> tuple[Labels, Array]:
    """Their union in order, and the place in it of each of the first's and the second's."""
    parts = [x for x in (first, second) if len(x.values)] or [first]
    kinds = {_FAMILIES.get(x.values.dtype.kind, x.values.dtype.kind) for x in parts} - {"O"}
    is_plain = all(order is None for x in parts for order in x.orders)
    try:
        if len(kinds) > 1 or not (is_plain or len({len(x.orders) for x in parts}) == 1):
            raise TypeError("they are of different kinds")
        values = _joined([x.values for x in parts])
        orders = tuple(map(_merged_order, *(x.orders for x in parts)))
        firsts, places = _sorted_distinct(_sort_keys(values, orders))
    except (KeyError, TypeError) as error:
        cause = "only one declares their order" if isinstance(error, KeyError) else error
        raise ValueError(
            f"these summaries do not add: labels such as {parts[0].values[0]!r} and "
            f"{parts[-1].values[0]!r} cannot be sorted together, since {cause}; give the "
            "groups one dtype in all batches"
        ) from None
    return Labels(values[firsts], orders), places


def _joined(arrays: list[Array]) -> Array:
    """NumPy would round long integers beside floats, and turn some times into integers."""
    kinds = {x.dtype.kind for x in arrays}
    if len(kinds) == 1 or kinds == {"U", "T"}:
        return np.concatenate(arrays)
    labels = [label for x in arrays for label in (x if x.dtype == "M8[ns]" else x.tolist())]
    return as_numpy_would(np.fromiter(labels, object, len(labels)))


def _merged_order(*orders: Array | None) -> Array | None:
    known = [order for order in orders if order is not None]
    if len(known) < 2 or np.array_equal(known[0], known[1]):
        return known[0] if known else None
    levels = merge_orders([list(order) for order in known])
    return np.fromiter(levels, object, len(levels))


def _sort_keys(values: Array, orders: tuple[Array | None, ...]) -> Array:
    places = [None if x is None else {level: k for k, level in enumerate(x)} for x in orders]
    if not any(places) and not (len(values) and isinstance(values[0], tuple | datetime)):
        return values

    def key_of(label: Any, own: dict[Any, int] | None = None) -> Any:
        if own is not None:
            return own[label]
        if isinstance(label, tuple):
            return tuple(map(key_of, label))
        # Python counts the two times of a repeated hour as equal.
        return label.astimezone(UTC) if isinstance(label, datetime) and label.tzinfo else label

    if len(places) > 1 and any(places):
        return np.fromiter((tuple(map(key_of, x, places)) for x in values), object, len(values))
    return np.fromiter((key_of(x, places[0]) for x in values), object, len(values))


def _sorted_distinct(labels: Array) -> tuple[Array, Array]:
    """Where each distinct label first is, in their order; and each label's place in that."""
    order = np.arange(len(labels))
    if labels.dtype.kind not in "OSUT":
        order = labels.argsort(kind="stable")
    else:  # merged in steps, between which Ctrl-C acts
        for n_bits in range(16, max(16, (len(labels) - 1).bit_length()) + 1):
            size = 1 << n_bits
            for start in range(0, len(labels), size):
                run = order[start : start + size]
                run[:] = run[labels[run].argsort(kind="stable")]
    labels, is_new, ranks = labels[order], np.ones(len(order), bool), np.empty_like(order)
    is_new[1:] = labels[1:] != labels[:-1]
    ranks[order] = is_new.cumsum() - 1
    return order[is_new], ranks


def _are_missing(labels: Array) -> Array:
    if labels.dtype == object:
        return np.fromiter(map(_is_missing, labels), bool, len(labels))
    return labels != labels


def _is_missing(label: Any) -> bool:
    if isinstance(label, tuple):
        return any(map(_is_missing, label))
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas' NA is neither equal nor unequal
        return True
