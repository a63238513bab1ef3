"""MIT's BEVFusion, unedited, on its own fork of mmdetection3d: its scripts on a small nuScenes set."""

import json
import math
import subprocess

import numpy as np
import pytest
from repositories.nuscenes_classes import relabel_for_all_classes
from repositories.nuscenes_set import write_nuscenes_set
from repositories.programs import CUDA_IS_CPU, driveops_run
from repositories.trainings import assert_resumed, logged_records, printed_scores

pytestmark = pytest.mark.repositories

# The next commit adds radar. From there on the converter writes other files than it reads, and the view
# transform calls `DepthLSSTransform` with an argument too many.
BEFORE_RADAR = "db75150717a9462cb60241e36ba28d65f6908607"
CONFIG = "configs/nuscenes/det/transfusion/secfpn/camera+lidar/swint_v0p075/small.yaml"
STEPS, PROPOSALS = 2, 30
# The folders' defaults apply. Only the fuser is in `convfuser.yaml`.
SMALL = f"""
image_size: [64, 192]
voxel_size: [0.3375, 0.3375, 0.2]
augment2d: {{resize: [[0.12, 0.14], [0.13, 0.13]]}}
model:
  encoders:
    camera:
      backbone: {{embed_dims: 12, depths: [1, 1, 1, 1], num_heads: [1, 2, 4, 8], init_cfg: null}}
      neck: {{in_channels: [24, 48, 96], out_channels: 16}}
      vtransform:
        in_channels: 16
        out_channels: 8
        xbound: [-54.0, 54.0, 1.35]
        ybound: [-54.0, 54.0, 1.35]
        dbound: [1.0, 60.0, 2.0]
    lidar:
      backbone:
        sparse_shape: [320, 320, 41]
        output_channels: 16
        encoder_channels: [[16, 16, 16], [16, 16, 16], [16, 16, 16], [16, 16]]
  fuser: {{type: ConvFuser, in_channels: [8, 32], out_channels: 16}}
  decoder:
    backbone: {{in_channels: 16, out_channels: [16, 32], layer_nums: [1, 1]}}
    neck: {{in_channels: [16, 32], out_channels: [16, 16]}}
  heads:
    object:
      in_channels: 32
      hidden_channel: 32
      num_proposals: {PROPOSALS}
      train_cfg: {{grid_size: [320, 320, 41]}}
      test_cfg: {{grid_size: [320, 320, 41]}}
data: {{samples_per_gpu: 5, workers_per_gpu: 1}}
lr_config: {{warmup: null}}
evaluation: {{jsonfile_prefix: validated}}
log_config: {{interval: 1}}
checkpoint_config: {{max_keep_ckpts: 2}}
"""

LATEST_PACKAGE = """
import json, torch, mmdet3d.apis, mmdet3d.datasets, mmdet3d.models
from mmdet3d.ops import Voxelization, feature_decorator

cells = Voxelization([1, 1, 1], [0, 0, 0, 9, 9, 9], 5)(torch.tensor([[1.5, 2.5, 3.5]]))[1]
try:
    feature_decorator(torch.ones(2, 4, 5), torch.ones(2), torch.ones(2, 4), 1, 1, 0, 0, True, False, True)
except NotImplementedError as error:
    print("result:", json.dumps([cells.tolist(), str(error)]))
"""


def run(checkout, *arguments):
    """As one rank of `torchpack dist-run`, which needs Open MPI's launcher."""
    return driveops_run(*arguments, cwd=checkout, path=[CUDA_IS_CPU, checkout], stack="mmdet3d-0.17")


@pytest.fixture(scope="module")
def trained(clone, frames):
    checkout = clone("bevfusion")
    subprocess.run(["git", "checkout", "--quiet", "--detach", BEFORE_RADAR], cwd=checkout, check=True)
    (checkout / CONFIG).write_text(SMALL)
    write_nuscenes_set(checkout / "data/nuscenes", key_frames=1)
    relabel_for_all_classes(checkout / "data/nuscenes")
    folders = [f"--{name}=./data/nuscenes" for name in ("root-path", "out-dir")]
    run(checkout, "tools/create_data.py", "nuscenes", *folders, "--extra-tag=nuscenes", "--version=v1.0-mini")
    train = "tools/train.py", CONFIG, "--run-dir=run"
    run(checkout, *train, "--max_epochs=1", "--evaluation.interval=2")
    run(checkout, *train, "--max_epochs=2", "--resume_from=run/epoch_1.pth")
    return checkout


def detections(checkout, folder):
    return list(json.loads((checkout / folder / "results_nusc.json").read_text())["results"].values())


def test_the_fusion_model_trains_both_branches_and_resumes(trained):
    steps = logged_records(trained / "run", "train")
    assert [(each["epoch"], each["iter"]) for each in steps] == [
        (epoch, step + 1) for epoch in (1, 2) for step in range(STEPS)
    ]
    for name in ("loss/object/loss_heatmap", "loss/object/layer_-1_loss_bbox", "grad_norm"):
        assert all(0 < step[name] < math.inf for step in steps), name
    learners = "camera.backbone.patch_embed.projection.weight", "lidar.backbone.conv_input.0.weight"
    assert_resumed(trained / "run/epoch_1.pth", trained / "run/epoch_2.pth", (STEPS, 2 * STEPS), learners)


def test_its_script_scores_a_checkpoint_as_the_validation_did(trained):
    arguments = CONFIG, "run/epoch_2.pth", "--eval=bbox", "--eval-options=jsonfile_prefix=found"
    scores = printed_scores(run(trained, "tools/test.py", *arguments))
    (boxes,) = detections(trained, "found")
    assert 0 < len(boxes) <= PROPOSALS
    assert np.isfinite([box["translation"] + box["size"] + box["rotation"] for box in boxes]).all()
    assert [boxes] == detections(trained, "validated")
    (validation,) = logged_records(trained / "run", "val")
    assert scores["object/nds"] == pytest.approx(validation["object/nds"], abs=1e-4)


def test_the_latest_package_imports_and_has_x_first(clone):
    checkout = clone("bevfusion")
    (checkout / "latest.py").write_text(LATEST_PACKAGE)
    cells, refusal = json.loads(run(checkout, "latest.py").rpartition("result: ")[2].splitlines()[0])
    assert cells == [[1, 2, 3]]
    assert "only marks a node for an export" in refusal
