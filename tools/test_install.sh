#!/usr/bin/env bash
# Usage: test_install.sh SOURCE VENV...
# Builds the source as a user's pip would, in isolation, and runs `demo` and `check` in each environment, outside the checkout.
set -euo pipefail
unset DRIVEOPS_ALL_ISAS # which the Makefile sets
elsewhere=$(mktemp -d)
trap 'rm -rf "$elsewhere"' EXIT

"$2/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$elsewhere" "$1"
for venv in "${@:2}"; do
  venv=$(realpath "$venv")
  "$venv/bin/python" -m pip uninstall --quiet --yes driveops
  "$venv/bin/python" -m pip install --quiet "$(echo "$elsewhere"/*.whl)[demo]"
  (cd "$elsewhere" && "$venv/bin/driveops" demo && "$venv/bin/driveops" check)
done
