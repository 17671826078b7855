"""Contenders on other libraries' containers: rowscale, and what users write today."""

from importlib import import_module

import numpy as np

import rowscale


def ours(case, X, y, weights):
    X, y, weights = _convert(case.container, X, y, weights)
    return lambda: _finish(case.container, rowscale.rescale_data(X, y, weights)[:2])


def reference(case, X, y, weights):
    X, y, weights = _convert(case.container, X, y, weights)

    def call():
        if case.container == "pandas":
            s = np.sqrt(weights)
            return X.mul(s, axis=0), y * s
        if case.container == "polars":
            s = weights.sqrt()
            return X.select(import_module("polars").all() * s), y * s
        s = weights**0.5
        return _finish(case.container, (X * s[:, None], y * s))

    return call


def _convert(container, X, *vectors):
    if container in ("pandas", "polars"):
        library = import_module(container)
        return library.DataFrame(X), *map(library.Series, vectors)
    if container == "dask":
        da = import_module("dask.array")
        return (da.from_array(x, chunks=len(X) // 8).persist() for x in (X, *vectors))
    library = import_module("jax.numpy" if container == "jax" else container)
    return map(library.asarray, (X, *vectors))


def _finish(container, results):
    """Wait for the libraries that return before the work is done."""
    if container == "dask":
        return import_module("dask").persist(*results)
    if container == "jax":
        return import_module("jax").block_until_ready(results)
    return results
