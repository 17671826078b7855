"""Run check_estimator, and scikit-learn's own tests of our models under the patch.

Their inputs are too small to gain from one pass, so our routes are forced on.
"""

import logging
import os
import sys
import tempfile
import warnings

import pytest
from sklearn.utils.estimator_checks import check_estimator

import rowscale.sklearn
from rowscale.sklearn import _choice

MODULES = [
    "test_base",
    "test_bayes",
    "test_ridge",
    "test_coordinate_descent",
    "test_sparse_coordinate_descent",
]
SELECTION = "not (multi_task or test_ard)"  # of other models
EXCLUDED = {
    name: {
        "check_non_transformer_estimators_n_iter": "the stock model fails it: n_iter_ is None"
    }
    for name in ("Ridge", "RidgeClassifier")
}

_choice.LEAST_VALUES, _choice.LEAST_HEIGHT = 0, 1
fitted = []


class Routes(logging.Handler):
    def emit(self, record):
        if "the stock fit" not in record.getMessage():
            fitted.append(record)


logger = logging.getLogger("rowscale")
logger.addHandler(Routes())
logger.setLevel(logging.DEBUG)

for name in filter(lambda name: name[0].isupper(), rowscale.sklearn.__all__):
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
