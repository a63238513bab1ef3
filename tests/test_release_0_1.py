"""What release 0.1.0 stored still opens, and gives its results. See release_0_1/README.md."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from release_0_1 import models

from driveops import sparse
from driveops.cli.frames import project, read_frame
from driveops.compat._mx_driving import sparse as mx_sparse
from driveops.compat._mx_driving import sparse_modules

pytestmark = pytest.mark.cpu

STORED = Path(__file__).with_name("release_0_1")
TOOLS = Path(__file__).parents[1] / "tools"
MX_DRIVING = SimpleNamespace(**vars(mx_sparse) | {"SparseSequential": sparse_modules.SparseSequential})
NEED_CONVERSION = {"sparse pointwise", "mx_driving dilated"}  # as the changelog says


@pytest.mark.parametrize("name", [*models.own_models(), *models.mx_driving_models(MX_DRIVING)])
def test_a_state_dict_gives_its_results(name):
    file, library = ("mx_driving.pt", MX_DRIVING) if name.startswith("mx") else ("modules.pt", sparse)
    model = (models.own_models() | models.mx_driving_models(MX_DRIVING))[name]
    state_dict, inputs, expected = torch.load(STORED / file)[name]
    if name in NEED_CONVERSION:
        with pytest.raises(ValueError, match="convert_weights"):
            model.load_state_dict(state_dict)
        state_dict = sparse.convert_weights(model, state_dict, layout="driveops")
    model.load_state_dict(state_dict)
    assert expected.abs().max() > 0.1
    torch.testing.assert_close(models.run(model, inputs, library), expected)


@pytest.mark.slow
def test_an_exported_program_of_every_operator_gives_its_results():
    program = torch.export.load(STORED / "operators.pt2")
    results = program.module()(*program.example_inputs[0])
    torch.testing.assert_close(results, torch.load(STORED / "operators.pt"), rtol=1e-5, atol=1e-5)


def test_schemas_have_only_gained_last_arguments_with_defaults():
    for line in (STORED / "schemas.txt").read_text().splitlines():
        name = line.partition("(")[0].removeprefix("driveops::")
        schema = getattr(torch.ops.driveops, name).default._schema
        arguments, _, results = line.partition(") -> ")
        assert str(schema).startswith((f"{arguments},", f"{arguments})")), line
        assert str(schema).endswith(f") -> {results}"), line
        added = schema.arguments[len(torch._C.parse_schema(line).arguments) :]
        assert all(argument.has_default_value() for argument in added), line


def test_a_frame_is_read_as_it_was():
    frame, (expected, labels) = read_frame(STORED / "frame"), torch.load(STORED / "frame.pt")
    colours = [image[:, ::45, ::80] for image in frame.images]
    read = frame.points, frame.boxes, project(frame.cameras, frame.boxes[:, :3]), colours
    torch.testing.assert_close(read, expected)
    assert frame.labels == labels


def test_a_benchmark_gives_the_ratios_that_the_release_printed():
    report = json.loads((STORED / "benchmark.json").read_text())
    table = runpy.run_path(str(TOOLS / "benchmark_table.py"))["results"](report).splitlines()
    assert len(table) == 2 + len(report["results"])
    assert table[2].startswith("| box_iou_rotated | forward | 99 | 3393 (34x) |")
    assert "34x torch" in runpy.run_path(str(TOOLS / "benchmark_chart.py"))["draw"](report)
