from typing import Any

from numpy.typing import NDArray

def as_factors(vector: NDArray[Any]) -> NDArray[Any]: ...
