"""What one operator on random input does not show: dynamic settings, borders, bad content and refusals."""

import io
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import torch
from graphs import Model
from harness import assert_identical
from mistaken_matrices import MISTAKES, with_baseline
from onnx_graphs import Calling, Session, export
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import driveops
from driveops import reference
from driveops.cli.frames import street_rig, street_scene
from driveops.compat._mx_driving.camera import roi_align_rotated
from driveops_testing.op_db import OP_DB

FREE = torch.export.Dim.DYNAMIC
REDUNDANT = pytest.mark.redundant
both_ways = pytest.mark.parametrize("custom_nodes", [False, True], ids=["standard", "nodes"])


def in_runtime(function, tensors, custom_nodes, *free_axes, **options):
    shapes = (tuple(dict.fromkeys(axes, FREE) for axes in free_axes),) if free_axes else None
    return Session(export(Calling(function), tuple(tensors), custom_nodes, shapes, **options))


def model_and_tensors(name, **changes):
    op = next(op for op in OP_DB if op.full_name == name)
    arguments = op.arguments() | changes
    model = Model(op, arguments)
    return model, model.tensors(arguments)


@both_ways
def test_sizes_that_come_from_the_shapes_of_tensors(custom_nodes):
    def run(image, feats, coords, rois, library=driveops):
        batch_size, _, height, width = image.shape
        return (
            library.bev_pool(feats, coords, (batch_size, 1, height, width)),
            library.bev_pool_weighted(feats, feats[:, 0], *coords.T[[0, 1, 0]], (batch_size, 1, 2, width)),
            library.roi_align_rotated(image, rois, (2, width), sampling_ratio=2),
            library.anchor_response_flags(feats.abs() * 9, (height, width), (height, 2), batch_size),
        )

    def inputs(*sizes):
        rois = torch.tensor([[0, 2.0, 1, 3, 2, 0.4]])
        return (
            torch.randn(sizes),
            torch.randn(50, 4),
            torch.randint(5, (50, 4)) // torch.tensor([1, 1, 4, 2]),
            rois,
        )

    session = in_runtime(run, inputs(2, 3, 4, 5), custom_nodes, (0, 2, 3), (), (), ())
    tensors = inputs(1, 3, 6, 3)
    torch.testing.assert_close(session(*tensors), run(*tensors, library=reference))


ROIS = torch.tensor([[0, 2.0, 1, 3, 2, 0.4]])
FOLLOWING_SETTINGS = {
    "spatial_scale": lambda map: driveops.roi_align_rotated(map, ROIS, 2, map.shape[3] / 32, 2),
    "spatial_scale of mx_driving": lambda map: roi_align_rotated(map, ROIS, map.shape[3] / 32, 2, 2, 2),
    "sampling_ratio": lambda map: driveops.roi_align_rotated(map, ROIS, 2, 1.0, map.shape[3] // 4),
    "point_range": lambda map: driveops.voxel_coords(
        map[0, 0, :, :3], (1, 1, 1), (0, 0, 0, 1, 1, map.shape[3])
    ),
    "voxel_size": lambda map: driveops.voxel_coords(map[0, 0, :, :3], map[0, 0, :3, 0], (0, 0, 0, 4, 4, 4)),
}


@pytest.mark.parametrize("setting", FOLLOWING_SETTINGS)
def test_a_setting_that_follows_a_size_or_a_tensor_is_not_baked_in(setting):
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"{setting.split()[0]} must be a constant"):
        in_runtime(FOLLOWING_SETTINGS[setting], [torch.ones(1, 2, 8, 8)], True, [3])


def test_the_standard_form_does_not_broadcast_one_row_of_coords():
    tensors = torch.ones(9, 2), torch.zeros(8, 4).long()
    session = in_runtime(lambda *both: driveops.bev_pool(*both, (1, 1, 2, 2)), tensors, False, [0], [0])
    with pytest.raises(Exception, match="Reshape"):
        session(tensors[0], tensors[1][:1])


def test_a_lidar_model_whose_sizes_follow_its_data():
    def detect(points, library=driveops):
        grid = (0.8, 0.8, 6), (-20, -20, -4, 20, 20, 2)
        voxels, coords, num_points = library.voxelize(points, *grid, max_points=8)
        indices = library.voxelize_dynamic(points, *grid, max_voxels=900)
        tops = library.voxel_reduce(points, indices[0], indices[1].shape[0])
        boxes = torch.cat([tops[:, :2], 2 + tops[:, :2].abs() / 8, tops[:, 2:3]], dim=1)
        kept = library.nms_rotated(boxes, indices[2].float(), 0.3)
        return voxels, coords, num_points, kept, library.box_iou_rotated(boxes[kept], boxes)

    sweep = street_scene().points[:, :3].float()
    session = in_runtime(detect, [sweep[::50]], True, (0,))
    for points in sweep[::31], sweep[::70] + 100:
        torch.testing.assert_close(session(points), detect(points))
    torch.testing.assert_close(detect(sweep[::31])[:4], detect(sweep[::31], reference)[:4])


def test_sparse_nodes_on_constant_sites_and_on_sizes_that_follow_the_data():
    """The runtime plans memory by the inputs' shapes, and optimizers fold or merge nodes."""
    fixed_sites, weight = torch.tensor([[0, 1], [0, 2], [0, 7]]), torch.randn(2, 3, 2)

    def run(features, coords, library=driveops):
        batch_size = (coords[:, 0].max() + 1).item()
        sites, rules = library.strided_rules(coords, [40], batch_size, 3, 2, 1)
        wider = library.strided_rules(coords, [40], batch_size, 3, 2, 1, dilation=2)[1]
        coarse = library.sparse_conv(features, rules, weight)
        return (
            sites,
            library.sparse_conv(coarse, library.inverse_rules(rules, coords.shape[0]), weight),
            library.sparse_max_pool(features, wider),
            library.sparse_conv(weight[0], library.submanifold_rules(fixed_sites, [8], 1, 3), weight),
        )

    def inputs(count, batch_size):
        cells = torch.randperm(40 * batch_size)[:count].int()
        return torch.randn(count, 2), torch.stack([cells // 40, cells % 40], dim=1)

    session = in_runtime(run, inputs(9, 2), True, [0], [0])
    cases = [inputs(count, batch_size) for count in (30, 1) for batch_size in (1, 3, 9)] * 4
    with ThreadPoolExecutor(3) as pool:
        for tensors, results in zip(cases, pool.map(lambda each: session(*each), cases), strict=True):
            torch.testing.assert_close(results, run(*tensors, library=reference))


def test_the_functions_that_are_not_one_operator():
    def run(points, boxes, intrinsics, poses, fine, coarse):
        return (
            *driveops.project_points(points, intrinsics, poses, image_size=(900, 1600)),
            *driveops.roi_point_pool_3d(points * 2, points, boxes, 4),
            *driveops.pack_feature_maps([fine, coarse]),
        )

    def inputs(batch_size, num_points, num_boxes, num_cameras, side):
        cameras = street_rig()[:num_cameras]
        matrices = [each.cam2img for each in cameras], [each.lidar2cam.inverse() for each in cameras]
        return (
            torch.randn(batch_size, num_points, 3) * 5,
            torch.rand(batch_size, num_boxes, 7) * 9,
            *(torch.stack(each).float().repeat(batch_size, 1, 1, 1) for each in matrices),
            *(torch.randn(batch_size, num_cameras, 2, side * scale, 3) for scale in (2, 1)),
        )

    free_axes = [(0, 1)] * 4 + [(0, 1, 3)] * 2
    session = in_runtime(run, inputs(2, 30, 4, 3, 5), True, *free_axes)
    for sizes in (3, 50, 2, 4, 2), (1, 1, 1, 1, 1), (1, 0, 2, 2, 1), (2, 9, 0, 2, 1):
        tensors = inputs(*sizes)
        torch.testing.assert_close(session(*tensors), run(*tensors), rtol=1e-4, atol=1e-4)


def test_a_node_takes_its_reals_in_64_bits():
    """These boxes have an IoU of 0.7 in float64, which is above 0.7 in float32."""
    boxes, scores = torch.tensor([[0.0, 0, 10, 1], [0, 0, 7, 1]]), torch.tensor([2.0, 1])
    session = in_runtime(lambda *both: driveops.nms_cxcywh(*both, 0.7), (boxes, scores), True)
    assert session(boxes, scores)[0].tolist() == [0, 1]


@pytest.mark.parametrize("name", [pytest.param("box_iou_rotated", marks=REDUNDANT), "knn"])
def test_a_result_of_two_dtypes_has_the_wider(name):
    model, (first, second, *others) = model_and_tensors(name)
    for pair in (first.half(), second), (first, second.double()), (first.half(), second.bfloat16()):
        tensors = *pair, *others
        assert_identical(in_runtime(model, tensors, True)(*tensors)[0], model(*tensors))


@pytest.mark.parametrize("rounding", ["floor", "trunc"])
def test_points_on_the_borders_of_cells_fall_where_they_do_in_torch(rounding):
    def plan(*calibration):
        grid = {"point_range": (-51.2, -51.2, -5, 51.2, 51.2, 3), "grid_size": (2, 128, 128)}
        sizes = {"featmap_size": (8, 22), "image_size": (256, 704)}
        return driveops.frustum_cells(*calibration, **grid, **sizes, rounding=rounding)

    along_x = torch.tensor([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    poses = torch.stack([along_x.double(), *(camera.lidar2cam.inverse() for camera in street_rig())])
    intrinsics = street_rig()[0].cam2img.repeat(5, 7, 1, 1)
    intrinsics[..., :2, :] *= torch.rand(5, 7, 2, 1)
    calibration = torch.arange(1, 75).double() * 0.8, intrinsics, poses.repeat(5, 1, 1, 1)
    assert_identical(in_runtime(plan, calibration, False)(*calibration)[0], plan(*calibration))


@pytest.mark.parametrize(
    "name",
    [
        "bev_pool",
        "bev_pool_weighted",
        "deform_conv2d",
        "deformable_aggregation",
        "deformable_attention",
        "grid_sample_3d",
        "lift_splat",
        "roi_align_rotated",
    ],
)
@pytest.mark.exports
def test_an_infinity_reaches_only_what_depends_on_it(name):
    model, (main, *others) = model_and_tensors(name, **{"sampling_ratio": 2} if "roi" in name else {})
    if name == "deform_conv2d":
        others[0] += 0.01  # DeformConv also reads a neighbour that has no share
    main = main.masked_fill(torch.rand(main.shape) < 0.03, torch.inf)
    actual, expected = in_runtime(model, (main, *others), False)(main, *others)[0], model(main, *others)
    assert not expected.isfinite().all()
    torch.testing.assert_close(
        *(each.nan_to_num(77, 77, 77) for each in (actual, expected)), rtol=1e-4, atol=1e-4
    )


def test_a_bad_roi_raises_in_a_node_and_is_nan_in_the_standard_form():
    model, (input, rois) = model_and_tensors("roi_align_rotated", sampling_ratio=2)
    expected = model(input, rois).index_fill(0, torch.tensor(3), torch.nan)
    standard, node = (in_runtime(model, (input, rois), custom_nodes) for custom_nodes in (False, True))
    for column, value in (0, -1), (0, 2), (0, torch.nan), (2, torch.nan), (4, torch.inf):
        spoiled = rois.clone()
        spoiled[3, column] = value
        torch.testing.assert_close(standard(input, spoiled)[0], expected, equal_nan=True)
        with pytest.raises(InvalidArgument, match="roi_align_rotated: rois must be"):
            node(input, spoiled)


def test_a_bad_index_or_matrix_is_nan_in_the_standard_form():
    tensors = torch.ones(2, 1), torch.ones(2), *torch.tensor([[-1, 0, 1, 9], [0, 2, 1, 9], [0, 1, 2, -1]])
    session = in_runtime(lambda *each: driveops.bev_pool_weighted(*each, (1, 1, 1, 4)), tensors, False)
    assert_identical(session(*tensors)[0].flatten(), torch.tensor([torch.nan, torch.nan, 1, 0]))

    model, tensors = model_and_tensors("lift_splat")
    session = in_runtime(model, tensors, False)
    for name, spoil in (
        ("intrinsics", torch.zeros_like),
        ("camera_to_ego", torch.t),
        ("image_augmentation", torch.zeros_like),
    ):
        spoiled = dict(zip(model.names, map(torch.clone, tensors), strict=True))
        spoiled[name][1, 2] = spoil(spoiled[name][1, 2]).clone()
        assert session(*spoiled.values())[0][:, 0, 0, 0, 0].isnan().tolist() == [False, True]


def test_a_cell_past_the_grid_is_nan_in_the_standard_form_and_an_error_in_a_node():
    def pool(feats, cells):
        points = torch.arange(2)
        return (
            driveops.frustum_pool(feats, feats, cells.view(feats.shape), (1, 1, 3)),
            driveops.bev_pool_weighted(feats.view(2, 1), feats.view(2), points, points, cells, (1, 1, 1, 3)),
        )

    feats = torch.ones(1, 1, 1, 1, 2)
    session = in_runtime(pool, (feats, torch.tensor([1, 2])), False)
    for cell, expected in (-5, [0.0, 1, 0]), (3, [torch.nan, 1, 0]):
        for grid in session(feats, torch.tensor([1, cell])):
            assert_identical(grid.flatten(), torch.tensor(expected))
    for index in 0, 1:
        session = in_runtime(
            lambda *inputs, index=index: pool(*inputs)[index], (feats, torch.tensor([1, 2])), True
        )
        with pytest.raises(Exception, match="for this grid_size, of 3 cells"):
            session(feats, torch.tensor([1, 3]))


@pytest.mark.parametrize(
    ("rows", "columns"), [(3, 4), *(pytest.param(n, n, marks=REDUNDANT) for n in (3, 4))]
)
def test_each_shape_of_intrinsics_in_the_standard_form(rows, columns):
    model, tensors = model_and_tensors("frustum_cells")
    tensors = dict(zip(model.names, tensors, strict=True))
    square = tensors["intrinsics"]
    tensors["intrinsics"] = with_baseline(square)[..., :rows, :columns].contiguous()
    session = in_runtime(model, tuple(tensors.values()), False)
    assert_identical(session(*tensors.values())[0], model(*tensors.values()))
    for name, spoil in MISTAKES.values():
        spoiled = spoil(square if name == "intrinsics" else tensors[name]).contiguous()
        if spoiled.shape == tensors[name].shape:
            assert (session(*(tensors | {name: spoiled}).values())[0] == 1 - 2**31).all()


@both_ways
@pytest.mark.parametrize("name", ["deformable_attention", "deformable_aggregation"])
def test_a_map_outside_the_features_is_an_error(name, custom_nodes):
    model, (maps, shapes, starts, *others) = model_and_tensors(name)
    session = in_runtime(model, (maps, shapes, starts, *others), custom_nodes)
    for shift in -maps.shape[1], 1:
        with pytest.raises((Fail, InvalidArgument, RuntimeException), match=r"level_start_index|Reshape"):
            session(maps, shapes, starts + shift, *others)


@pytest.mark.parametrize("opset", [18, *(pytest.param(each, marks=REDUNDANT) for each in (19, 21, 23))])
def test_each_opset_works_or_is_refused(opset):
    for name, least in ("deformable_attention", 18), ("deform_conv2d", 19):
        model, tensors = model_and_tensors(name)
        if opset < least:
            with pytest.raises(torch.onnx.OnnxExporterError, match=f"{name} .* below opset_version={least}"):
                export(model, tensors, False, opset_version=opset)
        else:
            session = in_runtime(model, tensors, False, opset_version=opset)
            torch.testing.assert_close(session(*tensors)[0], model(*tensors), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "custom_nodes", "message"),
    [
        ("roi_align_rotated", False, "no form in standard ONNX operators for sampling_ratio=0"),
        ("nms_rotated", False, r"nms_rotated has no form in standard ONNX .*custom_nodes=True"),
    ],
)
def test_what_has_no_form_is_named(name, custom_nodes, message):
    with pytest.raises(torch.onnx.OnnxExporterError, match=rf"{message}.*\Z"):  # in the last line
        export(*model_and_tensors(name), custom_nodes)


def test_a_standard_form_refuses_a_dynamic_number_of_levels():
    model, tensors = model_and_tensors("deformable_attention")
    with pytest.raises(torch.onnx.OnnxExporterError, match="for a dynamic number of levels"):
        in_runtime(model, tensors, False, (), (0,), (0,), (3,), (3,))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has dropped the TorchScript exporter")
def test_the_torchscript_exporter_fails_and_bakes_nothing_in():
    with pytest.raises(torch.onnx.OnnxExporterError, match="driveops::bev_pool"):
        torch.onnx.export(*model_and_tensors("bev_pool"), io.BytesIO(), dynamo=False)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("boxes, boxes, list, no", r"input 2 must be a scalar, got \[0\]"),
        ("boxes, boxes, seven, no", "mode must be"),
        ("boxes, wide, zero, no", "first input of a node must be float64 like its result, got float32"),
    ],
)
def test_a_node_that_was_edited_by_hand_is_checked(inputs, message):
    graph = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18, "driveops" : 1]>
        edited (float[N, 5] boxes, double[N, 5] wide) => (float[N, N] iou)
        <int64[0] list = {{}}, int64 seven = {{7}}, int64 zero = {{0}}, bool no = {{0}}>
        {{ iou = driveops.box_iou_rotated({inputs}) }}
    """)
    with pytest.raises(InvalidArgument, match=message):
        Session(graph)(torch.ones(2, 5), torch.ones(2, 5).double())


def test_an_installation_without_the_library_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("driveops_onnxruntime._find_spec", lambda name: None)
    with pytest.raises(FileNotFoundError, match="ONNXRUNTIME_ROOT=FOLDER"):
        driveops.onnx.library_path()


def test_a_global_pool_refuses_a_sample_outside_the_batch():
    def run(features, indices):
        return driveops.sparse.SparseGlobalMaxPool()(
            driveops.sparse.SparseConvTensor(features, indices, [4], 2)
        )

    features, indices = torch.tensor([[1.0], [-2], [3]]), torch.tensor([[0, 1], [1, 0], [0, 3]])
    session = in_runtime(run, (features, indices), custom_nodes=True)
    assert session(features, indices)[0].flatten().tolist() == [3, -2]
    with pytest.raises(InvalidArgument, match="SparseGlobalMaxPool: indices must be within batch_size"):
        session(features, indices + 1)
