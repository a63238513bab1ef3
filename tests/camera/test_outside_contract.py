"""Input that was meant another way gives the right answer, an error or NaN."""

import copy

import pytest
import torch
from harness import assert_identical, evaluate
from mistaken_matrices import MISTAKES, with_baseline

import driveops
from driveops import reference
from driveops_testing.operators import bev_pool_weighted, frustum_cells, frustum_pool, lift_splat

SPLAT, CELLS, POOL = lift_splat.OP, frustum_cells.OP, frustum_pool.OP
each_mistake = pytest.mark.parametrize(("name", "spoil"), MISTAKES.values(), ids=MISTAKES)
each_table_of_cells = pytest.mark.parametrize(
    ("op", "name", "count"),
    [(POOL, "cells", 108), (bev_pool_weighted.OP, "cell_index", 210)],
    ids=["frustum_pool", "bev_pool_weighted"],
)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("rows", [3, 4])
@pytest.mark.parametrize("module", [driveops, reference], ids=["kernel", "reference"])
def test_a_fourth_column_moves_the_camera(module, rows):
    """K [I | t] from one frame is K from a frame that lies at -t in it."""
    arguments = SPLAT.arguments(torch.float64)
    projections = with_baseline(arguments["intrinsics"])
    moved = torch.eye(4).double().repeat(2, 3, 1, 1)
    moved[..., :3, 3] = -torch.linalg.solve(arguments["intrinsics"], projections[..., :3, 3])
    expected = SPLAT.reference(**arguments | {"camera_to_ego": arguments["camera_to_ego"] @ moved})
    assert not torch.allclose(expected, SPLAT.reference(**arguments))
    actual = module.lift_splat(**arguments | {"intrinsics": projections[..., :rows, :]})
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("scale", [1, 0.8, 1.25])
def test_a_projection_may_hold_the_whole_pose_and_an_augmentation(scale):
    arguments = CELLS.arguments(torch.float64)
    turns = torch.randn(2, 3, 3, 3).double() / 9
    arguments["camera_to_ego"][..., :3, :3] = (turns - turns.mT).matrix_exp()[..., [1, 2, 0]] * scale
    projections = arguments["intrinsics"] @ arguments["camera_to_ego"].inverse()[..., :3, :]
    expected = CELLS.reference(**arguments)
    assert (expected >= 0).any()
    unmoved = torch.eye(4).expand(2, 3, 4, 4)
    assert_identical(CELLS(**arguments | {"intrinsics": projections, "camera_to_ego": unmoved}), expected)


@pytest.mark.cpu
@each_mistake
@pytest.mark.parametrize("op", [SPLAT, CELLS], ids=lambda op: op.full_name)
def test_a_mistaken_matrix_is_refused(op, name, spoil):
    arguments = op.arguments()
    with pytest.raises(ValueError, match=f"^{op.name}: {name} must be finite matrices"):
        op(**arguments | {name: spoil(arguments[name])})


@pytest.mark.cuda
@each_mistake
def test_a_mistaken_matrix_is_nan(name, spoil):
    arguments = SPLAT.arguments()
    assert SPLAT(**arguments | {name: spoil(arguments[name])})[:, :, 0, 0, 0].isnan().all()


@pytest.mark.cpu
@pytest.mark.usefixtures("variant")
@each_table_of_cells
def test_a_cell_past_the_grid_is_refused(op, name, count):
    for place, cell in (0, count), (-1, count), (100, 2**32):
        arguments = op.arguments()
        arguments[name].view(-1)[place] = cell
        with pytest.raises(ValueError, match=f"^{op.name}: {name} must be .* of {count} cells.* {cell}"):
            op(**arguments)
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            op.reference(**arguments)


@each_table_of_cells
def test_a_program_of_the_first_schemas_still_drops_such_a_cell(op, name, count):
    def stored(**arguments):
        return getattr(torch.ops.driveops, op.name)(*arguments.values(), False)

    arguments = op.arguments(torch.float64)
    arguments[name].view(-1)[5] = -1
    expected = evaluate(op.reference, arguments, op.variables)
    arguments[name].view(-1)[5] = count
    torch.testing.assert_close(evaluate(stored, arguments, op.variables), expected)


@pytest.mark.cuda
@pytest.mark.usefixtures("variant")
@each_table_of_cells
def test_a_cell_past_the_grid_makes_the_first_nan(op, name, count):
    arguments = op.arguments(torch.float64)
    arguments[name].view(-1)[5] = -1
    expected = op.reference(**arguments)
    expected[0, :, 0, 0, 0] = torch.nan
    for cell in count, 2**32:
        arguments[name].view(-1)[5] = cell
        torch.testing.assert_close(op(**arguments), expected, equal_nan=True)


@pytest.mark.cpu
def test_the_cpu_refuses_a_plan_in_which_cuda_marked_a_camera():
    arguments = POOL.arguments()
    arguments["cells"][1, 2] = 1 - 2**31
    with pytest.raises(ValueError, match=r"^frustum_pool: cells must be a plan from sound matrices"):
        POOL(**arguments)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("grid_size", [(2, 9, 6), (2, 12, 18), (1, 12, 9)])
def test_a_plan_is_refused_by_another_grid_that_holds_all_its_cells(mode, grid_size):
    with mode():
        arguments = POOL.arguments() | {"cells": CELLS(**CELLS.arguments()), "grid_size": grid_size}
        with pytest.raises(ValueError, match=r"^frustum_pool: grid_size must be \[2, 6, 9\], for which"):
            POOL(**arguments)


def test_views_copies_and_files_of_a_plan_know_its_grid(tmp_path):
    plan = CELLS(**CELLS.arguments())
    torch.save(plan, tmp_path / "plan.pt")
    for cells in plan[:1], copy.deepcopy(plan), torch.load(tmp_path / "plan.pt", weights_only=True):
        assert_identical(cells, plan[: len(cells)])
        with pytest.raises(ValueError, match="for which frustum_cells made the plan"):
            POOL(**POOL.arguments() | {"cells": cells, "grid_size": (2, 9, 6)})


def test_a_plan_made_from_another_is_for_any_grid():
    arguments = POOL.arguments(torch.float64) | {"cells": CELLS(**CELLS.arguments())}
    flattened = {"cells": arguments["cells"].fmod(6 * 9), "grid_size": (1, 6, 9)}
    torch.testing.assert_close(POOL(**arguments | flattened), POOL(**arguments).sum(dim=2, keepdim=True))


def attend(*others, shapes=((4, 6), (2, 3)), starts=(0, 24), **options):
    return driveops.nn.MultiScaleDeformableAttention(8, 2, 2)(
        torch.ones(30, 1, 8),
        *others,
        reference_points=torch.rand(1, 30, 2, 2),
        spatial_shapes=torch.tensor(shapes),
        level_start_index=torch.tensor(starts),
        **options,
    )


def test_attention_refuses_a_key_without_a_value():
    with pytest.raises(ValueError, match="value must be given with a key"):
        attend(torch.randn(30, 1, 8))
    assert attend(*torch.randn(2, 30, 1, 8)).isfinite().all()
    layer, query = driveops.nn.MultiScaleDeformableAttention(8, 2, 1).eval(), torch.randn(6, 1, 8)
    tables = {"spatial_shapes": torch.tensor([[2, 3]]), "level_start_index": torch.tensor([0])}
    tables["reference_points"] = torch.rand(1, 6, 1, 2)
    assert_identical(layer(query, query, **tables), layer(query, **tables))


def test_attention_checks_listed_starts_under_vmap():
    layer, queries = driveops.nn.MultiScaleDeformableAttention(8, 2, 1).eval(), torch.randn(2, 6, 1, 8)
    maps = {"reference_points": torch.rand(1, 6, 1, 2), "spatial_shapes": [(2, 3)]}
    expected = torch.stack([layer(query, **maps) for query in queries])
    torch.testing.assert_close(torch.vmap(layer)(queries, **maps, level_start_index=[0]), expected)


def test_attention_refuses_an_identity_in_the_other_layout():
    with pytest.raises(ValueError, match=r"identity must be \[30, 1, 8\] like query, got \[1, 30, 8\]"):
        attend(identity=torch.ones(1, 30, 8))


@pytest.mark.cpu
@pytest.mark.parametrize("tables", [{"starts": (0, 0)}, {"starts": (0, 23)}, {"shapes": ((4, 6), (1, 3))}])
def test_attention_refuses_maps_that_do_not_fill_its_values(tables, monkeypatch):
    assert attend(starts=(6, 0)).isfinite().all()
    with pytest.raises(RuntimeError, match="spatial_shapes must be maps of as many pixels as value has"):
        attend(**tables)
    # As on a GPU, where nothing is asserted, and what the CPU's kernel refuses is NaN.
    monkeypatch.setattr("driveops.nn._deformable_attention.assert_async", lambda *_: None)
    with pytest.raises(ValueError, match="from row -1"):
        attend(**tables)
