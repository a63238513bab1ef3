"""Every operator in one `torch.export` program, which a new process runs on other values and sizes."""

import subprocess
import sys

import pytest
import torch
from graphs import Model, resized
from harness import assert_identical

from driveops_testing.op_db import OP_DB


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.models = torch.nn.ModuleDict({op.full_name: Model(op, resized(op, 1)) for op in OP_DB})

    def forward(self, inputs):
        return {name: model(*inputs[name]) for name, model in self.models.items()}

    def inputs(self, extra):
        return {name: model.tensors(resized(model.op, extra)) for name, model in self.models.items()}


@pytest.mark.parametrize("compiled", [False, True], ids=["export", "aotinductor"])
def test_a_new_process_gives_the_eager_results(compiled, tmp_path):
    model = Everything()
    example, inputs = model.inputs(1), model.inputs(2)
    free = {name: tuple((torch.export.Dim.AUTO,) * each.ndim for each in example[name]) for name in example}
    program = torch.export.export(model, (example,), dynamic_shapes=(free,))
    if compiled:
        torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    else:
        torch.export.save(program, tmp_path / "model.pt2")
    load = (
        "torch._inductor.aoti_load_package('model.pt2')"
        if compiled
        else "torch.export.load('model.pt2').module()"
    )
    torch.save(inputs, tmp_path / "in.pt")
    script = f"import torch, driveops; torch.save({load}(torch.load('in.pt')), 'out.pt')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_identical(torch.load(tmp_path / "out.pt"), model(inputs))
