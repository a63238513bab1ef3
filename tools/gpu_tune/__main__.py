"""Builds the kernels with settings that can be changed, and sweeps those on a GPU, in under 8 minutes.

It needs what gpu_check does. The settings are the rows of cpp/driveops/core/cuda/tuning.cuh, and it tries one
alternative at a time. The values must pass `driveops check`, and agree with the CPU kernels' on the workload.
The cost is the wall time of both passes plus the time of their kernels. An alternative wins if that is 3%
less than the default's, as a geometric mean over the row's workloads. One that raises, crashes or hangs is
reported as wrong, and the sweep goes on in a new process.

The report has each kernel's time and a verdict for each row. Put the best values into the table and run it
again, since settings bear on each other. Delete a variant that loses on every workload, with its row.
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "gpu_check"))

from restarts import sweep_to_the_end
from runner import OK, ROOT, Runner
from stages import Stages

_TOTAL_SECONDS = 465


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="gpu_tune", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("settings", nargs="*", metavar="PREFIX", help="of the settings to try; default: all")
    parser.add_argument(
        "--output", type=Path, default=ROOT / "build/gpu-tune", help="for summary.txt and trials.json"
    )
    parser.add_argument("--rehearse", action="store_true", help="on the emulator, through with_sanitizers.sh")
    options = parser.parse_args()
    runner = Runner(_TOTAL_SECONDS * (10 if options.rehearse else 1))
    command = [sys.executable, str(Path(__file__).with_name("sweep.py")), *options.settings]
    if options.rehearse:
        command.append("--rehearse")
    elif Stages(runner, rehearsal=False, frame=None, parts=()).build(tuning=True).result != OK:
        return 1
    return sweep_to_the_end(command, options.output, runner.deadline, runner.environment)


sys.exit(main())
