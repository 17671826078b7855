import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model as lm
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

import rowscale.sklearn as ours
from rowscale.sklearn import _choice, _routes, patch, patched, unpatch

from .designs import design
from .exact import exact_fit, exact_loss
from .support import peak_bytes, run_script, sparse, unchanged, values, weights

NAMES = ["LinearRegression", "Ridge", "Lasso", "ElasticNet"]
MODELS = pytest.mark.parametrize("name", NAMES)
STORAGES = {
    "C": np.array,
    "F": np.asfortranarray,
    "float32": np.float32,
    "int": lambda X: np.int16(X * 9),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x").astype({"x0": "f4", "x1": "?"}),
    "polars": pl.DataFrame,
    "polars32": lambda X: pl.DataFrame(np.float32(X)),
    "csr": sp.csr_matrix,
    "csr32": lambda X: sp.csr_array(np.float32(X)),
}


def problem(storage="C", shape=(9000, 8), y_shape=()):
    X = STORAGES[storage](sparse(shape, density=0.6).toarray() * 3)
    full = X.toarray() if sp.issparse(X) else np.asarray(X, float)
    y = full @ values((shape[1], *y_shape), seed=2) + values((shape[0], *y_shape), seed=3) + 3
    return X, y, weights(shape[0])


def pair(name, **parameters):
    if name in ("Lasso", "ElasticNet"):
        parameters = {"alpha": 0.02} | parameters
    return (getattr(module, name)(**parameters) for module in (ours, lm))


def fits():
    return {
        model: vars(model).get("fit") for model in vars(lm).values() if isinstance(model, type)
    }


@pytest.fixture(autouse=True)
def stock():
    before = fits()
    yield before
    unpatch()
    assert fits() == before


@pytest.fixture
def one_pass(monkeypatch):
    """The models that took a route of ours."""
    models, note = [], _routes.validate_data
    monkeypatch.setattr(
        _routes,
        "validate_data",
        lambda *x, **options: models.append(x[0]) or note(*x, **options),
    )
    return models


def assert_same_model(model, expected, tolerance=1e-9):
    assert vars(model).keys() == vars(expected).keys()
    for name, theirs in vars(expected).items():
        value = getattr(model, name)
        assert (type(value), np.shape(value)) == (type(theirs), np.shape(theirs)), name
        assert getattr(value, "dtype", None) == getattr(theirs, "dtype", None), name
        if np.asarray(theirs).dtype.kind == "f":
            assert_allclose(value, theirs, tolerance, tolerance, err_msg=name)
        elif name != "n_iter_" or tolerance < 1e-8:
            assert np.array_equal(value, theirs), name


@MODELS
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("y_shape", [(), (1,), (2,)])
@pytest.mark.parametrize("kind", ["none", "uniform", "bootstrap"])
def test_every_attribute_is_the_stock_one(
    name, storage, fit_intercept, y_shape, kind, one_pass
):
    X, y, w = problem(storage, y_shape=y_shape)
    w = {"none": None, "uniform": w, "bootstrap": np.random.default_rng(0).poisson(1, len(w))}[
        kind
    ]
    is_single = "32" in storage
    model, expected = pair(name, fit_intercept=fit_intercept, tol=1e-5 if is_single else 1e-10)
    with warnings.catch_warnings(action="ignore"):
        expected.fit(X, y, w)
    with unchanged(X if storage in ("C", "F", "csr") else None, y, w):
        assert model.fit(X, y, w) is model
    assert one_pass == [model]
    assert_same_model(
        model, expected, 1e-3 if is_single else 1e-7 if "csr" in storage else 1e-9
    )
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-2 if is_single else 1e-6)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LinearRegression", {"positive": True, "n_jobs": 2}),
        ("Ridge", {"alpha": np.array([0.1, 900])}),
        ("Ridge", {"positive": True, "tol": 1e-12}),
        *(
            ("Ridge", {"solver": x, "tol": 1e-13})
            for x in ("svd", "cholesky", "lsqr", "sparse_cg")
        ),
        ("Lasso", {"positive": True}),
        ("Lasso", {"precompute": True}),
        ("Lasso", {"selection": "random", "random_state": 3}),
        ("ElasticNet", {"l1_ratio": 0.1, "warm_start": True}),
    ],
)
def test_parameters_mean_the_same(name, parameters, one_pass):
    X, y, w = problem(y_shape=(2,))
    model, expected = pair(name, **parameters)
    for step in (1, -1):
        for each in (model, expected):
            each.fit(X, y, sample_weight=w[::step])
        assert_same_model(model, expected, 1e-6 if name == "Ridge" else 1e-9)
    assert len(one_pass) == 2


@MODELS
@pytest.mark.parametrize("flaw", [0, 1e-4, 1e-9])
def test_collinear_columns(name, flaw, one_pass):
    X, y, w = problem()
    X[:, 0], X[:, 1] = X[:, 2] + X[:, 3] + flaw * values(len(X)), 7
    model, expected = (x.fit(X, y, w) for x in pair(name))
    assert one_pass
    assert getattr(model, "rank_", None) == getattr(expected, "rank_", None)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)
    expected.coef_[1] = 0  # the stock fit may put its rounding on the constant column
    assert_allclose(model.coef_, expected.coef_, 1e-4, 1e-6)


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("y_shape", [(), (1,), (2,)])
def test_wide_sparse_X_is_iterated_to_the_tolerance(
    name, kind, fit_intercept, y_shape, one_pass
):
    X = kind(sp.random_array((12_000, 1500), density=0.005, rng=0))
    y, w = values((12_000, *y_shape)) + 1, weights(12_000)
    options = {"alpha": np.arange(1.0, 1 + y[0].size)} if name == "Ridge" else {}
    models = pair(name, fit_intercept=fit_intercept, tol=1e-11, **options)
    model, expected = (x.fit(X, y, w) for x in models)
    assert one_pass == [model]
    assert_same_model(model, expected, 1e-7)


def outcome(model, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.fit(*arguments, **options)
        except Exception as error:
            return type(error), str(error)
    return [warning.category for warning in caught], str(model.coef_.round(2) + 0)


def changed(array, value):
    array = array.copy()
    array[5] = value
    return array


@MODELS
@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
def test_errors_and_warnings_are_the_stock_ones(name, convert):
    X, y, w = problem()
    for parameters, *data in [
        ({}, changed(X, np.nan), y, w),
        ({}, changed(X, np.inf), y, changed(w, 0)),
        ({}, X, changed(y, np.nan), changed(w, 0)),
        ({}, X, y, changed(w, -1)),
        ({}, X, y, changed(w, np.nan)),
        ({}, X, y, 0 * w),
        ({}, np.float32(X), y, 1e-50 * w),
        ({}, X, y, w[:, None]),
        ({}, X, y, 2),
        ({}, X, y[1:], w),
        ({}, X, None, w),
        ({}, X * 1j, y, w),
        ({"tol": -1}, X, y, w),
        ({"fit_intercept": 1}, X, y, w),
        ({"positive": True}, X, y, w),
        *([] if name == NAMES[0] else [({"alpha": x}, X, y, w) for x in (-1, 0, np.ones(3))]),
        *([({"max_iter": 1, "tol": 1e-12}, X, y, w)] if name in NAMES[2:] else []),
        *([({"solver": x}, X, y, w) for x in ("svd", "lbfgs", "?")] if name == "Ridge" else []),
    ]:
        actual, expected = (
            outcome(x, convert(data[0]), *data[1:]) for x in pair(name, **parameters)
        )
        assert actual == expected, parameters
    actual, expected = (outcome(x, X, y, weights=w) for x in pair(name))
    assert actual == expected


@MODELS
def test_frames_are_matched_by_position_and_keep_their_names(name, one_pass):
    X, y, w = problem("pandas")
    y, w = pd.Series(y, X.index[::-1]), pd.Series(w, X.index + 5)
    model, expected = (x.fit(X, y, w) for x in pair(name))
    assert_same_model(model, expected)
    assert not hasattr(model.fit(X.to_numpy(float), y), "feature_names_in_")
    assert len(one_pass) == 2


@MODELS
def test_cloning_pickling_pipelines_and_routing(name, one_pass):
    X, y, w = problem(shape=(12_000, 8))
    searches = []
    with sklearn.config_context(enable_metadata_routing=True):
        for model in pair(name):
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
            steps = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
            grid = {f"{name.lower()}__fit_intercept": [False, True]}
            steps.set_score_request(sample_weight=True)
            search = GridSearchCV(steps, grid, cv=2).fit(X, y, sample_weight=w)
            searches.append(pickle.loads(pickle.dumps(search)))
    assert len(one_pass) == 5
    assert type(searches[0].best_estimator_[-1]) is getattr(ours, name)
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches))
    bags = (BaggingRegressor(x, 2, random_state=0).fit(X, y) for x in pair(name))
    assert_allclose(*(bag.predict(X) for bag in bags))


@MODELS
@pytest.mark.parametrize("storage", ["C", "csr", "pandas"])
def test_a_fit_allocates_under_a_quarter_of_X(name, storage):
    X, y, w = problem(storage, (100_000, 34))
    model, _ = pair(name)
    assert peak_bytes(lambda: model.fit(X, y, changed(w, 0))) < 100_000 * 34 * 7 / 4


@pytest.mark.parametrize("n_rows", [50, 30_000])
def test_a_large_constant_float32_column(n_rows):
    for seed in range(30):
        x, w = values(n_rows, seed=seed) * 3, weights(n_rows, seed=seed)
        X, y = np.float32(np.column_stack([x, np.full(n_rows, 1.7e10)])), 2 * x + 1
        model, expected = (each.fit(X, y, w) for each in pair("LinearRegression"))
        assert_allclose(model.predict(X), y if n_rows > 50 else expected.predict(X), atol=1e-5)


@pytest.mark.parametrize("n_rows", [120, 9000])
def test_sag_takes_int64_indices(n_rows):
    X, y, w = problem("csr", (n_rows, 8))
    X.indices, X.indptr = X.indices.astype("i8"), X.indptr.astype("i8")
    model = lm.Ridge(solver="sag", fit_intercept=False, random_state=0)
    expected = outcome(model, X, y, w)
    with patched():
        assert outcome(model, X, y, w) == expected


@pytest.mark.parametrize("n_rows", [120, 9000])
def test_copy_X_false_writes_and_copies_no_more_than_stock(n_rows):
    X, y, w = problem("F", (n_rows, 8))
    with patched(), unchanged(X, y, w):
        lm.Ridge(copy_X=False, fit_intercept=False).fit(X, y, w)
    X, y, w = problem("F", (n_rows, 300))
    lasso = lm.Lasso(0.1, copy_X=False, fit_intercept=False)
    before = peak_bytes(lambda: lasso.fit(X, y, w))
    with patched():
        assert peak_bytes(lambda: lasso.fit(X, y, w)) < before + 10_000


@pytest.mark.parametrize("model", [lm.LassoCV, lm.ElasticNetCV])
@pytest.mark.parametrize("convert", [np.asfortranarray, np.array, pd.DataFrame])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_cross_validated_fits_leave_X_alone(model, convert, fit_intercept):
    X, y, w = problem(shape=(120, 8))
    given = convert(X)
    expected = model(fit_intercept=fit_intercept).fit(convert(X.copy()), y, sample_weight=w)
    with patched(), unchanged(np.asarray(given), y):
        assert_allclose(
            model(fit_intercept=fit_intercept).fit(given, y, w).coef_, expected.coef_
        )


@MODELS
def test_the_patch_gives_the_stock_class_the_same_fit(name, stock, one_pass):
    X, y, w = problem()
    model, expected = pair(name)
    patch()
    patch()
    assert type(expected).fit is type(model).fit
    assert_same_model(model.fit(X, y, w), expected.fit(X, y, w), 0)
    unpatch()
    assert fits() == stock
    expected.fit(X, y, w)
    assert len(one_pass) == 2


def test_blocks_nest_overlap_and_survive_errors(stock):
    with patched():
        with pytest.raises(KeyError), patched():
            raise KeyError
        assert fits() != stock
    assert fits() == stock
    first, second = patched(), patched()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert fits() != stock
    second.__exit__(None, None, None)
    assert fits() == stock
    patch()
    with patched():
        pass
    assert fits() != stock


def test_the_module_loads_on_first_use():
    script = "import rowscale; rowscale.sklearn.patch(); print(hasattr(rowscale, 'x'))"
    assert run_script(script) == "False"


def test_a_tiny_alpha_keeps_a_nearly_collinear_direction():
    X, _, w = problem()
    y = X @ np.arange(8)
    X[:, 7] = X[:, 0] + 3e-8 * X[:, 7]
    assert ours.Ridge(1e-14, solver="lsqr", tol=1e-16).fit(X, y, w).score(X, y) > 0.999


@pytest.mark.parametrize("seed", range(6))
def test_positive_coefficients_of_float32_dummies(seed, one_pass):
    rng = np.random.default_rng(seed)
    X = np.hstack([np.eye(5)[rng.integers(5, size=20_000)] for _ in range(2)])
    y = X @ rng.normal(size=10) + rng.normal(size=20_000)
    model = ours.LinearRegression(positive=True).fit(np.float32(X), np.float32(y))
    assert one_pass == [model]
    assert model.coef_.dtype == np.float32
    assert 0 <= model.coef_.min() <= model.coef_.max() < 10
    assert_allclose(model.predict(X), lm.LinearRegression().fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("LinearRegression", np.array),
        ("LinearRegression", sp.csr_array),
        ("Ridge", sp.csr_array),
    ],
)
def test_a_dummy_beside_large_units_keeps_its_effect(name, convert):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(2, size=50_000), 100 * rng.lognormal(11, 0.6, 50_000)])
    y = X @ [2, 1e-5] + rng.normal(size=50_000)
    model = getattr(ours, name)().fit(convert(X), y)
    assert_allclose(
        model.coef_, exact_fit(X, y, np.ones(len(y)), True, name == "Ridge")[0], 1e-9
    )
    assert getattr(model, "rank_", 2) == 2


@MODELS
def test_an_error_over_column_names_leaves_the_model_unfitted(name):
    X, y, w = problem()
    model, _ = pair(name)
    with pytest.raises(TypeError, match="Feature names are only supported"):
        model.fit(pd.DataFrame(X, columns=["a", *range(7)]), y, w)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
def test_no_estimator_is_further_from_the_exact_fit_than_the_stock_one(
    seed, convert, one_pass, monkeypatch
):
    monkeypatch.setattr(_choice, "LEAST_VALUES", 0)
    given, y, w, fit_intercept = design(seed, 300)
    X, y = given.astype(float), y.astype(given.dtype)
    slack = 1e-9 if given.dtype == np.float64 else 1e-4
    null_loss = exact_loss(np.zeros(X.shape[1]), X, y, w, fit_intercept)
    for name in NAMES:
        models = list(pair(name, fit_intercept=fit_intercept))
        with warnings.catch_warnings(action="ignore"):
            coefs = [x.fit(convert(given), y, w).coef_.astype(float) for x in models]
        l2, l1 = 1.0 * (name == "Ridge"), 0
        if name in ("Lasso", "ElasticNet"):
            share, total = models[0].l1_ratio, 0.02 * w.sum()
            l2, l1 = total * (1 - share), 2 * total * share
        own, stock = (
            exact_loss(x, X, y, w, fit_intercept) + l2 * x @ x + l1 * abs(x).sum()
            for x in coefs
        )
        is_cut = name == "LinearRegression"  # by `tol`, where the stock rank may be the higher
        tolerance = 2e-4 if l1 else slack
        if not is_cut or getattr(models[0], "rank_", 0) >= getattr(models[1], "rank_", 0):
            assert own <= stock + tolerance * null_loss, name
        if name == "Ridge":
            exact = exact_fit(X, y, w, fit_intercept, 1)[0]
            own, stock = (np.linalg.norm(x - exact) for x in coefs)
            assert own <= stock + slack * np.linalg.norm(exact)
    assert one_pass


@pytest.mark.parametrize("solver", ["auto", "cholesky", "svd"])
def test_a_direct_solver_is_exact_on_timestamps_with_no_intercept(solver):
    rng = np.random.default_rng(0)
    start = 1.7e9 + rng.uniform(0, 1e6, 7000)
    X = np.column_stack([start, start + rng.exponential(20, 7000), values((7000, 4))])
    y = (X[:, 1] - start) / 10 + rng.normal(size=7000)
    model = ours.Ridge(solver=solver, fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, exact_fit(X, y, np.ones(7000), False, 1)[0], 1e-5)
