#!/usr/bin/env bash
# The commands of docs/contributing.md.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -m venv .venv-dev
source .venv-dev/bin/activate
pip install -q meson-python ninja Cython numpy scipy
pip install -q --no-build-isolation -e ".[test,lint]"
pytest -q tests/test_sparse.py
