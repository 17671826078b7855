"""How many threads a call may use when it names no number."""

import os
import threading

import threadpoolctl

_limit: int | None = None  # set through threadpoolctl


def _environment_count() -> int:
    # joblib and Dask set this variable in their worker processes.
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min(int(setting) or cores, cores) if setting.isdecimal() else cores


def default_thread_count() -> int:
    # Off the main thread the caller is already parallel, as in Dask's scheduler.
    if threading.current_thread() is not threading.main_thread():
        return 1
    return _limit or _environment_count()


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "rowscale"
    internal_api = "rowscale"
    filename_prefixes = ("rowscale_pool",)

    def get_num_threads(self) -> int:
        return _limit or _environment_count()

    def set_num_threads(self, num_threads: int) -> None:
        global _limit
        # Leaving a `with` block sets the old number, which must not become a pin.
        _limit = None if num_threads == _environment_count() else max(1, num_threads)

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
