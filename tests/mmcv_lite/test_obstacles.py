"""Patches of mmcv's and mmengine's Python. The wrappers that wanted a GPU are with their operators."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch

import driveops

pytestmark = pytest.mark.models


def test_mmcv_and_mmengine_find_the_operators_and_no_npu(ops):
    from mmcv.utils.ext_loader import check_ops_exist
    from mmengine.device import get_device
    from mmengine.utils.dl_utils import mmcv_full_available

    assert check_ops_exist()
    assert mmcv_full_available()
    assert get_device() == ("cuda" if torch.cuda.is_available() else "cpu")


def test_an_operator_that_we_lack_says_so(ops):
    with pytest.raises(NotImplementedError, match="min_area_polygons is not provided"):
        ops.min_area_polygons(torch.zeros(1, 18))


def test_the_attention_module_runs_the_kernel_on_a_cpu(ops):
    attention = ops.MultiScaleDeformableAttention(8, 2, 2, 3, dropout=0, batch_first=True).double()
    torch.nn.init.normal_(attention.sampling_offsets.weight)
    query, value, centres = (torch.rand(size).double() for size in [(2, 5, 8), (2, 18, 8), (2, 5, 2, 2)])
    levels = {"spatial_shapes": torch.tensor([[3, 4], [2, 3]]), "level_start_index": torch.tensor([0, 12])}
    with torch.profiler.profile(acc_events=True) as profile:
        actual = attention(query, value=value, reference_points=centres, **levels)
    assert any("driveops" in event.key for event in profile.key_averages())

    offsets = attention.sampling_offsets(query).view(2, 5, 2, 2, 3, 2)
    locations = centres[:, :, None, :, None] + offsets / levels["spatial_shapes"].flip(1)[:, None]
    weights = attention.attention_weights(query).view(2, 5, 2, 6).softmax(-1).view(2, 5, 2, 2, 3)
    heads = attention.value_proj(value).view(2, 18, 2, 4)
    sampled = driveops.reference.deformable_attention(heads, *levels.values(), locations, weights)
    torch.testing.assert_close(actual, attention.output_proj(sampled) + query)


def test_an_onnx_export_gets_mmcvs_own_attention(ops, monkeypatch):
    attend = ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch
    inputs = (
        torch.rand(1, 6, 2, 4),
        torch.tensor([[2, 3]]),
        torch.rand(1, 5, 2, 1, 3, 2),
        torch.rand(1, 5, 2, 1, 3),
    )
    expected = attend(*inputs)
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    monkeypatch.delattr(driveops, "deformable_attention")
    torch.testing.assert_close(attend(*inputs), expected)


def test_a_checkpoint_with_a_message_hub_loads(ops, tmp_path):
    from mmengine.logging import MessageHub
    from mmengine.runner.checkpoint import CheckpointLoader, save_checkpoint

    hub = MessageHub("of a checkpoint")
    for loss in 1.5, 2.5:
        hub.update_scalar("train/loss", loss)
    hub.update_info("best", np.float32(0.25))
    save_checkpoint(
        {"message_hub": hub.state_dict(), "meta": {"palette": np.eye(2, dtype="u1")}}, str(tmp_path / "a.pth")
    )
    loaded = CheckpointLoader.load_checkpoint(str(tmp_path / "a.pth"))
    assert loaded["message_hub"]["log_scalars"]["train/loss"].statistics("mean") == 2
    assert loaded["message_hub"]["runtime_info"]["best"] == 0.25
    assert loaded["meta"]["palette"].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("kind", ["another method", "another class"])
def test_a_checkpoint_with_anything_else_is_still_refused(ops, tmp_path, kind):
    from mmengine.logging import HistoryBuffer

    torch.save(HistoryBuffer.update if kind == "another method" else tmp_path, tmp_path / "a.pth")
    with pytest.raises((ValueError, pickle.UnpicklingError), match=r"allowed only for|Unsupported global"):
        torch.load(tmp_path / "a.pth")


def test_rotated_crops_are_not_copied_unless_traced(ops):
    image, rois = torch.randn(1, 2, 5, 6, requires_grad=True), torch.tensor([[0, 3, 2, 3, 2, 0.4]])
    with torch.profiler.profile(acc_events=True) as profile:
        crops = ops.roi_align_rotated(image, rois, 2, 1.0)
        torch.autograd.grad(crops, image, crops)
    assert not {"aten::copy_", "aten::new_zeros"} & {event.key for event in profile.key_averages()}
    torch.testing.assert_close(crops, driveops.reference.roi_align_rotated(image, rois, 2))
    with mock.patch("torch.jit.is_tracing", return_value=True):
        traced = ops.RoIAlignRotated(2, 1.0)(image, rois)
    assert "RoIAlignRotatedFunction" in traced.grad_fn.name()
    torch.testing.assert_close(traced, crops)


def test_a_first_sparse_layer_gives_its_input_no_gradient(ops):
    input = ops.SparseConvTensor(torch.ones(1, 3), torch.zeros(1, 3).int(), [2, 2], 1)
    output = ops.SubMConv2d(3, 4, 3, bias=False)(input).features
    to_features, _, to_weight, *_ = output.grad_fn.apply(torch.ones_like(output))
    assert to_features is None
    assert to_weight.sum(dim=(2, 3)).tolist() == [[0, 0, 0], [0, 12, 0], [0, 0, 0]]


@pytest.mark.mmcv  # whose torch still traces
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_a_traced_sparse_convolution_takes_other_numbers_of_sites(ops):
    weight = torch.randn(3, 3, 2, 4)

    def convolve(features, pairs, counts):
        return ops.sparse_functional.indice_subm_conv(features, weight, pairs, counts, features.shape[0])

    def inputs(sites):
        indices = torch.tensor([[0, 1, x] for x in range(sites)]).int()
        return torch.randn(sites, 2), *ops.sparse_ops.get_indice_pairs(indices, 1, [4, 8], subm=True)[1:]

    traced, fewer = torch.jit.trace(convolve, inputs(5)), inputs(3)
    assert traced(*fewer).shape == (3, 4)
    torch.testing.assert_close(traced(*fewer), convolve(*fewer))


def test_a_subclass_of_the_rotated_crop_keeps_its_passes_and_the_function_pickles(ops):
    class Blocked(ops.roi_align_rotated.__self__):
        @staticmethod
        def backward(ctx, gradient):
            return torch.zeros(ctx.feature_size), None, None, None

    image, rois = torch.randn(1, 2, 5, 6, requires_grad=True), torch.tensor([[0, 3, 2, 3, 2, 0.4]])
    assert not torch.autograd.grad(Blocked.apply(image, rois, 2, 1.0).sum(), image)[0].any()
    assert pickle.loads(pickle.dumps(ops.roi_align_rotated)) == ops.roi_align_rotated
