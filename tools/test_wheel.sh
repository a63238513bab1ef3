#!/usr/bin/env bash
# Usage: test_wheel.sh VENV TORCH_REQUIREMENT [PYTEST_OPTION...]
# Runs the tests on the wheel in dist/, as it is, beside the given torch.
set -euo pipefail
venv=$1
wheel=$(echo dist/*.whl)

.venv/bin/python -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --upgrade "$2" "${wheel}[test]"
"$venv/bin/python" -m pip install --quiet --no-deps --force-reinstall "$wheel"
"$venv/bin/driveops" info
"$venv/bin/driveops" check
"$venv/bin/python" -m pytest -m "not large and not mmcv and not frames and not models and not mmcv1 and not repositories" "${@:3}" tests
