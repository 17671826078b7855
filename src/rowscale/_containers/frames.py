"""What pandas and polars share: a frame is a list of pieces, each of whole columns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rowscale._call import Call
from rowscale._containers import container_of, dense
from rowscale._containers.dense import Array, Weighting
from rowscale._validation import refuse_target


class Piece(NamedTuple):
    columns: Any  # their positions in the frame
    values: Any  # a NumPy or SciPy array of one or two dimensions
    rebuild: Callable[[Any], Any]  # from the new values to the library's own storage


def refuse_column(name: str, label: object, dtype: object) -> NoReturn:
    raise TypeError(
        f"column {label!r} of {name} has dtype {dtype}, which is not numeric; "
        "drop it or convert it"
    )


def check_no_target(name: str, library: str, target: Any, call: Call) -> None:
    if target is not None:  # a buffer may be shared with other frames, copy-on-write
        refuse_target(name, f"a {library} object", ", or pass a NumPy array", call)


def scale(
    name: str, pieces: Sequence[Piece], factors: Array, axis: int, n_threads: int | None
) -> list[Any]:
    call = Call(False, None, n_threads)
    factors = np.require(factors, requirements=["C", "A"])  # once, not for each piece
    results = [
        container_of(name, values).scale(
            name, values, None, factors[columns] if axis else factors, axis, call
        )
        for columns, values, _ in pieces
    ]
    return _rebuilt(pieces, results, call)


def center(
    name: str,
    pieces: Sequence[Piece],
    shape: tuple[int, ...],
    weighting: Weighting,
    n_threads: int | None,
) -> tuple[list[Any], Any]:
    call = Call(False, None, n_threads)
    is_complex = any(piece.values.dtype.kind == "c" for piece in pieces)
    offsets = np.empty(shape[1:] or 1, np.complex128 if is_complex else np.float64)
    results = []
    for columns, values, _ in pieces:
        result, offsets[columns] = dense.center(name, values, None, weighting, call)
        results.append(result)
    return _rebuilt(pieces, results, call), offsets[0] if len(shape) == 1 else offsets


def _rebuilt(pieces: Sequence[Piece], results: list[Any], call: Call) -> list[Any]:
    call.commit()
    return [piece.rebuild(result) for piece, result in zip(pieces, results, strict=True)]
