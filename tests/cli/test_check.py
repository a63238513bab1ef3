import pytest
import torch

import driveops
from driveops.cli.main import main
from driveops.cli.precision import matmul_precision
from driveops_testing.op_db import OPERATORS


def results(capsys):
    rows = [line.split() for line in capsys.readouterr().out.partition("\n\n")[0].splitlines()[1:]]
    return {row[0]: " ".join(row[4:]) for row in rows}


def test_every_operator_passes(capsys):
    assert main(["check", "--device", "cpu"]) == 0
    assert results(capsys) == dict.fromkeys(driveops.reference.__all__, "ok")


def wrong_value(output):
    return output * 1.0001


def wrong_gradient(output):
    return output + (output - output.detach()) * 0.001


def wrong_in_half_only(output):
    return output * 1.02 if output.dtype == torch.bfloat16 else output


def wrong_when_deterministic(output):
    return output + torch.are_deterministic_algorithms_enabled()


def not_a_number(output):
    return output * torch.nan


def refused(output):
    raise RuntimeError("no kernel image")


@pytest.mark.parametrize(
    "fault",
    [wrong_value, wrong_gradient, wrong_in_half_only, wrong_when_deterministic, not_a_number, refused],
)
def test_a_fault_fails_its_row_and_the_command(fault, monkeypatch, capsys):
    bev_pool = driveops.bev_pool
    monkeypatch.setattr(driveops, "bev_pool", lambda **arguments: fault(bev_pool(**arguments)))
    assert main(["check", "bev_pool", "anchor_response_flags", "--device", "cpu"]) == 1
    failure = "FAILED: no kernel image" if fault is refused else "FAILED"
    assert results(capsys) == {"bev_pool": failure, "anchor_response_flags": "ok"}


@pytest.mark.parametrize(
    ("operator", "fault"),
    [
        ("voxelize", lambda voxels, coords, counts: (voxels, coords, counts + 1)),
        ("voxelize", lambda voxels, coords, counts: (wrong_gradient(voxels), coords, counts)),
        ("voxelize_dynamic", lambda indices, coords, counts: (indices, coords[:-1], counts)),
        ("knn", lambda distances, indices: (distances.nan_to_num(), indices)),
        ("knn", lambda distances, indices: (distances + 0.01 * distances.isinf().any(), indices)),
    ],
    ids=["last", "gradient", "size", "not infinite", "beside an infinity"],
)
def test_a_fault_in_any_of_several_results_fails(operator, fault, monkeypatch, capsys):
    right = getattr(driveops, operator)
    monkeypatch.setattr(driveops, operator, lambda **arguments: fault(*right(**arguments)))
    assert main(["check", operator, "--device", "cpu"]) == 1
    assert results(capsys) == {operator: "FAILED"}


def test_a_gpu_that_does_not_work_fails_by_default(monkeypatch, capsys):
    missing = torch.cuda.device_count()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: missing + 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["check"]) == 1
    rows = [line for line in capsys.readouterr().out.splitlines() if f" cuda:{missing}  " in line]
    assert [row.split()[0] for row in rows if "FAILED: " in row] == list(OPERATORS)
    assert main(["info"]) == 0
    assert "a GPU whose driver this torch cannot use" in capsys.readouterr().out


def test_an_unknown_operator(capsys):
    assert main(["check", "conv"]) == 2
    assert f"OPERATOR must be one of {', '.join(OPERATORS)}, got conv" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["check", "bench"])
def test_asking_for_a_gpu_that_is_not_there(command, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main([command, "--device", "cuda"]) == 2
    assert "--device cuda needs a GPU" in capsys.readouterr().err


def test_products_are_checked_without_tf32_and_the_setting_is_put_back(monkeypatch):
    settings, convolve = set(), driveops.sparse_conv

    def watched(**arguments):
        settings.add(torch.backends.cuda.matmul.allow_tf32)
        return convolve(**arguments)

    monkeypatch.setattr(driveops, "sparse_conv", watched)
    with matmul_precision("tf32"):
        assert main(["check", "sparse_conv", "--device", "cpu"]) == 0
        assert torch.backends.cuda.matmul.allow_tf32
    assert settings == {False}
