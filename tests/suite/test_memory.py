"""Scratch memory follows the data, and a dense channels-last input is not copied."""

import pytest
import torch
from harness import evaluate, upstream_like
from ops import operators_where

import driveops
from driveops_testing.arguments import channels_last, tensor_names
from driveops_testing.bench.memory import scratch_bytes

pytestmark = [pytest.mark.host_memory, pytest.mark.usefixtures("two_threads")]

# A convolution's tiles outweigh inputs this small. test_deform_conv2d.py shows that they do not grow.
_untiled_operators = operators_where(
    lambda op: "channels" in op.sizes and op.variables and op.name != "deform_conv2d"
)


def test_the_measure_sees_a_temporary():
    assert scratch_bytes(lambda: [torch.ones(1000)[:10].clone()]) == 4000


@_untiled_operators
@pytest.mark.usefixtures("variant")
def test_scratch_is_under_inputs_plus_outputs(op):
    arguments = op.arguments(**op.large_sizes | {"channels": 64})
    upstream = upstream_like(op(**arguments))

    def both_passes():
        return list(evaluate(op, arguments, op.variables, lambda _: upstream).values())

    data = [*(arguments[name] for name in tensor_names(arguments)), *both_passes()]
    assert scratch_bytes(both_passes) < sum(tensor.nbytes for tensor in data)


@_untiled_operators
@pytest.mark.usefixtures("variant")
def test_channels_last_input_is_not_copied(op):
    arguments = op.arguments(**op.large_sizes | {"channels": 64})
    main = op.variables[0]
    arguments[main] = channels_last(arguments[main], op.channel_axis)
    assert scratch_bytes(lambda: [op(**arguments)]) < arguments[main].nbytes / 2
    assert evaluate(op, arguments, [main])[main].stride() == arguments[main].stride()


@pytest.mark.cpu
def test_many_threads_do_not_each_count_many_empty_samples():
    torch.set_num_threads(16)
    arguments = torch.ones(64, 1), torch.zeros(64, 4).long(), (10**6, 1, 1, 1)
    assert scratch_bytes(lambda: [driveops.bev_pool(*arguments)]) < 20 * 10**6


@pytest.mark.cpu
def test_a_failed_allocation_says_how_much():
    with pytest.raises(
        torch.OutOfMemoryError, match=f"bev_pool: out of memory, asking for {2**45 * 6 * 4} bytes"
    ):
        driveops.bev_pool(torch.ones(1, 6), torch.zeros(1, 4).long(), (2**15, 1, 2**15, 2**15))
