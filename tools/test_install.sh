#!/usr/bin/env bash
# Usage: test_install.sh VENV SOURCE...
# Installs each source as a user would, with pip's build isolation, and runs `demo` and `check` outside the checkout.
set -euo pipefail
venv=$(realpath "$1")
shift
unset DRIVEOPS_ALL_ISAS # which the Makefile sets
elsewhere=$(mktemp -d)
trap 'rm -rf "$elsewhere"' EXIT

for source in "$@"; do
  "$venv/bin/python" -m pip uninstall --quiet --yes driveops
  "$venv/bin/python" -m pip install --quiet "$source"
  (cd "$elsewhere" && "$venv/bin/driveops" demo && "$venv/bin/driveops" check)
done
