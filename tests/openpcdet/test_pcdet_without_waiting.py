"""A function that runs on tensors without values reads none, and so would not wait for a GPU."""

import pytest
import torch

IOU3D, ROIAWARE = "iou3d_nms.iou3d_nms_cuda", "roiaware_pool3d.roiaware_pool3d_cuda"
BATCH = "pointnet2.pointnet2_batch.pointnet2_batch_cuda"
STACK = "pointnet2.pointnet2_stack.pointnet2_stack_cuda"

# f4x7 is float32 [4, 7], i2 is int32 [2], and a number is itself.
CALLS = [
    (IOU3D, "boxes_overlap_bev_gpu", "f4x7 f5x7 f4x5"),
    (IOU3D, "boxes_aligned_overlap_bev_gpu", "f4x7 f4x7 f4x1"),
    (ROIAWARE, "points_in_boxes_gpu", "f2x4x7 f2x9x3 i2x9"),
    (ROIAWARE, "forward", "f4x7 f9x3 f9x5 i4x2x2x2x5 i4x2x2x2x8 f4x2x2x2x5 0"),
    ("roipoint_pool3d.roipoint_pool3d_cuda", "forward", "f2x9x3 f2x4x7 f2x9x5 f2x4x6x8 i2x4"),
    (BATCH, "farthest_point_sampling_wrapper", "2 9 4 f2x9x3 f2x9 i2x4"),
    (BATCH, "ball_query_wrapper", "2 9 4 1 6 f2x4x3 f2x9x3 i2x4x6"),
    (BATCH, "three_nn_wrapper", "2 4 9 f2x4x3 f2x9x3 f2x4x3 i2x4x3"),
    (BATCH, "group_points_wrapper", "2 5 9 4 6 f2x5x9 i2x4x6 f2x5x4x6"),
    (BATCH, "group_points_grad_wrapper", "2 5 9 4 6 f2x5x4x6 i2x4x6 f2x5x9"),
    (BATCH, "three_interpolate_wrapper", "2 5 9 4 f2x5x9 i2x4x3 f2x4x3 f2x5x4"),
    (BATCH, "three_interpolate_grad_wrapper", "2 5 4 9 f2x5x4 i2x4x3 f2x4x3 f2x5x9"),
    (STACK, "ball_query_wrapper", "2 4 1 6 f4x3 i2 f9x3 i2 i4x6"),
    (STACK, "three_nn_wrapper", "f4x3 i2 f9x3 i2 f4x3 i4x3"),
    (STACK, "group_points_wrapper", "2 4 5 6 f9x5 i2 i4x6 i2 f4x5x6"),
    (STACK, "group_points_grad_wrapper", "2 4 5 9 6 f4x5x6 i4x6 i2 i2 f9x5"),
]


def argument(word):
    if word.isdigit():
        return int(word)
    dtype = {"f": torch.float32, "i": torch.int32}[word[0]]
    return torch.empty(*map(int, word[1:].split("x")), dtype=dtype, device="meta")


@pytest.mark.slow  # torch's kernels for such tensors import its compiler
@pytest.mark.parametrize(("extension", "name", "words"), CALLS)
def test_a_function_fills_its_buffers_without_reading_a_value(pcdet, extension, name, words):
    arguments = list(map(argument, words.split()))
    getattr(pcdet(f"ops.{extension}"), name)(*arguments)
    assert [each for each in arguments if torch.is_tensor(each)][-1]._version > 0
