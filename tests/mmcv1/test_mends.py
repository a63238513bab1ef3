"""Each mend, on the real mmcv 1.7 and mmdetection3d 0.17. Without the ecosystem, the same code must fail."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.mmcv1

PROGRAM = """
import argparse, json, os, sys, tarfile, tempfile
import numpy as np, torch, mmcv

def version():
    import mmdet3d, mmdet3d.datasets, mmdet3d.models
    return [mmdet3d.__version__, mmcv.__version__]

def numpy_names():
    return [np.ones(1, dtype).dtype.name for dtype in (np.int, np.float, np.object)]

def local_rank():
    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int)
    return parser.parse_known_args()[0].local_rank + 0

def distributed_call():
    from mmcv.parallel import MMDistributedDataParallel
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, 3)
    return MMDistributedDataParallel(layer)(torch.tensor([2.0])).item()

def best_score():
    from mmcv.runner import load_checkpoint, save_checkpoint
    layer, file = torch.nn.Linear(1, 1), os.path.join(tempfile.mkdtemp(dir="."), "best.pth")
    save_checkpoint(layer, file, meta={"hook_msgs": {"best_score": np.float64(0.25)}})
    return load_checkpoint(layer, file)["meta"]["hook_msgs"]["best_score"]

def taken_name():
    from mmdet.models import BACKBONES

    @BACKBONES.register_module()
    class EfficientNet:
        pass

    return type(BACKBONES.build(dict(type="EfficientNet"))).__module__

def style():
    import matplotlib.pyplot as plt
    plt.style.use("seaborn-whitegrid")
    return plt.rcParams["axes.grid"]

def plugin():
    from projects.mmdet3d_plugin import uses
    return uses()

def code_in_a_checkpoint():
    from mmcv.runner import load_checkpoint
    torch.save({"state_dict": {}, "meta": os.getcwd}, "code.pth")
    load_checkpoint(torch.nn.Identity(), "code.pth")

def first_format():
    from mmcv.runner import load_checkpoint
    with tarfile.open("resnet50-19c8e357.pth", "w") as archive:
        archive.add(__file__, "storages")
    load_checkpoint(torch.nn.Identity(), "resnet50-19c8e357.pth")

def own_name_twice():
    registry = mmcv.Registry("own")
    for _ in range(2):
        registry.register_module("Twice", module=type("Twice", (), {}))

def outcome(name):
    try:
        return globals()[name]()
    except Exception as error:
        return f"{type(error).__name__}: {error}"

print(json.dumps({name: outcome(name) for name in sys.argv[2:]}))
"""

PLUGIN = """
import av2.geometry.interpolate
from av2.geometry.se3 import SE3
from detectron2.layers import cat
from detectron2.structures.boxes import BoxMode
from fvcore.nn import sigmoid_focal_loss_jit
from tkinter.messagebox import NO

def uses():
    errors = []
    for use in SE3, cat, lambda: BoxMode.XYXY_ABS:
        try:
            use()
        except ImportError as error:
            errors.append(str(error).split("so it needs ")[1])
    return errors
"""

MENDED = {  # the result, and a part of the error without the mend
    "version": (["0.17.1", "1.7.2"], "MMCV==1.7.2 is used but incompatible"),
    "numpy_names": (["int64", "float64", "object"], "has no attribute 'int'"),
    "local_rank": (3, "NoneType"),
    "distributed_call": (6, "_use_replicated_tensor_module"),
    "best_score": (0.25, "Weights only load failed"),
    "taken_name": ("__main__", "EfficientNet is already registered"),
    "style": (True, "'seaborn-whitegrid' is not a valid"),
    "plugin": (["av2. Install that", *["detectron2. Install that"] * 2], "No module named 'av2'"),
}
STILL_REFUSED = {
    "code_in_a_checkpoint": "Weights only load failed",
    "first_format": "resnet50-0676ba61.pth under the same name",
    "own_name_twice": "already registered",
}


def outcomes(folder, *options):
    (folder / "projects").mkdir()
    (folder / "projects/mmdet3d_plugin.py").write_text(PLUGIN)
    (folder / "program.py").write_text(PROGRAM)
    (folder / "tkinter").mkdir()  # as on a system without Tk
    (folder / "tkinter/__init__.py").write_text("raise ImportError('libtk8.6.so')")
    command = [sys.executable, "-m", "driveops", "run", *options, "program.py", "--local-rank=3"]
    finished = subprocess.run([*command, *MENDED, *STILL_REFUSED], cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def mended(tmp_path_factory):
    return outcomes(tmp_path_factory.mktemp("mended"))


@pytest.fixture(scope="module")
def unmended(tmp_path_factory):
    return outcomes(tmp_path_factory.mktemp("unmended"), "--only", "mmcv")


@pytest.mark.parametrize("name", MENDED)
def test_a_mend_is_needed_and_works(mended, unmended, name):
    result, error = MENDED[name]
    assert mended[name] == result
    assert error in unmended[name]


@pytest.mark.parametrize("name", STILL_REFUSED)
def test_what_was_rightly_refused_still_is(mended, name):
    assert STILL_REFUSED[name] in mended[name]
