"""The `driveops` command with the emulator as its CUDA library, for `with_sanitizers.sh --hollow-gpus`."""

import runpy
import sys

from runner import ROOT

from driveops.cli.main import main

runpy.run_path(str(ROOT / "tests/backends.py"))["emulate"]("shuffled")
sys.exit(main())
