"""A fit leaves the process as it found it, and can be interrupted."""

import os

import pytest

from .support import run_script


def test_fits_on_pool_threads_leave_no_trace_in_blas():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, rowscale
        from threadpoolctl import threadpool_info, threadpool_limits

        def counts():
            return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

        X = np.random.default_rng(0).normal(size=(20_000, 60))
        rowscale.lstsq(X, X[:, 0])
        with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: rowscale.lstsq(X, X[:, 0]), range(20)))
            print(counts())
            with threadpool_limits(1):
                rowscale.lstsq(X, X[:, 0])
                print(counts())
            print(counts())
    """
    assert run_script(script).split() == ["{2}", "{1}", "{2}"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.parametrize("is_first", [False, True], ids=["later fits", "the first fit"])
def test_a_child_forked_while_another_thread_fits_can_fit(is_first):
    script = f"""
        import os, signal, threading, time, numpy as np, rowscale
        X = np.random.default_rng(0).normal(size=(3000, 20))
        fit = lambda: rowscale.lstsq(X, X[:, 0], groups=np.arange(3000) % 3).coef[0, 0]
        if not {is_first}:
            fit()
        def keep_fitting():
            while not done:
                fit()
        done, thread = False, threading.Thread(target=keep_fitting)
        thread.start()
        statuses = set()
        for _ in range(10):
            time.sleep(0.02)
            if not (pid := os.fork()):
                signal.alarm(120)
                os._exit(int(abs(fit() - 1) > 1e-12))
            if os.waitpid(pid, 0)[1]:
                statuses.add("failed")
                break
        done = True
        print(statuses or "all fitted")
    """
    assert run_script(script) == "all fitted"


def test_ctrl_c_ends_a_wide_factorisation():
    """The signal comes as the solve begins, and must come out of it before it has an answer."""
    script = """
        import signal, numpy as np, rowscale
        from rowscale._fitting import solve
        X = np.random.default_rng(0).normal(size=(700, 4000))
        X[1] = X[0]
        solve_stack, returned = solve.solve_stack, []
        def interrupted(*arguments):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            returned.extend(map(solve_stack, *([x] for x in arguments)))  # with no bytecode
        solve.solve_stack = interrupted
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            rowscale.lstsq(X, X[:, 0])
        except KeyboardInterrupt:
            print(len(returned))
    """
    assert run_script(script) == "0"
