"""What `install()` does to the import system."""

import importlib
import importlib.util
import pickle
import subprocess
import sys
import types

import pytest
import torch

import driveops.compat

ATTENTION = (
    "MultiScaleDeformableAttnFunction multi_scale_deformable_attn npu_multi_scale_deformable_attn_function"
)
FUSED = (
    f"{ATTENTION} DeformConv2dFunction deform_conv2d ModulatedDeformConv2dFunction modulated_deform_conv2d"
)
SPARSE_LAYERS = "SparseConv3d SubMConv3d SparseInverseConv3d SparseConvolution"
SPARSE = f"{SPARSE_LAYERS} SparseConvTensor SparseModule SparseSequential"
FUSED_LAYERS = "npu_add_relu npu_fused_bias_leaky_relu npu_max_pool2d"
QUANTIZATION = "npu_fake_tensor_quant npu_fake_tensor_quant_inplace npu_fake_tensor_quant_with_axis"
PATHS = {
    "mx_driving": "bev_pool deformable_aggregation grid_sampler3d_v1 npu_deformable_aggregation "
    "roi_align_rotated RoIPointPool3d box_iou_quadri box_iou_rotated boxes_overlap_bev npu_boxes_overlap_bev "
    "boxes_iou_bev nms3d_normal nms3d npu_points_in_box points_in_box npu_points_in_box_all "
    "points_in_boxes_all roiaware_pool3d roipoint_pool3d npu_rotated_iou npu_rotated_overlaps "
    "diff_iou_rotated_2d nms3d_on_sight npu_nms3d npu_nms3d_normal npu_nms3d_on_sight "
    "bev_pool_v2 bev_pool_v3 npu_voxel_pooling_train border_align geometric_kernel_attention "
    f"grid_sampler2d_v2 {FUSED} Voxelization voxelization assign_score_withk furthest_point_sampling "
    "furthest_point_sample_with_dist group_points knn npu_dynamic_scatter dynamic_scatter scatter_max "
    f"scatter_mean scatter_add three_interpolate three_nn unique_voxel radius cylinder_query {SPARSE} "
    f"{FUSED_LAYERS} {QUANTIZATION} hypot npu_batch_matmul npu_index_select npu_unique graph_softmax "
    "sigmoid_focal_loss pixel_group npu_gaussian npu_draw_gaussian_to_heatmap "
    "npu_assign_target_of_single_head cal_anchors_heading cartesian_to_frenet "
    "default_patcher_builder patch_mmcv_version",
    "mx_driving.spconv": SPARSE,
    "mx_driving.modules.sparse_conv": f"{SPARSE_LAYERS} get_conv_output_size get_inverse_conv_output_size "
    "get_deconv_output_size",
    "mx_driving.modules.sparse_modules": "is_spconv_module is_sparse_conv SparseModule SparseSequential "
    "ToDense RemoveGrid",
    "mx_driving.modules.sparse_structure": "SparseConvTensor",
    "mx_driving.common": "three_interpolate scatter_max knn three_nn scatter_mean assign_score_withk hypot",
    "mx_driving.detection": "roi_align_rotated boxes_overlap_bev npu_boxes_overlap_bev nms3d_normal "
    "npu_nms3d_normal nms3d npu_nms3d npu_rotated_iou npu_rotated_overlaps box_iou_quadri roiaware_pool3d "
    "border_align pixel_group",
    "mx_driving.preprocess": "npu_points_in_box npu_points_in_box_all points_in_boxes_all roipoint_pool3d "
    "RoIPointPool3d",
    "mx_driving.modules.roi_point_pool_3d": "RoIPointPool3d",
    "mx_driving.ops.box_iou": "BoxIouQuadri BoxIouRotated box_iou_quadri box_iou_rotated",
    "mx_driving.ops.boxes_overlap_bev": "BoxesOverlapBev boxes_overlap_bev npu_boxes_overlap_bev "
    "boxes_iou_bev",
    "mx_driving.ops.diff_iou_rotated": "DiffIouRotated diff_iou_rotated_2d",
    "mx_driving.ops.nms3d": "Nms3dFunction nms3d npu_nms3d",
    "mx_driving.ops.nms3d_normal": "AdsNms3dNormalFunction nms3d_normal npu_nms3d_normal",
    "mx_driving.ops.nms3d_on_sight": "Nms3dOnSightFunction nms3d_on_sight npu_nms3d_on_sight",
    "mx_driving.ops.npu_points_in_box": "PointsInBoxFunction points_in_box npu_points_in_box",
    "mx_driving.ops.npu_points_in_box_all": "PointsInBoxAllFunction points_in_boxes_all "
    "npu_points_in_box_all",
    "mx_driving.ops.roiaware_pool3d": "is_tuple_of RoIAwarePool3dFunction roiaware_pool3d",
    "mx_driving.ops.roipoint_pool3d": "RoipointPool3dFunction roipoint_pool3d",
    "mx_driving.ops.rotated_iou": "npu_rotated_iou",
    "mx_driving.ops.rotated_overlaps": "npu_rotated_overlaps",
    "mx_driving.fused": f"npu_deformable_aggregation {FUSED} {FUSED_LAYERS}",
    "mx_driving.point": "bev_pool bev_pool_v2 bev_pool_v3 npu_voxel_pooling_train Voxelization voxelization "
    "npu_furthest_point_sampling furthest_point_sampling furthest_point_sample_with_dist group_points "
    "npu_group_points npu_dynamic_scatter",
    "mx_driving.ops.bev_pool_v2": "BEVPoolV2 bev_pool_v2",
    "mx_driving.ops.bev_pool_v3": "BEVPoolV3 bev_pool_v3",
    "mx_driving.ops.voxel_pooling_train": "AdsVoxelPoolingFunction npu_voxel_pooling_train",
    "mx_driving.ops.border_align": "BorderAlignFunction border_align",
    "mx_driving.ops.deform_conv2d": "DeformConv2dFunction deform_conv2d",
    "mx_driving.ops.modulated_deform_conv2d": "ModulatedDeformConv2dFunction modulated_deform_conv2d",
    "mx_driving.ops.geometric_kernel_attention": "GeometricKernelAttentionFunc geometric_kernel_attention",
    "mx_driving.ops.grid_sampler2d_v2": "GridSampler2dV2Function grid_sampler2d_v2",
    "mx_driving.ops.multi_scale_deformable_attn": ATTENTION,
    "mx_driving.ops.bev_pool": "BEVPool bev_pool",
    "mx_driving.ops.grid_sampler3d_v1": "GridSamplerFunction grid_sampler3d_v1",
    "mx_driving.ops.npu_deformable_aggregation": "AdsDeformableAggregation deformable_aggregation "
    "npu_deformable_aggregation",
    "mx_driving.ops.roi_align_rotated": "RoIAlignRotatedFunction roi_align_rotated",
    "mx_driving.modules.voxelization": "Voxelization",
    "mx_driving.ops.assign_score_withk": "AssignScoreWithkFunction assign_score_withk",
    "mx_driving.ops.cylinder_query": "CylinderQuery cylinder_query",
    "mx_driving.ops.furthest_point_sampling": "AdsFurthestPointSampling furthest_point_sampling "
    "npu_furthest_point_sampling",
    "mx_driving.ops.furthest_point_sampling_with_dist": "AdsFurthestPointSamplingWithDistFunction "
    "furthest_point_sample_with_dist",
    "mx_driving.ops.group_points": "AdsGroupPoints group_points npu_group_points",
    "mx_driving.ops.knn": "Knn knn",
    "mx_driving.ops.npu_dynamic_scatter": "DynamicScatterFunction dynamic_scatter npu_dynamic_scatter",
    "mx_driving.ops.radius": "Radius radius",
    "mx_driving.ops.scatter_add": "ScatterAddFunction scatter_add",
    "mx_driving.ops.scatter_max": "ScatterMaxFunction scatter_max",
    "mx_driving.ops.scatter_mean": "ScatterMeanFunction scatter_mean",
    "mx_driving.ops.three_interpolate": "ThreeInterpolateFunction three_interpolate",
    "mx_driving.ops.three_nn": "ThreeNN three_nn",
    "mx_driving.ops.unique_voxel": "UniqueVoxelFunction unique_voxel",
    "mx_driving.ops.voxelization": "voxelization",
    "mx_driving.ops.cal_anchors_heading": "CalAnchorsHeading cal_anchors_heading",
    "mx_driving.ops.cartesian_to_frenet": "CartesianToFrenet cartesian_to_frenet",
    "mx_driving.ops.fused_bias_leaky_relu": "FusedBiasLeakyReLU npu_fused_bias_leaky_relu",
    "mx_driving.ops.graph_softmax": "GraphSoftmax graph_softmax",
    "mx_driving.ops.hypot": "Hypot hypot",
    "mx_driving.ops.npu_add_relu": "AddReluFunction npu_add_relu",
    "mx_driving.ops.npu_assign_target_of_single_head": "AssignTargetOfSingleHead "
    "npu_assign_target_of_single_head",
    "mx_driving.ops.npu_batch_matmul": "npu_batch_matmul",
    "mx_driving.ops.npu_draw_gaussian_to_heatmap": "DrawGaussianToHeatmapFunction "
    "npu_draw_gaussian_to_heatmap",
    "mx_driving.ops.npu_fake_tensor_quant": QUANTIZATION,
    "mx_driving.ops.npu_gaussian": "GaussianFunction npu_gaussian",
    "mx_driving.ops.npu_index_select": "IndexSelectFunction npu_index_select",
    "mx_driving.ops.npu_max_pool2d": "MaxPool2d npu_max_pool2d",
    "mx_driving.ops.npu_unique": "UniqueFunction npu_unique",
    "mx_driving.ops.pixel_group": "PixelGroupFunction pixel_group",
    "mx_driving.ops.sigmoid_focal_loss": "SigmoidFocalLossFunction sigmoid_focal_loss",
    "mx_driving._C": "npu_bev_pool npu_bev_pool_backward npu_bev_pool_v2 npu_deformable_aggregation "
    "npu_deformable_aggregation_backward npu_roi_align_rotated_grad_v2 roi_align_rotated_v2_forward_npu "
    "npu_bev_pool_v2_backward npu_bev_pool_v3 npu_bev_pool_v3_backward "
    "point_to_voxel unique_voxel voxel_to_point sigmoid_focal_loss sigmoid_focal_loss_backward",
    "torch_npu": "npu_anchor_response_flags",
}


def test_is_opt_in_and_lazy():
    script = """
import importlib.util, sys, driveops
assert "driveops.compat" not in sys.modules
import driveops.compat
assert importlib.util.find_spec("mx_driving") is None
driveops.compat.install()
assert not {"mx_driving", "torch_npu", "driveops.compat._mx_driving.camera"} & set(sys.modules)
import mx_driving
assert not {"mx_driving.point", "mx_driving._C"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_public_names():
    assert [name for name in vars(driveops.compat) if not name.startswith("_")] == ["install", "report"]


def test_a_second_call_changes_nothing(mx):
    finders = list(sys.meta_path)
    assert driveops.compat.install() is None
    assert sys.meta_path == finders
    assert importlib.import_module("mx_driving") is mx


@pytest.mark.parametrize("path", PATHS)
def test_names_import_and_pickle(path):
    driveops.compat.install()
    module = importlib.import_module(path)
    assert importlib.util.find_spec(path).loader is not None
    assert module.__all__ == sorted(PATHS[path].split())
    for name in module.__all__:
        member = getattr(module, name)
        copy = pickle.loads(pickle.dumps(member))
        assert copy is member if hasattr(member, "__qualname__") else type(copy) is type(member)


def test_submodules_are_attributes(mx):
    assert mx.point.bev_pool is mx.ops.bev_pool.bev_pool is mx.bev_pool
    assert mx._C is sys.modules["mx_driving._C"]


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("import mx_driving; mx_driving.unknown", AttributeError),
        ("import mx_driving.ops.unknown", ModuleNotFoundError),
        ("from mx_driving import unknown", ImportError),
        ("from mx_driving._C import unknown", ImportError),
        ("from torch_npu.unknown import anything", ImportError),
    ],
)
def test_a_missing_name_says_so(statement, error):
    driveops.compat.install()
    with pytest.raises(error, match=r"\.unknown is not provided by driveops\.compat"):
        exec(statement, {})


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize(
    ("real", "submodule", "other"), [("mx_driving", "point", "torch_npu"), ("torch_npu", "npu", "mx_driving")]
)
def test_a_real_package_is_left_alone(real, submodule, other, imported, tmp_path, monkeypatch):
    if imported:
        sys.modules[real] = types.ModuleType(real)
        vars(sys.modules[real]).update(REAL=True, __path__=[])
    else:
        (tmp_path / real).mkdir()
        (tmp_path / real / "__init__.py").write_text("REAL = True")
        monkeypatch.syspath_prepend(tmp_path)
    driveops.compat.install()
    assert importlib.import_module(other).__spec__.origin == "driveops.compat"
    assert [name for name in vars(importlib.import_module(real)) if not name.startswith("_")] == ["REAL"]
    with pytest.raises(ModuleNotFoundError, match="No module named"):
        importlib.import_module(f"{real}.{submodule}")
    assert hasattr(torch, "npu") == (real != "torch_npu")


def test_probes_find_no_device(torch_npu):
    assert torch.npu is torch_npu.npu
    assert not torch.npu.is_available()
    assert not torch.ones(1).npu().is_npu


def test_an_existing_torch_npu_attribute_is_kept(monkeypatch):
    monkeypatch.setattr(torch, "npu", existing := object(), raising=False)
    driveops.compat.install()
    importlib.import_module("torch_npu")
    assert torch.npu is existing


def test_compat_is_loaded_on_first_use():
    script = "import sys, driveops; print('driveops.compat' in sys.modules, driveops.compat.install.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "install"]
