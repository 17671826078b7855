#!/usr/bin/env bash
# Run the tests of threads, and of what uses them most, on CPython with no GIL.
set -euxo pipefail
cd "$(dirname "$0")/.."
env=$(mktemp -d)
trap 'rm -rf "$env"' EXIT

micromamba create -q -y -p "$env/python" -c conda-forge python-freethreading=3.14
"$env/python/bin/python" -m venv "$env/venv"
"$env/venv/bin/pip" install -q ".[array-api,sklearn]" array-api-strict hypothesis pytest pytest-xdist
"$env/venv/bin/pytest" -q tests/test_{threads,dense,sparse,gram,lstsq}.py
