"""What only a GPU would show: waiting for it, tensors on two devices, and `--use_amp`."""

import pretend_gpu
import pytest
import torch
from torch.testing import assert_close

IOU3D, ROIAWARE = "iou3d_nms.iou3d_nms_cuda", "roiaware_pool3d.roiaware_pool3d_cuda"
BATCH = "pointnet2.pointnet2_batch.pointnet2_batch_cuda"
STACK = "pointnet2.pointnet2_stack.pointnet2_stack_cuda"

# f4x7 is float32 [4, 7], and h the same but half under autocast. i is int32, c9 two counts that sum to 9,
# and a number is itself.
CALLS = [
    (IOU3D, "boxes_overlap_bev_gpu", "h4x7 f5x7 f4x5"),
    (IOU3D, "boxes_aligned_overlap_bev_gpu", "h4x7 f4x7 f4x1"),
    (ROIAWARE, "points_in_boxes_gpu", "h2x4x7 f2x9x3 i2x9"),
    (ROIAWARE, "forward", "f4x7 f9x3 h9x5 i4x2x2x2x5 i4x2x2x2x8 h4x2x2x2x5 0"),
    ("roipoint_pool3d.roipoint_pool3d_cuda", "forward", "f2x9x3 f2x4x7 h2x9x5 f2x4x6x8 i2x4"),
    (BATCH, "farthest_point_sampling_wrapper", "2 9 4 f2x9x3 f2x9 i2x4"),
    (BATCH, "ball_query_wrapper", "2 9 4 1 6 f2x4x3 f2x9x3 i2x4x6"),
    (BATCH, "three_nn_wrapper", "2 4 9 f2x4x3 f2x9x3 f2x4x3 i2x4x3"),
    (BATCH, "group_points_wrapper", "2 5 9 4 6 h2x5x9 i2x4x6 f2x5x4x6"),
    (BATCH, "group_points_grad_wrapper", "2 5 9 4 6 f2x5x4x6 i2x4x6 h2x5x9"),
    (BATCH, "three_interpolate_wrapper", "2 5 9 4 h2x5x9 i2x4x3 f2x4x3 f2x5x4"),
    (BATCH, "three_interpolate_grad_wrapper", "2 5 4 9 f2x5x4 i2x4x3 f2x4x3 f2x5x9"),
    (STACK, "ball_query_wrapper", "2 4 1 6 f4x3 c4 f9x3 c9 i4x6"),
    (STACK, "three_nn_wrapper", "f4x3 c4 f9x3 c9 f4x3 i4x3"),
    (STACK, "group_points_wrapper", "2 4 5 6 h9x5 c9 i4x6 c4 f4x5x6"),
    (STACK, "group_points_grad_wrapper", "2 4 5 9 6 f4x5x6 i4x6 c4 c9 f9x5"),
    (STACK, "three_interpolate_wrapper", "h9x5 i4x3 f4x3 h4x5"),
    (STACK, "three_interpolate_grad_wrapper", "h4x5 i4x3 f4x3 h9x5"),
    (BATCH, "gather_points_wrapper", "2 5 9 4 h2x5x9 i2x4 f2x5x4"),
    ("ingroup_inds.ingroup_inds_cuda", "forward", "i9 i9"),
]


def argument(word, device="cpu", half=torch.float32):
    """Of small whole numbers, which half holds exactly."""
    if word.isdigit():
        return int(word)
    kind, sizes = word[0], list(map(int, word[1:].split("x")))
    values = torch.tensor([sizes[0] - 1, 1]) if kind == "c" else torch.randint(1, 4, sizes)
    return values.to(device, {"f": torch.float32, "h": half}.get(kind, torch.int32))


@pytest.mark.slow  # torch's kernels for such tensors import its compiler
@pytest.mark.parametrize(("extension", "name", "words"), CALLS)
def test_a_function_fills_its_buffers_without_reading_a_value(pcdet, extension, name, words):
    arguments = [argument(word, "meta") for word in words.split()]
    getattr(pcdet(f"ops.{extension}"), name)(*arguments)
    assert [each for each in arguments if torch.is_tensor(each)][-1]._version > 0


@pytest.mark.cpu
@pytest.mark.parametrize(("extension", "name", "words"), CALLS)
def test_autocast_on_a_gpu_changes_no_result(pcdet, extension, name, words):
    def results(*options):
        torch.manual_seed(0)
        arguments = [argument(word, *options) for word in words.split()]
        getattr(pcdet(f"ops.{extension}"), name)(*arguments)
        return [each.cpu() for each in arguments if torch.is_tensor(each)]

    with pretend_gpu.in_place(), torch.autocast("cuda", torch.float16):
        actual = results("cuda", torch.float16)
    assert_close(actual, results(), check_dtype=False)


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["nms_gpu", "nms_normal_gpu"])
def test_suppression_fills_a_list_on_the_cpu(pcdet, name):
    boxes, keep = torch.tensor([[x, 0, 0, 4, 2, 1, 0] for x in (0.0, 1, 9)]), torch.empty(3).long()
    with pretend_gpu.in_place():
        count = getattr(pcdet(f"ops.{IOU3D}"), name)(boxes.cuda().half().requires_grad_(), keep, 0.5)
    assert keep[:count].tolist() == [0, 2]
