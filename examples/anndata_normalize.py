"""Normalise an AnnData file that need not fit in memory, and write the result back to it.

Run it on your own .h5ad file, or let it make one: `python anndata_normalize.py --cells N`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import anndata
import dask.array as da
import h5py
import numpy as np
import scipy.sparse

import rowscale

GENES, CHUNK = 20_000, 5000


def add_normalized_layer(path):
    """A layer, so that the counts are never written over while they are being read."""
    with h5py.File(path, "r+") as file:
        counts = anndata.experimental.read_elem_lazy(file["X"])
        scaled = rowscale.normalize(counts, "sum", target=1e4, dtype=np.float32)
        anndata.io.write_elem(file.require_group("layers"), "per_10k", scaled)


def make_file(path, n_cells):
    """Each cell has counts for a tenth of the genes."""

    def make_chunk(block):
        shape = len(block), GENES // 10
        genes = np.tile(np.arange(0, GENES, 10, dtype=np.int32), len(block))
        counts = np.random.default_rng(0).integers(1, 9, shape, np.int32).ravel()
        starts = np.arange(0, counts.size + 1, shape[1], dtype=np.int32)
        return scipy.sparse.csr_matrix((counts, genes, starts), block.shape)

    shape = da.empty((n_cells, GENES), chunks=(CHUNK, -1), dtype=np.int8)
    meta = scipy.sparse.csr_matrix((0, 0), dtype=np.int32)
    anndata.AnnData(shape.map_blocks(make_chunk, meta=meta)).write_h5ad(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="gets the layer 'per_10k'")
    parser.add_argument("--cells", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.file or Path(folder, "counts.h5ad")
        if not options.file:
            make_file(path, options.cells)
        size, start = path.stat().st_size, time.perf_counter()
        add_normalized_layer(path)
        seconds = time.perf_counter() - start
        with h5py.File(path) as file:
            layer = anndata.experimental.read_elem_lazy(file["layers/per_10k"])
            totals = rowscale.norms(layer, "sum").compute()
    assert np.allclose(totals[totals != 0], 1e4)
    print(f"{size / 1e9:.1f} GB in {seconds:.1f} s; {len(totals):,} cells sum to 10,000")


if __name__ == "__main__":
    main()
