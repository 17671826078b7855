"""Run check_estimator, and scikit-learn's own tests of the four models under the patch.

Their inputs are too small to gain from one pass, so that route is forced on.
"""

import os
import sys
import tempfile
import warnings

import pytest
from sklearn.utils.estimator_checks import check_estimator

import rowscale.sklearn
from rowscale.sklearn import _choice, _fit

MODULES = [
    "test_base",
    "test_ridge",
    "test_coordinate_descent",
    "test_sparse_coordinate_descent",
]
SELECTION = "not (gcv or ridgecv or ridge_cv or classifier or multi_task)"  # of other models
EXCLUDED = {
    "Ridge": {
        "check_non_transformer_estimators_n_iter": "the stock Ridge fails it: n_iter_ is None"
    },
}

_choice.LEAST_VALUES, _choice.LEAST_HEIGHT = 0, 1
fitted, adopt = [], _fit._adopt
_fit._adopt = lambda *arguments: fitted.append(None) or adopt(*arguments)

for name in ("LinearRegression", "Ridge", "Lasso", "ElasticNet"):
    with warnings.catch_warnings(action="ignore"):
        model = getattr(rowscale.sklearn, name)()
        check_estimator(model, expected_failed_checks=EXCLUDED.get(name))
    print(f"check_estimator passes for {name}, with {len(fitted)} fits in one pass")
    assert fitted
    fitted.clear()

rowscale.sklearn.patch()
modules = [f"sklearn.linear_model.tests.{name}" for name in MODULES]
os.chdir(tempfile.gettempdir())  # away from this project's pytest settings
options = ["-q", "--disable-warnings", "-p", "no:cacheprovider", "-k", SELECTION, *sys.argv[1:]]
status = pytest.main([*options, "--pyargs", *modules])
print(f"{len(fitted)} fits took one pass")
sys.exit(status or not fitted)
