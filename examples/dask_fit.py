"""A weighted fit on two worker processes, with far more data than they can hold."""

import argparse

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, progress

import rowscale

WORKER_BYTES = 500_000_000
ROWS_A_CHUNK = 100_000
TRUE_COEF = np.linspace(-1, 1, 20)
TRUE_INTERCEPT = 7


def main(gigabytes):
    n_rows = int(gigabytes * 1e9 / TRUE_COEF.nbytes)
    rng = da.random.default_rng(0)
    X = rng.uniform(-1, 1, (n_rows, len(TRUE_COEF)), chunks=(ROWS_A_CHUNK, -1))
    noise_scale = rng.uniform(0.1, 3, n_rows, chunks=ROWS_A_CHUNK)
    noise = noise_scale * rng.normal(size=n_rows, chunks=ROWS_A_CHUNK)
    y = X @ TRUE_COEF + TRUE_INTERCEPT + noise

    lazy_fit = rowscale.lstsq(X, y, noise_scale**-2, fit_intercept=True)

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster) as client:
        futures = client.compute([lazy_fit.coef, lazy_fit.intercept])
        progress(futures)
        coef, intercept = client.gather(futures)

    error = max(np.abs(coef - TRUE_COEF).max(), abs(intercept - TRUE_INTERCEPT))
    print(f"\n{X.nbytes / 1e9:.1f} GB on two workers of {WORKER_BYTES / 1e9} GB each")
    print(f"largest error in a coefficient: {error:.1e}")
    assert error < 6 / np.sqrt(n_rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    main(parser.parse_args().gigabytes)
