"""Scale CSR and dense data that lives in files: into a second map, then in place."""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.lib.format import open_memmap

import rowscale

PER_ROW = 200
ROWS_AT_A_TIME = 50_000


def write_matrix(folder, n_rows):
    shape = (n_rows * PER_ROW,)
    np.save(folder / "indptr.npy", np.arange(n_rows + 1, dtype=np.int64) * PER_ROW)
    open_memmap(folder / "scaled.npy", "w+", np.float64, shape)
    for name, row in ("data", np.ones(PER_ROW)), ("indices", np.arange(PER_ROW)):
        rows = open_memmap(folder / f"{name}.npy", "w+", row.dtype, shape)
        for start in range(0, n_rows, ROWS_AT_A_TIME):
            rows.reshape(-1, PER_ROW)[start : start + ROWS_AT_A_TIME] = row
        rows.flush()


def main(n_rows, folder):
    write_matrix(folder, n_rows)
    indptr, indices = (np.load(folder / f"{x}.npy", "r") for x in ("indptr", "indices"))
    # A constructor may copy mapped arrays to change their dtype; assignment never does.
    X, out = (scipy.sparse.csr_array((n_rows, PER_ROW)) for _ in range(2))
    for matrix, name in (X, "data.npy"), (out, "scaled.npy"):
        matrix.indptr, matrix.indices = indptr, indices
        matrix.data = np.load(folder / name, "r+")
    factors = 2.0 + np.arange(n_rows) % 7
    rowscale.scale_rows(scipy.sparse.eye_array(1), 1)  # loads modules outside the timing

    expected = np.ones(n_rows)
    dense = [matrix.data.reshape(-1, PER_ROW) for matrix in (X, out)]
    for kind, (source, target) in ("CSR", (X, out)), ("dense", dense):
        expected *= factors
        measure(f"{kind}, second map", source, factors, out=target)
        measure(f"{kind}, in place", source, factors, inplace=True)
        for rows in dense:
            assert (rows.min(axis=1) == expected).all()
            assert (rows.max(axis=1) == expected).all()


def measure(label, X, factors, **options):
    tracemalloc.start()
    start = time.perf_counter()
    result = rowscale.scale_rows(X, factors, **options)
    seconds = time.perf_counter() - start
    kilobytes = tracemalloc.get_traced_memory()[1] / 1e3
    tracemalloc.stop()
    (result.data if scipy.sparse.issparse(result) else result).flush()
    print(f"{X.size:,} entries, {label}: {seconds:.3f} s, {kilobytes:.0f} kB allocated")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="4.8 kB of disk each")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        main(rows, Path(folder))
