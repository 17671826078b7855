import sys
import warnings
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model as lm
from sklearn.linear_model import _base, _ridge
from sklearn.utils import all_estimators
from sklearn.utils.validation import has_fit_parameter

from rowscale.sklearn import _preparation, patch, patched, unpatch

from .support import (
    laid_out,
    peak_bytes,
    run_script,
    sparse,
    unchanged,
    values,
    weights,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
STORAGES = ["C", "F", "float32", "csr", "csc"]


def problem(storage, shape=(120, 8), n_targets=None):
    X = sparse(shape, density=0.6)
    y = X @ values(shape[1], seed=2) + values(shape[0], seed=3) / 9 + 3
    if n_targets:
        y = np.column_stack([y * k for k in range(1, n_targets + 1)])
    if storage in ("csr", "csc"):
        return X.asformat(storage), y, weights(shape[0])
    if storage == "float32":
        return X.toarray().astype("f4"), y.astype("f4"), weights(shape[0], "f4")
    return laid_out(X.toarray(), storage), y, weights(shape[0])


def bindings():
    return {
        (path, name): value
        for path, module in list(sys.modules.items())
        if path.startswith("sklearn.") and ".tests" not in path
        for name, value in vars(module).items()
        if name in ("_preprocess_data", "_rescale_data", "_get_rescaled_operator")
    }


@pytest.fixture(autouse=True)
def stock():
    before = bindings()
    yield before
    unpatch()
    assert bindings() == before


def test_every_binding_is_replaced_and_restored(stock):
    patch()
    first = bindings()
    patch()
    assert bindings() == first
    assert len(first) == (8 if sklearn.__version__.startswith("1.8") else 7)
    assert all(first[key] is not stock[key] for key in stock)
    unpatch()
    assert bindings() == stock


def test_blocks_nest_overlap_and_survive_errors(stock):
    with patched():
        with pytest.raises(KeyError), patched():
            raise KeyError
        assert bindings() != stock
    assert bindings() == stock
    first, second = patched(), patched()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert bindings() != stock
    second.__exit__(None, None, None)
    assert bindings() == stock
    patch()
    with patched():
        pass
    assert bindings() != stock


@pytest.mark.parametrize(
    ("target", "name", "value"),
    [
        (sklearn, "__version__", "1.7.2"),
        (_ridge, "_preprocess_data", lambda X, y: None),
        (_ridge, "_rescale_data", None),
        (_base, "_rescale_data", lambda X, y, sample_weight, inplace=False: None),
    ],
)
def test_an_unexpected_scikit_learn_is_left_alone(target, name, value):
    with pytest.MonkeyPatch.context() as changes:
        changes.setattr(target, name, value)
        before = bindings()
        with pytest.raises(RuntimeError, match="cannot patch scikit-learn"):
            patch()
        assert bindings() == before


def assert_same_fit(model, X, y, w, tolerance):
    expected = sklearn.clone(model).fit(X.copy(), y.copy(), sample_weight=w.copy())
    with patched():
        model.fit(X, y, sample_weight=w)
    assert model.coef_.dtype == expected.coef_.dtype
    assert_allclose(model.coef_, expected.coef_, atol=tolerance)
    assert_allclose(model.intercept_, expected.intercept_, atol=tolerance)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("estimator", [lm.Ridge, lm.LinearRegression])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_targets", [None, 2])
@pytest.mark.parametrize("shape", [(120, 8), (20_000, 20)])
@pytest.mark.parametrize("bootstrap", [False, True])
def test_fits_agree(storage, estimator, fit_intercept, n_targets, shape, bootstrap):
    X, y, w = problem(storage, shape, n_targets)
    w = np.random.default_rng(0).poisson(1, len(w)) if bootstrap else w
    with unchanged(X, y, w):
        model = estimator(fit_intercept=fit_intercept, tol=1e-10)
        assert_same_fit(model, X, y, w, 1e-3 if storage == "float32" else 1e-7)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("estimator", [lm.Ridge, lm.LinearRegression])
def test_the_kernels_do_the_work(storage, estimator, monkeypatch):
    X, y, w = problem(storage)
    for name in ("mean_variance_axis", "_average", "get_namespace"):
        monkeypatch.setattr(_base, name, pytest.fail)
    monkeypatch.setattr(_base.LinearModel, "_set_intercept", lambda *_: None)
    with patched():
        assert estimator().fit(X, y, sample_weight=w).coef_.shape == (8,)


ESTIMATORS = [
    estimator
    for _, estimator in all_estimators()
    if estimator.__module__.rpartition(".")[2]
    in ("_base", "_ridge", "_bayes", "_least_angle", "_coordinate_descent", "_omp")
    and estimator.__module__.startswith("sklearn.linear_model")
]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_no_estimator_overwrites_its_input(estimator, storage, fit_intercept):
    model = estimator(fit_intercept=fit_intercept)
    X, y, w = problem(storage, n_targets=2 if "MultiTask" in estimator.__name__ else None)
    if sp.issparse(X) and not model.__sklearn_tags__().input_tags.sparse:
        X = X.toarray()
    if sklearn.base.is_classifier(model):
        y = (y > 3).astype(int)
    options = {"sample_weight": w} if has_fit_parameter(model, "sample_weight") else {}
    with patched(), unchanged(X, y, w), warnings.catch_warnings(action="ignore"):
        model.fit(X, y, **options)


@pytest.mark.parametrize("w_dtype", ["f8", "i8"])
@pytest.mark.parametrize("kernels_take_it", [True, False])
def test_lasso_cv_without_intercept_keeps_an_f_ordered_X(w_dtype, kernels_take_it, monkeypatch):
    X, y, w = problem("F")
    if not kernels_take_it:
        monkeypatch.setattr(_preparation, "_kernels_take", lambda *_: False)
    with unchanged(X):
        model = lm.LassoCV(fit_intercept=False)
        with patched():
            model.fit(X, y, sample_weight=(w + 1).astype(w_dtype))


@pytest.mark.parametrize("estimator", [lm.Lasso, lm.LassoCV, lm.BayesianRidge, lm.RidgeCV])
@pytest.mark.parametrize("storage", ["C", "F"])
def test_other_models_agree(estimator, storage):
    options = {"alpha": 0.001} if estimator is lm.Lasso else {}
    assert_same_fit(estimator(**options), *problem(storage), 1e-7)


@pytest.mark.parametrize("estimator", [lm.Ridge, lm.LinearRegression])
@pytest.mark.parametrize("storage", STORAGES)
def test_copy_X_false_gives_up_only_a_dense_X(estimator, storage):
    X, y, w = problem(storage)
    before = X.copy()
    with unchanged(y, w):
        assert_same_fit(estimator(copy_X=False, tol=1e-10), X, y, w, 1e-4)
    assert ((before != X).sum() == 0) == sp.issparse(X)


@pytest.mark.parametrize("storage", STORAGES)
def test_the_second_call_never_takes_the_users_arrays(storage):
    X, y, w = problem(storage)
    with patched(), warnings.catch_warnings(action="ignore"):
        # This solver skips the second call, which leaves the hand-over unclaimed.
        lm.Ridge(solver="sag", copy_X=False).fit(X, y, sample_weight=w)
        with unchanged(X, y, w):
            lm.ridge_regression(X, y, 1.0, sample_weight=w)
            _base._rescale_data(X, y, w, inplace=True)


@pytest.mark.parametrize("storage", ["C", "csr"])
def test_ridge_needs_little_more_than_one_copy(storage):
    X, y, w = problem(storage, (50_000, 60))
    size = X.nbytes if storage == "C" else X.data.nbytes + X.indices.nbytes
    with patched():
        assert peak_bytes(lambda: lm.Ridge().fit(X, y, sample_weight=w)) < 1.25 * size


@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.csr_matrix, sp.csc_matrix])
def test_sparse_results_have_the_stock_class(interface, kind):
    X, y, w = problem("csr")
    w[::2] = 0
    has_setting = "sparse_interface" in sklearn.get_config()
    with sklearn.config_context(sparse_interface=interface) if has_setting else nullcontext():
        expected = _base._rescale_data(kind(X), y, w)[0]
        with patched():
            actual = _base._rescale_data(kind(X), y, w)[0]
    assert (type(actual), actual.nnz) == (type(expected), expected.nnz)


def test_bad_input_gets_scikit_learns_own_errors():
    X, y, w = problem("C")
    X[-1, -1], w[-1] = np.inf, 0
    with patched(), unchanged(X), pytest.raises(ValueError, match="contains infinity"):
        _base._preprocess_data(X, y, fit_intercept=True, copy=False, sample_weight=w)


@pytest.mark.parametrize("convert", [np.int64, np.float32, sp.coo_array, np.ndarray.tolist])
def test_other_input_still_fits(convert):
    X, y, w = problem("C")
    X = convert(np.round(X * 100))
    expected = lm.LinearRegression().fit(X, y, sample_weight=w).coef_
    with patched():
        actual = lm.LinearRegression().fit(X, y, sample_weight=w).coef_
    assert_allclose(actual, expected, atol=1e-6)


def test_the_module_loads_on_first_use():
    script = "import rowscale; rowscale.sklearn.patch(); print(hasattr(rowscale, 'x'))"
    assert run_script(script) == "False"


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_folds_given_as_slices_are_not_written_through(fit_intercept):
    X, y, w = problem("C")
    model = lm.LassoCV(fit_intercept=fit_intercept, cv=[(slice(60), slice(60, None))])
    with patched(), unchanged(X, y):
        model.fit(X, y, sample_weight=w)
