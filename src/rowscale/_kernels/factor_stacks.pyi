from typing import Any

from numpy.typing import NDArray

from rowscale._fitting.factors import Factors, Picks, SummaryStack

_Array = NDArray[Any]

def join_members(factors: Factors, picks: Picks, n_threads: int) -> tuple[_Array, ...]: ...
def reduce_stack(
    summary: SummaryStack, center: bool, as_given: bool, n_threads: int, inverts: bool = False
) -> tuple[_Array, ...]: ...
def solve_stack(
    summary: SummaryStack, fit_intercept: bool, alpha: float, n_threads: int
) -> tuple[_Array, _Array, _Array, _Array]: ...
