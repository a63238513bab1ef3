"""The caches of `driveops.interop`."""

import weakref
from unittest import mock

import pytest
import torch

from driveops.interop import TensorCache, cached_int


def test_a_value_lasts_until_its_key_or_a_dependency_is_written(device):
    cache = TensorCache()
    for written in range(2):
        tensors = torch.zeros(2, device=device), torch.zeros(2, device=device)
        cache.set(tensors[0], "value", tensors[1])
        assert (cache.get(tensors[0]), cache.get(tensors[1])) == ("value", None)
        tensors[written][:1].add_(1)
        assert cache.get(tensors[0]) is None


def test_a_value_is_freed_with_its_key():
    cache, key, value = TensorCache(), torch.zeros(1), torch.zeros(1)
    cache.set(key, value)
    held = weakref.ref(value)
    del value
    assert held() is not None
    del key
    assert held() is None


def test_nothing_is_stored_for_inference_tensors():
    cache, ordinary = TensorCache(), torch.zeros(1)
    with torch.inference_mode():
        unversioned = torch.zeros(1)
    cache.set(unversioned, "value")
    cache.set(ordinary, "value", unversioned)
    assert (cache.get(unversioned), cache.get(ordinary)) == (None, None)


@pytest.mark.cpu
def test_an_integer_on_the_cpu_follows_any_write():
    size = torch.tensor(2.9)
    assert cached_int(size) == 2
    size.data.fill_(-3.5)
    assert cached_int(size) == -3


@pytest.mark.cuda
def test_an_integer_on_a_gpu_is_read_once_for_each_value(device):
    size = torch.tensor(2, device=device)
    with mock.patch.object(torch.Tensor, "item", side_effect=size.tolist) as reads:
        values = [cached_int(size), cached_int(size), cached_int(size.add_(1)), cached_int(size)]
    assert (values, reads.call_count) == ([2, 2, 3, 3], 2)
