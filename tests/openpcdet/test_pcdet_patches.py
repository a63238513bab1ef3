"""The mends of OpenPCDet, and how its modules are taken over, on small mock packages."""

import contextlib
import importlib
import os
import pickle
import runpy
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch

import driveops.compat
from driveops.compat import _extension

IOU3D = "ops.iou3d_nms.iou3d_nms_cuda"
BOX = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]])


@pytest.mark.usefixtures("pcdet")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"setup.py": "raise SystemExit\nversion = '0.5.2+%s' % commit()"}, "0.5.2"),
        ({"setup.py": "version = '0.5.2'", "pcdet/version.py": "__version__ = '0.6.0+built'"}, "0.6.0+built"),
        ({}, "0+unknown"),
    ],
)
def test_the_version_is_supplied_only_where_none_was_written(write, files, expected):
    for name, text in files.items():
        write(name, text)
    package = importlib.import_module("pcdet")
    assert package.__version__ == package.version.__version__ == expected
    assert "pcdet.version" in driveops.compat.report()["pcdet"]


@pytest.mark.filterwarnings("ignore:.*__main__|.*found in sys.modules")
def test_only_its_own_modules_find_numpys_old_aliases(pcdet, write, monkeypatch):
    monkeypatch.delitem(vars(np), "int", raising=False)  # which mx_driving's patcher restores for all
    write("pcdet/old.py", "import numpy as np; TYPES = np.int, np.float; missing = lambda: np.integral")
    old = pcdet("old")
    assert runpy.run_module("pcdet.old", run_name="__main__")["TYPES"] == old.TYPES == (int, float)
    with pytest.raises(AttributeError, match="integral"):
        old.missing()
    assert not hasattr(np, "int")


@pytest.mark.usefixtures("pcdet")
@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ("--local_rank", "--local_rank=1"),
        ("--local-rank", "--local-rank=1"),
        ("--local_rank --local-rank", "--local-rank=1"),
    ],
)
def test_a_script_gets_the_rank_as_it_spells_it(write, monkeypatch, known, expected):
    script = write("train.py", f"import sys, pcdet\nKNOWN, GIVEN = {known!r}, sys.argv[1:]")
    monkeypatch.setattr(sys, "argv", ["train.py", "--local-rank=1", "--epochs=2"])
    assert runpy.run_path(str(script), run_name="__main__")["GIVEN"] == [expected, "--epochs=2"]


@pytest.mark.parametrize("cause", ["import av2_that_is_missing", "import torch; torch.jit.that_is_missing"])
def test_only_argoverse_fails_for_what_it_lacks(pcdet, write, cause):
    write("pcdet/datasets/__init__.py", "from .argo2.argo2_dataset import Argo2Dataset")
    write("pcdet/datasets/argo2/argo2_dataset.py", cause)
    datasets = pcdet("datasets")
    with pytest.raises(ImportError, match=r"Argo2Dataset needs .*that_is_missing"):
        datasets.Argo2Dataset(training=True)


def test_a_batch_stacks_ragged_lists_but_not_samples_of_two_sizes(pcdet, write):
    write(
        "pcdet/datasets/dataset.py", "import numpy as np\ncollate = lambda values: np.stack(values, axis=0)"
    )
    collate, camera = pcdet("datasets.dataset").collate, [0.5, (0, 1, 2, 3), False, 0]
    assert collate([[camera] * 6] * 2).tolist() == [[camera] * 6] * 2
    assert collate([[1.0], [2.0]]).dtype == np.float64
    with pytest.raises(ValueError, match="same shape"):
        collate([np.zeros(2), np.zeros(3)])


def test_an_argoverse_that_works_is_left_alone(pcdet, write):
    write("pcdet/datasets/argo2/argo2_dataset.py", "Argo2Dataset = 'its own'")
    assert pcdet("datasets.argo2.argo2_dataset").Argo2Dataset == "its own"


@pytest.mark.usefixtures("pcdet")
@pytest.mark.parametrize("obstacle", ["", "no kernels for this GPU"])
@pytest.mark.parametrize(
    "name",
    [
        "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou",
        "pcdet.datasets.once.once_eval.iou_utils",
        "mmdet3d.evaluation.functional.kitti_utils.rotate_iou",
    ],
)
def test_a_metric_never_starts_numbas_cuda(write, monkeypatch, name, obstacle):
    write(f"{name.replace('.', '/')}.py", "raise RuntimeError('no driver')")
    monkeypatch.setattr(_extension, "gpu_obstacle", lambda: obstacle)
    driveops.compat.install(only="mmcv")
    boxes = np.array([[0.0, 0, 4, 2, 1], [0, 0, 2, 2, 1]])
    assert importlib.import_module(name).rotate_iou_gpu_eval(boxes[:1], boxes).tolist() == [[1, 0.5]]
    assert "rotate_iou_gpu_eval" in driveops.compat.report()[name]


def test_a_fork_keeps_what_it_added_and_what_it_changed(pcdet, write):
    write(f"pcdet/{IOU3D.replace('.', '/')}.py", "nms_gpu = soft_nms = lambda *arguments: 'compiled'")
    extension = pcdet(IOU3D)
    assert extension.soft_nms() == "compiled"
    assert extension.nms_gpu(BOX[:, :5], torch.empty(1).long(), 0.5) == "compiled"


def test_a_build_with_the_same_contract_is_set_aside(pcdet, write):
    write(f"pcdet/{IOU3D.replace('.', '/')}.py", "nms_gpu = lambda *arguments: 'compiled'")
    assert pcdet(IOU3D).nms_gpu(BOX, torch.empty(1).long(), 0.5) == 1


def test_another_package_keeps_extensions_of_the_same_name(pcdet, write):
    write(f"det3d/{IOU3D.replace('.', '/')}.py", "nms_gpu = 'its own'")
    assert importlib.import_module(f"det3d.{IOU3D}").nms_gpu == "its own"


DETECTOR = """import torch
class Detector3DTemplate:
    def load_params_with_optimizer(self, filename):
        checkpoint = torch.load(filename)
        checkpoint["model_state"]
        return checkpoint
"""


@pytest.fixture
def load(pcdet, write):
    write("pcdet/models/detectors/detector3d_template.py", DETECTOR)
    return pcdet("models.detectors.detector3d_template").Detector3DTemplate().load_params_with_optimizer


@pytest.fixture
def train(load, write):
    """As train.py, which hides the errors of the checkpoints that it tries."""
    write("train_utils/train_utils.py", "import torch; train_model = lambda ckpt_save_dir: 'trained'")

    def run(file, folder):
        with contextlib.suppress(Exception):
            load(file)
        return importlib.import_module("train_utils.train_utils").train_model(ckpt_save_dir=folder)

    return run


def trained_state():
    """As the one-cycle schedule leaves it."""
    model = torch.nn.BatchNorm1d(3)
    optimizer = torch.optim.Adam(model.parameters(), lr=np.float64(0.25), betas=(np.float64(0.5), 0.75))
    model(torch.randn(4, 3)).square().sum().backward()
    optimizer.step()
    return {
        "epoch": np.int64(3),
        "model_state": model.state_dict(),
        "optimizer_state": optimizer.state_dict(),
    }


def assert_same_state(actual, expected):
    assert actual["epoch"] == expected["epoch"]
    assert actual["model_state"]._metadata == expected["model_state"]._metadata
    assert actual["optimizer_state"]["param_groups"] == expected["optimizer_state"]["param_groups"]
    torch.testing.assert_close(actual["model_state"], expected["model_state"])
    torch.testing.assert_close(actual["optimizer_state"]["state"], expected["optimizer_state"]["state"])


SAVER = "import torch; save = lambda *given: torch.save(*given, _use_new_zipfile_serialization=False)"


@pytest.mark.usefixtures("pcdet")
@pytest.mark.parametrize("name", ["train_utils.train_utils", "tools.train_utils.train_utils"])
def test_its_own_saves_load_anywhere(write, tmp_path, name):
    write(f"{name.replace('.', '/')}.py", f"import pcdet; {SAVER}")
    state = trained_state()
    importlib.import_module(name).save(state, tmp_path / "a.pth")
    assert torch.serialization.get_unsafe_globals_in_checkpoint(tmp_path / "a.pth") == []
    loaded = torch.load(tmp_path / "a.pth", weights_only=True)
    assert_same_state(loaded, state)
    assert (type(loaded["model_state"]), type(loaded["epoch"])) == (OrderedDict, int)
    assert type(state["optimizer_state"]["param_groups"][0]["lr"]) is np.float64


@pytest.mark.usefixtures("pcdet")
def test_another_programs_train_utils_is_left_alone(write):
    write("train_utils/train_utils.py", SAVER)
    assert importlib.import_module("train_utils.train_utils").torch is torch


def test_numpys_numbers_are_allowed_only_during_its_loads(load, tmp_path):
    state = trained_state()
    torch.save(state, tmp_path / "a.pth")
    with torch.serialization.safe_globals([np.dtype]):
        before = set(torch.serialization.get_safe_globals())
        assert_same_state(load(tmp_path / "a.pth"), state)
        assert set(torch.serialization.get_safe_globals()) == before


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_with_code_is_refused_aloud(load, tmp_path, capsys, is_zip):
    torch.save(MakesAFile(tmp_path / "made"), tmp_path / "a.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(pickle.UnpicklingError, match=r"a\.pth .* Only if you trust it") as refusal:
        load(tmp_path / "a.pth")
    assert not (tmp_path / "made").exists()
    assert str(refusal.value) in capsys.readouterr().err


class ObjectsFromBytes:
    def __reduce__(self):
        return np.ndarray, ((1,), "O", bytes(8))


def test_a_file_cannot_turn_its_bytes_into_objects(load, tmp_path):
    torch.save({"model_state": ObjectsFromBytes()}, tmp_path / "a.pth")
    with pytest.raises(pickle.UnpicklingError, match="more than tensors and numbers"):
        load(tmp_path / "a.pth")


@pytest.mark.parametrize("is_zip", [True, False])
def test_training_does_not_replace_a_refused_file(train, tmp_path, is_zip):
    torch.save(MakesAFile(tmp_path / "made"), tmp_path / "a.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(pickle.UnpicklingError, match=r"would replace .*a\.pth .* Only if you trust it"):
        train(tmp_path / "a.pth", tmp_path)
    assert train(tmp_path / "a.pth", tmp_path / "another") == "trained"


@pytest.mark.parametrize("length", [0, 100, None], ids=["empty", "cut off", "of another model"])
def test_training_says_that_it_passes_over_an_unusable_file(train, tmp_path, capsys, length):
    torch.save({}, file := tmp_path / "a.pth")
    file.write_bytes(file.read_bytes()[:length])
    assert train(file, tmp_path) == "trained"
    said = capsys.readouterr().err
    assert f"Cannot resume from {file}" in said
    assert "trust" not in said


@pytest.mark.slow
def test_the_command_in_the_error_converts_an_old_file(load, tmp_path):
    state, file = trained_state(), tmp_path / "an old one.pth"
    torch.save(state, file, _use_new_zipfile_serialization=False)
    os.utime(file, (1e9, 1e9))
    original = file.read_bytes()
    try:
        loaded = load(file)  # which torch 2.10 still does
    except pickle.UnpicklingError as error:
        cause, command = str(error).splitlines()
        assert "is not in torch's zip format" in cause
        subprocess.run(command.replace("python", sys.executable, 1), shell=True, check=True)
        loaded = load(file)
        assert file.stat().st_mtime == 1e9, "train.py resumes from the newest"
        assert file.with_suffix(".pth.old").read_bytes() == original
    assert_same_state(loaded, state)
