#!/usr/bin/env bash
# Test what users install, from the committed tree and in clean environments.
set -euxo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Usage: install_and_test NAME PYTHON PIP_ARGUMENT...
install_and_test() {
  "$2" -m venv "$1"
  "$1/bin/pip" install -q "${@:3}"
  "$1/bin/pytest" -q -p no:cacheprovider "$root/tests"
}

python3 -m venv tools
tools/bin/pip install -q build
tools/bin/python -m build --outdir dist "$root" >/dev/null  # the wheel comes from the sdist
wheel=$(echo "$work"/dist/*.whl)
sdist=$(echo "$work"/dist/*.tar.gz)
install_and_test wheel python3 "${wheel}[test]"

# The oldest supported releases, of the build tools too.
python3 -m venv oldest-tools
oldest-tools/bin/pip install -q meson-python==0.18.0 meson==1.4.0 Cython==3.1.0 numpy==2.1.0 scipy==1.15.0 ninja
PATH="$work/oldest-tools/bin:$PATH" pip wheel -q --no-deps --no-build-isolation --no-cache-dir -w old "$sdist"
install_and_test oldest python3 -c "$root/ci/oldest.txt" "$(echo "$work"/old/*.whl)[test]"
oldest/bin/python "$root/ci/sklearn_suite.py"

newest=$(
  for python in $(type -ap python3) /usr/bin/python3.?? "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin/python3; do
    "$python" -c 'import sys; print(sys.version.split()[0], sys.executable)' 2>/dev/null || true
  done | sort -V | tail -1 | cut -d' ' -f2
)
install_and_test newest "$newest" "${sdist}[test]"
newest/bin/python "$root/ci/sklearn_suite.py"

command -v clang || { apt-get update -qq && apt-get install -y -qq clang; }
CC=clang install_and_test clang python3 --no-cache-dir "rowscale[test] @ git+file://localhost$root"
