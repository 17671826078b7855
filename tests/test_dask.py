import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from rowscale import center_and_rescale, rescale_data, scale_columns, scale_rows
from rowscale._operands.dask import _Call, _transform_chunk

from .support import (
    assert_same,
    default_thread_count,
    laid_out,
    peak_bytes,
    scaled,
    sparse,
    values,
    weights,
)


def nothing_computed():
    return dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early"))


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i2"])
@pytest.mark.parametrize("lazy_y", [False, True])
@pytest.mark.parametrize("lazy_weights", [False, True])
def test_dense_chunks_match_numpy(dtype, lazy_y, lazy_weights):
    X, y, w = values((50, 7), dtype), values(50, dtype), weights(50)
    arguments = (
        da.from_array(X, chunks=((20, 0, 30), (3, 4))),
        da.from_array(y, chunks=13) if lazy_y else y,
        da.from_array(w, chunks=7) if lazy_weights else w,
    )
    with nothing_computed():
        rescaled, centered = rescale_data(*arguments), center_and_rescale(*arguments)
    assert rescaled[0].chunks == centered.X.chunks == arguments[0].chunks
    assert isinstance(rescaled[1], da.Array) == (lazy_y or lazy_weights)
    for actual, expected in zip(rescaled, rescale_data(X, y, w), strict=True):
        assert actual.dtype == expected.dtype
        assert_same(actual, expected)
    for actual, expected in zip(centered, center_and_rescale(X, y, w), strict=True):
        assert actual.dtype == expected.dtype
        assert_allclose(np.asarray(actual), expected, rtol=2e-7, atol=1e-10)


@pytest.mark.parametrize("convert", [np.asarray, list, lambda f: da.from_array(f[:, None], 2)])
def test_plain_factors(convert):
    X = values((5, 5))
    for axis, function in enumerate([scale_rows, scale_columns]):
        result = function(da.from_array(X, chunks=(2, 3)), convert(values(5)))
        assert_same(result.compute(), scaled(X, values(5), axis))


def test_scalars_and_one_dimension():
    X = da.ones(5, chunks=2)
    assert scale_columns(X, 3).compute().tolist() == [3] * 5
    assert scale_rows(X, X.sum()).compute().tolist() == [5] * 5
    assert rescale_data(X, None, None)[2].compute().tolist() == [1] * 5
    assert scale_rows(np.ones(5), X * 2).tolist() == [2] * 5


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csr_array, sp.csc_array, sp.coo_array])
def test_sparse_chunks_keep_their_type_and_are_no_matrix_product(kind):
    full, w = sparse((4, 4), density=0.7).toarray(), weights(4)
    X = da.from_array(full, chunks=2).map_blocks(kind, meta=kind((0, 0)))
    for result, expected in [
        (rescale_data(X, None, da.from_array(w, 3))[0], scaled(full, np.sqrt(w))),
        (scale_columns(X, w), scaled(full, w, 1)),
    ]:
        assert type(result._meta) is type(X._meta)
        chunks = dask.compute(*result.to_delayed().tolist())
        assert {type(chunk) for row in chunks for chunk in row} == {kind}
        assert_same(sp.bmat(chunks).toarray(), expected)
    with pytest.raises(TypeError, match="centring needs dense chunks"):
        center_and_rescale(X, None, w).X.compute()


def test_chunks_that_are_not_what_the_array_declares():
    X = da.ones((4, 2), chunks=2).map_blocks(sp.csr_array, meta=np.empty((0, 0)))
    with pytest.raises(TypeError, match="centring needs dense chunks"):
        center_and_rescale(X, None, 1).X.compute()
    X = da.ones((4, 2), chunks=2).map_blocks(lambda x: x[:1], meta=np.empty((0, 0)))
    for function in (rescale_data, center_and_rescale):
        with pytest.raises(ValueError, match=r"length 2, but X has 1 rows|chunk sizes"):
            function(X, None, 1)[0].compute()


def test_unknown_chunk_sizes_are_refused_with_the_way_out():
    def keep(x, rows):
        return da.from_array(x, chunks=3)[da.from_array(np.array(rows, bool), chunks=3)]

    X = keep(np.ones((6, 2)), [1, 0, 0, 1, 1, 1])
    w = keep(np.arange(6.0) ** 2, [1, 1, 1, 1, 0, 0])
    with pytest.raises(ValueError, match=r"X has unknown chunk sizes.*compute_chunk_sizes"):
        rescale_data(X, None, w)
    with pytest.raises(ValueError, match="sample_weight has unknown chunk sizes"):
        rescale_data(X.compute_chunk_sizes(), None, w)
    result = rescale_data(X, None, w.compute_chunk_sizes())[0]
    assert result.compute()[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("function", [rescale_data, center_and_rescale])
def test_persisted_chunks_are_never_written(function):
    X = da.from_array(values((6, 2)), chunks=2).persist()
    result = function(X, None, weights(6))[0]
    assert_same(result.compute(), result.compute())
    assert_same(X.compute(), values((6, 2)))
    with pytest.raises(TypeError, match="X is a Dask array"):
        function(X, None, 4, inplace=True)


def test_numpy_arguments_count_as_they_were_at_the_call():
    X, factors, y = da.ones(3, chunks=2), np.full(3, 4.0), np.ones(3)
    results = scale_rows(X, factors), rescale_data(X, y, X * 16)[1]
    factors[:] = y[:] = 0
    assert [x.tolist() for x in dask.compute(*results)] == [[4] * 3] * 2


def test_bad_weights_raise_at_once_or_at_compute_time():
    X, w = da.ones((9, 2), chunks=4), np.array([1.0] * 7 + [-1, 1])
    with pytest.raises(ValueError, match="position 7"):
        rescale_data(X, None, w)
    with pytest.raises(ValueError, match="length 8, but X has 9 rows"):
        rescale_data(X, None, da.ones(8))
    lazy = da.from_array(w, chunks=3)
    for result in (*rescale_data(X, X, lazy), *center_and_rescale(X, X, lazy)):
        with pytest.raises(ValueError, match="position 7"):
            result.compute()
    result = center_and_rescale(X, None, da.zeros(9))
    with pytest.raises(ValueError, match="sums to zero"):
        result.X.compute()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_on_a_cluster_of_two_processes():
    from distributed import Client, LocalCluster

    X, y, w = values((4000, 6)), values(4000), weights(4000)
    lazy = da.from_array(X, (500, 4)), da.from_array(y, 700), da.from_array(w, 900)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        assert list(client.run(default_thread_count).values()) == [1, 1]
        assert_same(rescale_data(*lazy)[0].compute(), scaled(X, np.sqrt(w)))
        actual = dask.compute(*center_and_rescale(*lazy))
        chunks = lazy[0].map_blocks(sp.csr_array, meta=sp.csr_array((0, 0)))
        assert_same(scale_rows(chunks, lazy[2]).compute().toarray(), scaled(X, w))
    for ours, expected in zip(actual, center_and_rescale(X, y, w), strict=True):
        assert_allclose(ours, expected, atol=1e-13)


@pytest.mark.parametrize("layout", ["unaligned", "strided"])
def test_vectors_as_they_may_come_off_the_network(layout):
    X, roots, offsets = values((9, 4)), weights(9), values(4)
    result = _transform_chunk(
        _Call("X", None, None), 0, X, laid_out(roots, layout), laid_out(offsets, layout)
    )
    assert_same(result, (X - offsets) * roots[:, None])


@pytest.mark.parametrize(
    "call",
    [
        lambda X: scale_rows(X, 2.0),
        lambda X: rescale_data(X, None, 4)[0],
        lambda X: center_and_rescale(X, X, None).y,
        lambda X: scale_columns(X, np.arange(10)),
    ],
)
def test_a_scalar_stays_a_scalar_and_task_names_repeat(call):
    X = da.ones((10**10, 10), chunks=(10**7, 10))
    with nothing_computed():
        assert peak_bytes(lambda: call(X)) < 10**7
        assert call(X).name == call(X).name


def test_task_names_follow_the_values():
    X = da.ones(4, chunks=2)
    results = [scale_rows(X, factors) for factors in (2, 3, [2, 2, 2, 5], [2, 2, 2, 7])]
    assert [x[-1] for x in dask.compute(*results)] == [2, 3, 5, 7]
