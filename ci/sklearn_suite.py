"""Run scikit-learn's own tests of weighted linear models with the patch on."""

import os
import sys
import tempfile

import pytest

import rowscale

MODULES = ["test_base", "test_ridge", "test_bayes", "test_coordinate_descent"]
SELECTION = "weight or preprocess or rescale or copy or inplace"

rowscale.sklearn.patch()  # before collection, since the tests import the names
modules = [f"sklearn.linear_model.tests.{name}" for name in MODULES]
os.chdir(tempfile.gettempdir())  # away from this project's pytest settings
options = ["-q", "--disable-warnings", "-p", "no:cacheprovider", "-k", SELECTION]
sys.exit(pytest.main([*options, "--pyargs", *modules]))
