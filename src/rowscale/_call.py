"""The two phases of a call: containers add checked work, then `commit` writes."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from rowscale._kernels.check_overlap import same_view, suspect_pairs
from rowscale._kernels.rowscale_pool import Job, run
from rowscale._overlap import Named, refuse_overlap, shares_memory


class Call:
    __slots__ = ("inplace", "jobs", "labels", "n_threads", "read", "steps", "written")

    def __init__(self, inplace: bool, out: object, n_threads: int | None) -> None:
        if inplace and out is not None:
            raise ValueError("out cannot be combined with inplace=True; pass only one")
        if n_threads is not None:
            if not isinstance(n_threads, Integral):
                raise TypeError(f"n_threads must be an integer, not {n_threads!r}")
            if n_threads < 1:
                raise ValueError(
                    f"n_threads must be at least 1, not {n_threads}; "
                    "the default, None, uses all cores"
                )
        self.inplace = inplace
        self.n_threads = n_threads
        self.jobs: list[Job] = []  # writes by our kernels
        self.steps: list[Callable[[], None]] = []  # writes by other libraries
        self.written: list[Named] = []  # the caller's memory that will change
        self.read: list[Named] = []  # the caller's memory that must not
        self.labels: tuple[str, Any] | None = None  # the first pandas index, named

    def target_name(self, name: str) -> str:
        return name if self.inplace else f"out for {name}"

    def claim(self, name: str, source: NDArray[Any], target: NDArray[Any]) -> None:
        """Note that the result for `source` goes to the caller's array `target`."""
        label = self.target_name(name)
        if not target.flags.writeable:
            raise ValueError(f"{label} is read-only; pass a writable copy")
        self.written.append((label, target))
        if source is not target and not same_view(source, target):
            self.read.append((name, source))

    def preserved(self, factors: NDArray[Any]) -> NDArray[Any]:
        """The factors, copied if the call is going to write over them."""
        for _, target in self.written:
            if shares_memory(target, factors):
                return factors.copy()
        return factors

    def commit(self) -> None:
        if self.written:
            for pair in suspect_pairs(self.written, self.read):
                refuse_overlap(*pair)
        if not self.steps:
            run(self.jobs, self.n_threads)
            return
        with _interrupts_deferred():
            for step in self.steps:
                step()
            run(self.jobs, self.n_threads)


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C back while Python code writes. Our kernels need no such help."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
