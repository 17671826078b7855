#!/usr/bin/env bash
# Run the tests on a gcc build with AddressSanitizer, UBSan and bounds checks.
set -euxo pipefail
cd "$(dirname "$0")/.."
env=$(mktemp -d)
trap 'rm -rf "$env"' EXIT

python3 -m venv "$env"
CC=gcc CFLAGS="-g -fno-sanitize-recover=all" "$env/bin/pip" install -q --no-cache-dir ".[test]" \
  -Csetup-args=-Db_sanitize=address,undefined -Csetup-args=-Dboundscheck=true \
  -Csetup-args=-Doptimization=1

# Python itself is not instrumented: it needs the runtime first, and leaks by design.
# Reports go to the real stderr, which pytest must not swallow when the process dies.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc "$env/bin/pytest" -q --capture=sys
