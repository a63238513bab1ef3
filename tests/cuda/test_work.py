"""What cannot be timed without a GPU is counted: launches, fills, CUB calls, waits and scratch."""

import pytest
import torch
from counting import counted_work
from harness import upstream_like
from ops import every_operator

from driveops import sparse
from driveops.cli.devices import deterministic_mode
from driveops_testing.arguments import with_gradients, with_int32_indices
from driveops_testing.bench.memory import scratch_bytes
from driveops_testing.families.sparse import draw_sites
from driveops_testing.opinfo import CudaWork

pytestmark = pytest.mark.emulator

# The forward and the backward pass. An operator's work is pinned in its record.
LAYERS = {
    "SubMConv3d 5 to 16, with its rules": (
        CudaWork(launches=7, fills=1, cub_calls=1, scratch_bytes=78048),
        CudaWork(launches=6, scratch_bytes=17024),
    ),
    "SubMConv3d 16 to 16": (CudaWork(launches=1), CudaWork(launches=3, scratch_bytes=27648)),
    "SparseConv3d 16 to 32": (
        CudaWork(launches=7, fills=1, cub_calls=2, waits=1, scratch_bytes=46436),
        CudaWork(launches=4, fills=1, scratch_bytes=55296),
    ),
    "SparseConv3d 16 to 32, padded": (
        CudaWork(launches=7, fills=1, cub_calls=2, scratch_bytes=48656),
        CudaWork(launches=4, fills=1, scratch_bytes=55296),
    ),
    "SubMConv3d 16 to 16, after a read of indices": (
        CudaWork(launches=2),
        CudaWork(launches=3, scratch_bytes=27648),
    ),
}


def work_of(call):
    results = []
    with counted_work() as work:
        scratch = scratch_bytes(lambda: results.extend(call()) or results)
    return CudaWork(*work.values(), scratch), results


def work_of_passes(forward, variables):
    work, (output, *_) = work_of(forward)
    if not variables:
        return {"forward": work}
    upstream = upstream_like(output)
    return {"forward": work, "backward": work_of(lambda: torch.autograd.grad(output, variables, upstream))[0]}


def work_of_operator(op):
    """At the suite's small sizes, with int32 indices and whole packs of channels, as models have them."""
    torch.manual_seed(0)
    arguments = op.arguments(**{axis: 8 for axis in op.sizes if axis.endswith("channels")})
    arguments = with_gradients(with_int32_indices(arguments), op.variables)
    return work_of_passes(lambda: op.all_results(**arguments), [arguments[name] for name in op.variables])


def as_source(work_by_pass):
    def call(work):
        counts = {name: count for name, count in work._asdict().items() if count or name == "launches"}
        return f"CudaWork({', '.join(f'{name}={count}' for name, count in counts.items())})"

    lines = (f'        "{name}": {call(work)},\n' for name, work in work_by_pass.items())
    return f"    cuda_work={{\n{''.join(lines)}    }},"


@every_operator
def test_each_pass_does_the_pinned_work(op):
    counted = work_of_operator(op)
    pinned = dict.fromkeys(counted, CudaWork()) | op.cuda_work
    if op.atomics:
        with deterministic_mode(True, fill_new_tensors=False):
            for name, work in work_of_operator(op).items():
                counted[f"deterministic {name}"] = work
                pinned.setdefault(f"deterministic {name}", pinned[name])
    path = f"src/driveops_testing/operators/{op.name}.py"
    assert counted == pinned, (
        f"if this is meant, paste into {op.full_name}'s record in {path}:\n{as_source(counted)}"
    )


def test_each_sparse_layer_does_the_pinned_work():
    coords = draw_sites(200, 1, 8, 8, 8).int()

    def work(layer, input):
        input = input.replace_feature(torch.randn(200, layer.in_channels).half().requires_grad_())
        layer.half()
        return tuple(work_of_passes(lambda: [layer(input).features], [input.features, layer.weight]).values())

    first = sparse.SparseConvTensor(torch.ones(200, 1), coords, [8] * 3, 1)
    counted = {"SubMConv3d 5 to 16, with its rules": work(sparse.SubMConv3d(5, 16, 3, bias=False), first)}
    later = sparse.SubMConv3d(1, 1, 3)(first)
    counted["SubMConv3d 16 to 16"] = work(sparse.SubMConv3d(16, 16, 3, bias=False), later)
    counted["SparseConv3d 16 to 32"] = work(sparse.SparseConv3d(16, 32, 3, 2, bias=False), later)
    padded = sparse.SparseConv3d(16, 32, 3, 2, bias=False, capacity=64)
    counted["SparseConv3d 16 to 32, padded"] = work(padded, later)
    assert later.indices is not None
    counted["SubMConv3d 16 to 16, after a read of indices"] = work(
        sparse.SubMConv3d(16, 16, 3, bias=False), later
    )
    assert counted == LAYERS
