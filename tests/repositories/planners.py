"""What the tests of StreamPETR, SparseBEV, SparseDrive and UniAD have in common."""

import json
import math
import re
from pathlib import Path

from repositories import trainings
from repositories.programs import CUDA_IS_CPU, driveops_run

_PROGRAMS = Path(__file__).with_name("planners_programs")

# mmcv's own inheritance cannot change one step of a pipeline, and SparseBEV's val.py takes no options.
_CONFIG = """
import mmcv

config = mmcv.Config.fromfile({original!r})
config.merge_from_dict({changes!r})
{statements}
globals().update(config._cfg_dict.to_dict())
del config
"""
# For a config, so that the scripts import it.
HALF_FOR_FLASH = {"custom_imports": {"imports": ["half_for_flash"]}}


def write_config(file, original, changes, statements=""):
    """The keys of `changes` are as in `--cfg-options`. The statements may then change `config`."""
    file.write_text(_CONFIG.format(original=original, changes=changes, statements=statements))


def run(checkout, *arguments):
    path = [CUDA_IS_CPU, _PROGRAMS, checkout]
    return driveops_run(*arguments, cwd=checkout, path=path, stack="mmdet3d-1.0")


def train_and_resume(checkout, config, steps):
    """The checkpoints of two runs of `tools/dist_train.sh` with mmcv's `IterBasedRunner`."""
    work_dir, train = checkout / "work_dirs" / Path(config).stem, ("tools/dist_train.sh", config, 1)
    run(checkout, *train, "--cfg-options", f"runner.max_iters={steps}")
    first = (work_dir / f"iter_{steps}.pth").rename(work_dir / "first.pth")  # which the next run writes again
    run(checkout, *train, "--resume-from", first, "--cfg-options", f"runner.max_iters={2 * steps}")
    return first, work_dir / f"iter_{2 * steps}.pth"


def assert_trained_and_resumed(checkpoints, steps, losses, learners):
    """After `train_and_resume`. That runner saves before it counts a step, and so repeats its number."""
    records = trainings.logged_records(checkpoints[0].parent, "train")
    assert [each["iter"] for each in records] == [*range(1, steps + 1), *range(steps, 2 * steps + 1)]
    for name in ("grad_norm", *losses):
        assert all(0 < record[name] < math.inf for record in records), name
    trainings.assert_resumed(*checkpoints, (steps, 2 * steps + 1), learners)


def printed_scores(log):
    """Those of nuScenes, by the last part of their names."""
    scores = trainings.printed_scores(log, having="NuScenes")
    return {name.rpartition("/")[2]: score for name, score in scores.items()}


def assert_detections(file, samples, score="detection_score"):
    """Of a submission to nuScenes."""
    results = json.loads(file.read_text())["results"]
    assert len(results) == samples
    for boxes in results.values():
        assert boxes
        for box in boxes:
            assert all(map(math.isfinite, box["translation"] + box["rotation"] + box["velocity"]))
            assert min(box["size"]) > 0
            assert 0 < box[score] < 1


def assert_same_on_both_paths(checkout, *arguments, calls, plain_calls, tolerance):
    """The arguments are those of `planners_programs/both_paths.py`."""
    seen = json.loads(re.search(r"(?m)^result: (.*)", run(checkout, "-m", "both_paths", *arguments))[1])
    assert (seen["calls"], seen["plain_calls"]) == (calls, plain_calls)
    assert seen["difference"] < tolerance < seen["mirrored"] / 5
