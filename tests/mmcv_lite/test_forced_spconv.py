"""mmdetection3d's U-Net on mmcv's layers, and from their checkpoint under `driveops run --force spconv`."""

import subprocess
import sys

import pytest
import torch

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("ops")]


def step(state_dict=None):
    """The model's state dict, and its results with the gradient of its input."""
    from mmdet3d.models.middle_encoders import SparseUNet
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet3d")
    model = SparseUNet(4, [41, 16, 16]).double()
    if state_dict is not None:
        model.load_state_dict(state_dict)
    torch.manual_seed(0)
    coords = torch.rand(2, 41, 16, 16).lt(0.02).nonzero().int()
    features = torch.randn(len(coords), 4, dtype=torch.float64, requires_grad=True)
    results = list(model(features, coords, 2).values())
    sum(result.square().sum() for result in results).backward()
    return model.state_dict(), [each.detach() for each in (*results, features.grad)]


def test_the_stand_in_takes_a_checkpoint_of_mmcvs_layers_and_gives_their_results(tmp_path):
    state_dict, expected = step()
    torch.save(state_dict, file := tmp_path / "step.pt")
    subprocess.run([sys.executable, "-m", "driveops", "run", "--force", "spconv", __file__, file], check=True)
    forced, actual = torch.load(file)
    key = "conv_input.0.weight"
    assert (state_dict[key].shape, forced[key].shape) == ((3, 3, 3, 4, 16), (16, 3, 3, 3, 4))
    torch.testing.assert_close(actual, expected)


if __name__ == "__main__":
    torch.save(step(torch.load(sys.argv[1])), sys.argv[1])
