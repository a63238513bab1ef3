"""What the tests of BEVFormer and of its descendants, MapTR and VAD, have in common."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

from repositories import trainings
from repositories.nuscenes_set import write_nuscenes_set
from repositories.programs import CUDA_IS_CPU, driveops_run

_PROGRAMS = Path(__file__).with_name("bevformer_programs.py")
HEAD = "model.pts_bbox_head"


def shrunk(*, bev, train_scaling, test_scaling):
    """Options for all three. The last two are the keys of the pipelines' steps that scale the images."""
    return {
        "model.pretrained": None,
        "model.img_backbone.depth": 18,
        "model.img_backbone.zero_init_residual": False,  # the norms are frozen, so a zero would stay
        "model.img_neck.in_channels": [512],
        f"{HEAD}.bev_h": bev[0],
        f"{HEAD}.bev_w": bev[1],
        f"{HEAD}.positional_encoding.row_num_embed": bev[0],
        f"{HEAD}.positional_encoding.col_num_embed": bev[1],
        f"{HEAD}.transformer.rotate_center": [bev[1] // 2, bev[0] // 2],
        f"{HEAD}.transformer.decoder.num_layers": 2,
        f"data.train.pipeline.{train_scaling}.scales": [0.1],
        f"data.val.pipeline.{test_scaling}.scales": [0.1],
        f"data.test.pipeline.{test_scaling}.scales": [0.1],
        "data.samples_per_gpu": 1,
        "data.workers_per_gpu": 0,  # a spawned one imports everything again
        "log_config.interval": 1,
        "custom_imports.imports": ["small_pools"],
    }


@dataclass(frozen=True)
class Experiment:
    """One of a checkout's configs, with the options that shrink it."""

    checkout: Path
    config: str
    options: dict
    path: tuple = ()

    @property
    def work_dir(self):
        return self.checkout / "work_dirs" / Path(self.config).stem

    def run(self, *arguments):
        path = [CUDA_IS_CPU, *self.path, self.checkout, _PROGRAMS.parent]
        return driveops_run(*arguments, cwd=self.checkout, path=path, stack="mmdet3d-0.17")

    def cfg_options(self, **more):
        pairs = (self.options | more).items()
        return "--cfg-options", *(f"{key}={value}".replace(" ", "") for key, value in pairs)

    def prepare(self, *converter, key_frames):
        write_nuscenes_set(self.checkout / "data/nuscenes", key_frames)
        folders = [f"--{name}=./data/nuscenes" for name in ("root-path", "out-dir", "canbus")]
        self.run(*converter, *folders, "--version=v1.0")

    def train(self, epoch, *flags, workers=0):
        """That epoch alone, from the checkpoint of the one before."""
        resume = ["--resume-from", self.checkpoint(epoch - 1)] if epoch > 1 else []
        options = {"total_epochs": epoch, "runner.max_epochs": epoch, "data.workers_per_gpu": workers}
        return self.run("tools/dist_train.sh", self.config, 1, *resume, *flags, *self.cfg_options(**options))

    def checkpoint(self, epoch):
        return self.work_dir / f"epoch_{epoch}.pth"

    def records(self, mode):
        return trainings.logged_records(self.work_dir, mode)

    def program(self, name, *arguments):
        """The result of that function of `bevformer_programs`."""
        log = self.run(_PROGRAMS, name, self.config, json.dumps(self.options), *arguments)
        return json.loads(re.search(r"(?m)^result: (.*)", log)[1])


def assert_resumed(experiment, steps, losses, learners):
    """After two epochs of `steps`. Weights with one of `learners` in their name must have moved."""
    records = experiment.records("train")
    assert [(each["epoch"], each["iter"]) for each in records] == [
        (epoch, step + 1) for epoch in (1, 2) for step in range(steps)
    ]
    for name in ("loss", "grad_norm", *losses):
        assert all(0 < record[name] < math.inf for record in records), name
    assert sum(each["loss"] for each in records[steps:]) < sum(each["loss"] for each in records[:steps])
    trainings.assert_resumed(*map(experiment.checkpoint, (1, 2)), (steps, 2 * steps), learners)


def assert_same_as_plain_torch(comparison, kernels):
    """`kernels` counts the calls of driveops' attention operators that the model must have made."""
    assert comparison["calls"] == kernels
    assert comparison["plain_calls"] == {}
    assert comparison["outputs"] < 1e-5
    assert comparison["gradients"] < 1e-3
