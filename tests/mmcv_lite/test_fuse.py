"""`fuse` on mmdetection3d's encoder, with mmcv's own layers."""

import pytest
import torch

from driveops.sparse import fuse, fused_steps
from driveops_testing.families.sparse import draw_sites

pytestmark = pytest.mark.models


@pytest.mark.usefixtures("ops")
@pytest.mark.parametrize("block_type", ["conv_module", "basicblock"])
def test_every_layer_of_the_sparse_encoder_is_folded(block_type):
    from mmdet3d.models.middle_encoders import SparseEncoder
    from mmdet3d.utils import register_all_modules

    register_all_modules()
    torch.manual_seed(0)
    shape, has_blocks = [25, 16, 16], block_type == "basicblock"
    stages = {"encoder_channels": ((16, 32), (32, 32)), "encoder_paddings": ((1, 1), (1, 1))}
    model = SparseEncoder(4, shape, block_type=block_type, return_middle_feats=True, **stages)
    inputs = torch.randn(300, 4), draw_sites(300, 2, *shape).int(), 2
    for norm in model.modules():
        norm.momentum = 1
    model(*inputs)  # which gives the batch norms their statistics
    fused = fuse(model.eval())
    (grid, stages), (expected_grid, expected_stages) = fused(*inputs), model(*inputs)
    actual, expected = ([each.features for each in tensors] for tensors in (stages, expected_stages))
    torch.testing.assert_close([grid, *actual], [expected_grid, *expected], rtol=1e-4, atol=1e-4)
    assert {type(each) for each in actual} == {torch.Tensor}
    steps = list(fused_steps(fused).values())
    assert steps.count(("batch_norm", "residual", "relu")) == 3 * has_blocks
    assert steps.count(("batch_norm", "relu")) == 6
