"""What cannot be timed without a GPU is counted: work.txt pins each pass's launches, waits and scratch."""

from pathlib import Path

import pytest
import torch
from backends import EMULATOR_BUILD
from counting import KINDS, counted_work
from harness import upstream_like, with_gradients
from specs import SPECS
from specs._sparse import draw_sites

from driveops import sparse
from driveops.cli.bench.memory import scratch_bytes
from driveops.cli.devices import deterministic_mode

pytestmark = pytest.mark.emulator

ROW = "{:<52}{:<10}{:>8}{:>6}{:>4}{:>6}{:>14}"


def row(name, which, call):
    results = []
    with counted_work() as work:
        scratch = scratch_bytes(lambda: results.extend(call()) or results)
    return ROW.format(name, which, *work.values(), scratch), results


def rows_of(name, forward, variables):
    line, (output, *_) = row(name, "forward", forward)
    yield line
    if variables:
        upstream = upstream_like(output)
        yield row(name, "backward", lambda: torch.autograd.grad(output, variables, upstream))[0]


def operator_rows(spec, name):
    """At the suite's small sizes, with int32 indices and whole packs of channels, as models have them."""
    torch.manual_seed(0)
    arguments = spec.arguments(**{axis: 8 for axis in spec.sizes if axis.endswith("channels")})
    arguments |= {
        key: value.int() for key, value in arguments.items() if getattr(value, "dtype", 0) == torch.int64
    }
    arguments = with_gradients(arguments, spec.variables)
    return [*rows_of(name, lambda: spec.all_results(**arguments), [arguments[key] for key in spec.variables])]


def layer_rows():
    torch.manual_seed(0)
    coords = draw_sites(200, 1, 8, 8, 8).int()

    def rows(name, layer, input):
        input = input.replace_feature(torch.randn(200, layer.in_channels).half().requires_grad_())
        layer.half()
        return rows_of(name, lambda: [layer(input).features], [input.features, layer.weight])

    first = sparse.SparseConvTensor(torch.ones(200, 1), coords, [8] * 3, 1)
    yield from rows("SubMConv3d 5 to 16, with its rules", sparse.SubMConv3d(5, 16, 3, bias=False), first)
    later = sparse.SubMConv3d(1, 1, 3)(first)
    yield from rows("SubMConv3d 16 to 16", sparse.SubMConv3d(16, 16, 3, bias=False), later)
    yield from rows("SparseConv3d 16 to 32", sparse.SparseConv3d(16, 32, 3, 2, bias=False), later)
    yield from rows(
        "SparseConv3d 16 to 32, padded", sparse.SparseConv3d(16, 32, 3, 2, bias=False, capacity=64), later
    )
    assert later.indices is not None
    yield from rows(
        "SubMConv3d 16 to 16, after a read of indices", sparse.SubMConv3d(16, 16, 3, bias=False), later
    )


def test_each_pass_does_the_pinned_work():
    lines = [ROW.format("operator", "pass", *KINDS, "scratch bytes")]
    for spec in sorted(SPECS, key=lambda spec: spec.id):
        lines += operator_rows(spec, spec.id)
        if spec.atomics:
            with deterministic_mode(True, fill_new_tensors=False):
                lines += operator_rows(spec, f"{spec.id}, deterministic")
    lines += layer_rows()
    counted = EMULATOR_BUILD / "work.txt"
    counted.write_text("\n".join(lines) + "\n")
    pinned = Path(__file__).with_name("work.txt").read_text().splitlines()
    assert lines == pinned, f"if the change is meant, copy {counted} over tests/cuda/work.txt"
