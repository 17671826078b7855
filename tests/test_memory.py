import numpy as np
import pytest
import scipy.sparse as sp

from rowscale import center_and_rescale, rescale_data, scale_columns, scale_rows

from .support import (
    ARRAY_FORMATS,
    assert_same,
    laid_out,
    options_for,
    peak_bytes,
    run_script,
    scaled,
    sparse,
    values,
    weights,
)

N, MB = 240_000, 1_000_000


def large(kind, dtype):
    if kind not in ARRAY_FORMATS:
        return laid_out(values((N, 12), dtype), kind)
    diagonals = sp.dia_array((values((12, N), dtype), range(12)), shape=(N, N))
    return diagonals.tobsr((2, 2)) if kind == "bsr" else diagonals.asformat(kind)


@pytest.mark.parametrize("mode", ["inplace", "out"])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, "f4") for kind in [*ARRAY_FORMATS, "C", "F", "strided", "unaligned"]),
        *(("C", dtype) for dtype in ["f2", ">f8", "c16", "g"]),
        ("csr", "c8"),
    ],
)
def test_only_the_roots_are_allocated(kind, dtype, mode):
    X, y, w = large(kind, dtype), values(N), weights(N)
    center_and_rescale(sp.eye(2), None, 1)  # loads the modules
    options = options_for(mode, X, y)
    assert peak_bytes(lambda: rescale_data(X, y, w, **options)) < w.nbytes + MB
    offsets = 16 * X.shape[1] if X.dtype.kind == "c" else 8 * X.shape[1]
    roots = w.nbytes * (2 if sp.issparse(X) else 1)  # the operator keeps its own
    assert peak_bytes(lambda: center_and_rescale(X, y, w, **options)) < (
        roots + 2 * offsets + MB
    )
    options, factors = options_for(mode, X), weights(X.shape[1])
    assert peak_bytes(lambda: scale_rows(X, w, **options)) < MB
    assert peak_bytes(lambda: scale_columns(X, factors, **options)) < MB


@pytest.mark.parametrize("kind", ["csr", "csc", "C"])
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_a_copy_adds_only_the_result(kind, dtype):
    X, w = large(kind, dtype), weights(N)
    result = scale_rows(X, w)
    arrays = [result] if kind == "C" else [result.data, result.indices, result.indptr]
    assert peak_bytes(lambda: scale_rows(X, w)) < sum(a.nbytes for a in arrays) + MB


@pytest.mark.parametrize("is_sparse", [False, True])
def test_memory_maps_are_written_through(tmp_path, is_sparse):
    X, w = sparse((500, 30)) if is_sparse else values((500, 30)), weights(500)
    expected = scaled(X, w)

    def mapped(name, mode):
        data = np.load(tmp_path / name, mmap_mode=mode)
        if not is_sparse:
            return data
        return sp.csr_array((data, X.indices, X.indptr), shape=X.shape)

    for name in ("source.npy", "target.npy"):
        np.save(tmp_path / name, X.data if is_sparse else X)
    scale_rows(mapped("source.npy", "r"), w, out=mapped("target.npy", "r+"))
    scale_rows(mapped("source.npy", "r+"), w, inplace=True)
    for name in ("source.npy", "target.npy"):
        assert_same(np.load(tmp_path / name), expected)


def test_no_optional_library_is_loaded():
    script = """
        import sys, rowscale
        rowscale.center_and_rescale([[1], [2]], [1, 2], [1, 2])
        optional = "sklearn pandas polars dask torch jax cupy array_api_compat scipy"
        print([name for name in optional.split() if name in sys.modules])
    """
    assert run_script(script) == "[]"


def test_a_masked_out_is_compared_in_pieces():
    X, w = np.ma.array(values((N, 12)), mask=values((N, 12), "?")), weights(N)
    out = X.copy()
    assert peak_bytes(lambda: scale_rows(X, w, out=out)) < MB
    out.mask[-1, -1] ^= True
    with pytest.raises(ValueError, match="same mask"):
        scale_rows(X, w, out=out)


@pytest.mark.parametrize("format", ARRAY_FORMATS)
def test_a_sparse_y_is_centred_straight_into_its_result(format):
    X, y, w = values(20_000), sparse((20_000, 30), format, "i2"), weights(20_000)
    out = np.empty(X.shape), laid_out(np.full(y.shape, np.nan), "strided")
    assert peak_bytes(lambda: center_and_rescale(X, y, w, out=out)) < w.nbytes + MB
    assert peak_bytes(lambda: center_and_rescale(X, y, w)) < out[1].nbytes + 2 * w.nbytes + MB
    expected = center_and_rescale(X, y.toarray(), w).y
    np.testing.assert_allclose(out[1], expected, atol=1e-9)
