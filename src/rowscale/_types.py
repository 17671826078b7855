"""The annotations of the public functions: the kind that goes in comes out."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar


class Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


class SparseLike(Protocol):
    def tocsr(self) -> Any: ...


# These leave a type variable at its default, since they come back as arrays of floats.
Converted = Sequence[Any] | NDArray[np.integer[Any] | np.bool_]
Data = TypeVar("Data", bound=Shaped, default=NDArray[Any])
Targets = TypeVar("Targets", bound=Shaped | None, default=NDArray[Any])
