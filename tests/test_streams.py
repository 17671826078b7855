"""Data that comes in pieces: Arrow tables and batches, and Dask frames."""

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import duckdb
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import rowscale
from rowscale import gram, lstsq, norms, scale_rows, summarize

from .support import NORMS, assert_same_fits, peak_bytes, sparse, values, weights
from .test_dask import nothing_computed
from .test_summaries import assert_same_results

FEATURES = ["time", "count", "share"]


def sales(n):
    columns = {"time": np.arange(n) / 7, "count": values(n, "i2"), "share": values(n, "f4")}
    shops = pd.Categorical.from_codes(np.arange(n) * 3 // n, ["z", "v", "u"], ordered=True)
    return pd.DataFrame(columns | {"y": values(n, seed=2), "w": weights(n), "shop": shops})


def in_chunks(table, *lengths):
    starts = np.cumsum([0, *lengths])
    return pa.concat_tables([table[x] for x in map(slice, starts, [*starts[1:], None])])


@pytest.mark.parametrize("lengths", [(), (1, 0, 5000, 7, 9), (100,) * 99], ids=len)
def test_arrow_tables(lengths):
    frame = sales(12_000)
    table = in_chunks(pa.table(frame), *lengths)
    X, y, w = frame[FEATURES], frame["y"], frame["w"]
    assert_same_fits((table.select(FEATURES), table["y"], table["w"]), (X, y, w))
    summary = summarize(table.select(FEATURES), table["y"], table.select(["w", "time"]))
    assert_same_results(summary, X, y, frame[["w", "time"]])
    assert summary.columns == FEATURES
    summary = summarize(table.select(FEATURES), table["y"], groups=table["shop"])
    assert_same_results(summary, X, y, None, groups=frame["shop"])
    for norm in NORMS:
        for axis in (0, 1):
            assert_allclose(
                norms(table.select(FEATURES), norm, axis=axis),
                norms(X, norm, axis=axis),
                1e-12,
                1e-11,
            )


def test_arrow_batches_arrays_and_nulls():
    batch = pa.record_batch(
        {"a": [1, 2, None, 4], "b": [True, False, None, True], "c": [*"wxyz"]}
    )
    assert_allclose(
        lstsq(batch.select(["a", "b"]), [2, 4, 0, 8], [1, 1, 0, 1]).coef, [2, 0], atol=1e-14
    )
    assert_allclose(norms(batch["a"], "l1", axis=0), [7])
    assert_allclose(gram(batch["a"][:2].cast(pa.decimal128(21, 2))).XtX, [[5]])
    with pytest.raises(ValueError, match=r"nan in row 2, column 0 \('a'\)"):
        summarize(batch.select(["a"]))
    with pytest.raises(TypeError, match="column 'c' of X has dtype string"):
        summarize(batch)
    with pytest.raises(ValueError, match="sample_weight has a missing value at position 2"):
        gram(np.ones(4), None, batch["a"])
    with pytest.raises(TypeError, match=r"polars\.from_arrow"):
        scale_rows(batch.select(["a"]), 2)
    late = in_chunks(pa.table({"a": np.where(np.arange(10_000) == 9000, np.inf, 1)}), 5000)
    with pytest.raises(ValueError, match="inf in row 9000"):
        summarize(late)


@pytest.mark.parametrize("lengths", [(), (10_000,) * 9, (500,) * 199], ids=len)
def test_an_arrow_table_is_not_copied(lengths):
    table = in_chunks(pa.table({str(k): values(100_000, seed=k) for k in range(20)}), *lengths)
    y, pool = values(100_000), pa.proxy_memory_pool(before := pa.default_memory_pool())
    lstsq(table[:50], y[:50])
    pa.set_memory_pool(pool)
    try:
        peak = peak_bytes(lambda: (lstsq(table, y), norms(table)))
    finally:
        pa.set_memory_pool(before)
    assert peak + pool.max_memory() < table.nbytes / 4


def test_a_query_is_refused_with_the_line_that_streams_it():
    frame = sales(100)
    table = pa.table(frame)
    for query, way in [
        (pl.from_arrow(table).lazy(), "collect_batches"),
        (table.to_reader(), ""),
    ]:
        way = f".{way}()" if hasattr(query, way) else ""
        with pytest.raises(
            TypeError, match=r"sum\(rowscale\.summarize\(batch\.select"
        ) as error:
            summarize(query)
        assert str(error.value).endswith(f"in query{way})")


def test_a_duckdb_query():
    frame = sales(100)
    query = duckdb.from_df(frame)
    with pytest.raises(TypeError) as error:
        summarize(query)
    line = str(error.value).partition(", with ")[2]
    scope = {
        "rowscale": rowscale,
        "query": query,
        "features": FEATURES,
        "target": "y",
    }
    assert_same_results(eval(line, scope), frame[FEATURES], frame["y"], None)


def filtered(frame):
    return frame[(frame["y"] > -1) & ~frame["time"].between(10, 30)]


@pytest.mark.parametrize("kind", ["frames", "arrays", "mixed"])
def test_dask_data_of_unknown_length(kind):
    rows, lazy = filtered(sales(600)), filtered(dd.from_pandas(sales(600), 12))
    X, y, w = lazy[FEATURES].astype(float), lazy["y"], lazy["w"]
    X = X if kind == "frames" else X.to_dask_array()
    y, w = (x.to_dask_array() if kind == "arrays" else x for x in (y, w))
    with nothing_computed():
        summaries = summarize(X, y, w), summarize(X, y, 2, groups=lazy["shop"])
        lstsq(X, y, w), gram(X, y, w)
    single, grouped = dask.compute(*summaries)
    reference = rows[FEATURES].astype(float), rows["y"]
    assert_same_results(single, *reference, rows["w"])
    assert_same_results(grouped, *reference, 2, groups=rows["shop"])
    assert single.columns == (FEATURES if kind == "frames" else None)
    assert_same_fits((X, y, w), (*reference, rows["w"]), lambda x: dask.compute(x)[0])


@pytest.mark.parametrize("convert", [np.array, pd.Categorical, lambda x: da.from_array(x, 17)])
def test_groups_of_a_dask_array(convert):
    frame, labels = sales(90), np.repeat([*"vuzv"], [20, 20, 30, 20])
    X, y = frame[FEATURES].to_numpy(), frame[["y"]]
    summary = summarize(da.from_array(X, (25, 2)), y, groups=convert(labels))
    assert_same_results(summary.compute(), X, y, None, groups=labels)
    assert_allclose(summary.lstsq().compute().coef, lstsq(X, y, groups=labels).coef)


def test_dask_partitions_that_do_not_pair_up():
    frame = sales(60)
    lazy = dd.from_pandas(frame, 3)
    X, y = lazy[FEATURES], lazy["y"]
    for arguments, message in [
        ((X, frame["y"]), "y is in memory"),
        ((X, y.repartition(npartitions=2)), "y has 2 partitions of rows and X has 3"),
        ((X.astype({"count": "string"}), y), "column 'count' of X"),
        ((frame[FEATURES], y), r"y\.compute\(\)"),
    ]:
        with nothing_computed(), pytest.raises((TypeError, ValueError), match=message):
            summarize(*arguments)
    with pytest.raises(ValueError, match="rows, but y has"):
        summarize(X, y[y > 0]).compute()


def test_parquet_files_on_a_cluster_of_processes(tmp_path):
    frame = sales(2000)
    dd.from_pandas(frame, 20).to_parquet(tmp_path)
    lazy, rows = filtered(dd.read_parquet(tmp_path)), filtered(frame)
    summary = summarize(lazy[FEATURES], lazy["y"], lazy["w"], groups=lazy["shop"])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(2, threads_per_worker=1, **options) as cluster, Client(cluster):
        summary = summary.compute()
    assert_same_results(summary, rows[FEATURES], rows["y"], rows["w"], groups=rows["shop"])


def test_a_matrix_in_an_anndata_file(tmp_path):
    X = sparse((50, 4))
    anndata.AnnData(X).write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", "r")
    with pytest.raises(TypeError, match="read_elem_lazy"):
        summarize(backed.X)
    backed.file.close()
    with h5py.File(tmp_path / "cells.h5ad") as file:
        summary = summarize(anndata.experimental.read_elem_lazy(file["X"], (20, 4))).compute()
    assert_same_results(summary, X, None, None)


def test_dask_chunks_of_pydata_sparse():
    pydata, X = pytest.importorskip("sparse"), sparse((50, 4)).toarray()
    lazy = da.from_array(X, (20, 4)).map_blocks(pydata.COO)
    with pytest.raises(TypeError, match="tocsr"):
        summarize(lazy)
    lazy = lazy.map_blocks(lambda x: x.tocsr(), meta=sp.csr_array((0, 0)))
    assert_same_results(summarize(lazy).compute(), X, None, None)
