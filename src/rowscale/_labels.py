"""Group labels: numbering the rows by their distinct labels, in order."""

from typing import Any, NamedTuple

import numpy as np

from rowscale._keys import Key, number_array, read_keys
from rowscale._threads import Threads
from rowscale._validation import Array, refuse_missing


class Groups(NamedTuple):
    """Row i has the label `labels[ranks[codes[i]]]`."""

    codes: Array
    ranks: Array
    labels: Array


def read_labels(value: Any, threads: Threads) -> Groups:
    keys, as_objects = read_keys(value, threads)
    groups = [_ranked(key) for key in keys]
    return groups[0] if as_objects is None else _crossed(groups, as_objects)


def _ranked(key: Key) -> Groups:
    """The levels that have rows, in order. Equal ones, such as 0.0 and -0.0, become one."""
    codes, levels, sort_by, may_be_unused = key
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
    return Groups(np.ascontiguousarray(codes, np.intp), ranks, levels[used][firsts])


def _crossed(keys: list[Groups], as_objects: Any) -> Groups:
    """A tuple for each combination that has rows, ordered by its first key, and so on."""
    codes, ranks, first = keys[0]
    columns = [np.arange(len(first))]  # each combination's place in each key's labels
    for key in keys[1:]:
        size = max(1, len(key.labels))
        pairs = ranks[codes] * size + key.ranks[key.codes]
        codes, ranks, pairs = _ranked(number_array(pairs))
        columns = [*(column[pairs // size] for column in columns), pairs % size]
    parts = (as_objects(key.labels[x]) for key, x in zip(keys, columns, strict=True))
    return Groups(codes, ranks, np.fromiter(zip(*parts, strict=True), object, len(columns[0])))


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
