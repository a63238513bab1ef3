"""`driveops.onnx.export`: its options, and those of torch's own translations that it corrects."""

import onnx
import pytest
import torch
from onnx_graphs import Calling, Session, export

import driveops


def test_an_index_that_repeats_loses_no_term():
    def accumulate(grid, rows, terms):
        return (
            grid.index_put((rows,), terms, accumulate=True),
            torch.ops.aten._unsafe_index_put(grid, (rows,), terms, True),  # as decompositions write it
            grid.index_put((rows[:, None], rows[:, None] - torch.tensor([4, 8])), terms[:, :2], True),
            torch.ops.aten.index_put(grid, (None, rows), terms.T[:4], accumulate=True),
            grid.long().index_put((grid > 1,), torch.tensor(3), accumulate=True),
            grid.index_put((torch.arange(4),), grid + 1, accumulate=True),
            grid.index_add(0, rows, terms),
        )

    def inputs(count):
        return (
            torch.randint(4, (4, 8)).float(),
            torch.randint(4, (count,)),
            torch.randint(3, (count, 8)).float(),
        )

    free = {0: torch.export.Dim.DYNAMIC}
    graph = torch.onnx.export(
        Calling(accumulate).eval(),
        inputs(9),
        dynamic_shapes=((None, free, free),),
        custom_translation_table=driveops.onnx.translation_table(),
        verbose=False,
    ).model_proto
    assert "ScatterND" not in {node.op_type for node in graph.graph.node}  # a race need not show
    session = Session(graph, num_threads=4)
    for tensors in map(inputs, (0, 1, 50_000)):
        torch.testing.assert_close(session(*tensors), accumulate(*tensors), rtol=0, atol=0)


@pytest.mark.parametrize("accumulate", [False, True])
def test_each_kind_of_index_in_index_put(accumulate):
    def kinds(pair, mask):
        return [
            (None, pair[:, None], pair.int()),
            (None, pair, None, pair),
            (None, None, None, pair[0]),
            (None, mask),
            (pair[1], mask[:, 0]),
        ]

    def put(grid, pair, mask, *terms):
        cases = *zip(kinds(pair, mask), terms, strict=True), ((pair,), grid[1, 1]), ((grid > 0,), grid.sum())
        filled = [grid.index_put((flag,), grid.sum()) for flag in mask[0, :2]]
        return filled + [torch.ops.aten.index_put(grid, *case, accumulate) for case in cases]

    grid, *indices = torch.randn(3, 3, 3, 4), torch.tensor([-1, 0]), torch.eye(3, dtype=torch.bool)
    tensors = grid, *indices, *(3 * torch.ops.aten.index(grid, each) for each in kinds(*indices))
    torch.testing.assert_close(Session(export(Calling(put), tensors, False))(*tensors), put(*tensors))


def test_each_reduction_of_scatter_reduce():
    def reduce(grid, index, terms):
        return (
            *(
                grid.scatter_reduce(-2, index, terms, name, include_self=includes)
                for name in ("sum", "prod", "mean", "amax", "amin")
                for includes in (False, True)
            ),
            grid.long().scatter_reduce(0, index, (terms.clamp(-9, 9) * 9).long(), "mean"),
            grid[0, 0].scatter_reduce(0, index[0, 0] * 0, terms[0, 0], "mean"),
        )

    tensors = torch.randn(6, 3), torch.randint(4, (7, 2)), torch.randn(8, 3)
    tensors[1][1, 0], tensors[2][1, 0] = 4, -torch.inf
    torch.testing.assert_close(Session(export(Calling(reduce), tensors, False))(*tensors), reduce(*tensors))


def test_the_option_that_chooses_the_exporter():
    model, batch = torch.nn.ReLU(), torch.randn(3)
    program = driveops.onnx.export(model, (batch,), dynamo=True)
    torch.testing.assert_close(Session(program.model_proto)(batch)[0], model(batch))
    with pytest.raises(ValueError, match="dynamo must be True"):
        driveops.onnx.export(model, (batch,), dynamo=False)


def test_a_model_in_training_mode_and_a_file_that_takes_its_weights_as_inputs(tmp_path):
    model, batch = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Dropout()), torch.randn(9, 3) + 2
    options = {"export_params": False, "keep_initializers_as_inputs": True, "output_names": ["normed"]}
    program = driveops.onnx.export(model, (batch,), tmp_path / "model.onnx", **options)
    assert all(module.training for module in model.modules())
    assert "Dropout" not in {node.op_type for node in program.model.graph}
    torch.testing.assert_close(Session(program.model_proto)(batch)[0], model.eval()(batch))
    stored = onnx.load(tmp_path / "model.onnx").graph
    assert [each.name for each in stored.output] == ["normed"]
    assert (len(stored.input) > 1, len(stored.initializer)) == (True, 0)
