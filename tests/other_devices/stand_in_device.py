"""A device without kernels of driveops and without float64, as Apple's GPUs are.

It is a true backend of torch, on the dispatch key PrivateUse1, so tensors are plain and autograd gives it a
thread. Its memory is the host's, in which torch's CPU kernels work. A process cannot remove a backend, so
tests/test_other_devices.py starts one for this folder, which imports this before driveops.
"""

import functools

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
DEVICE = torch.device("standin", 0)

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_LIBRARY = torch.library.Library("aten", "IMPL")
_TAKE_CPU_TENSORS = {"copy_", "index", "index_put_", "_index_put_impl_"}
_set_storage = functools.partial(torch.ops.aten.set_.source_Storage_storage_offset.redispatch, _CPU)


def _on_device(host):
    """In the same memory."""
    if host.dtype == torch.float64:
        raise TypeError("the stand-in device has no float64")
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), DEVICE, memory.nbytes())
    storage.host = memory
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype)
    return _set_storage(tensor, storage, host.storage_offset(), host.shape, host.stride())


def _on_host(tensor):
    if tensor.is_cpu:
        return tensor
    place = tensor.untyped_storage().host, tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(*place)


def _run(overload, *args, **kwargs):
    name = overload.overloadpacket.__name__
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    if name not in _TAKE_CPU_TENSORS and any(each.is_cpu and each.ndim for each in tensors):
        raise RuntimeError(f"{name}: expected all tensors to be on one device, but found {DEVICE} and cpu")
    if name == "copy_" and args[0].dtype == torch.float64:  # which gives zeros on some versions of MPS
        raise TypeError("the stand-in device cannot convert to float64")
    hosts = {id(each): _on_host(each) for each in tensors}
    args, kwargs = tree_map_only(Tensor, lambda each: hosts[id(each)], (args, kwargs))
    results = overload(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))

    def back(host):
        given = next((each for each in tensors if hosts[id(each)] is host), None)
        if given is not None and given.shape != host.shape:  # an `out` that was resized
            _set_storage(given, _on_device(host).untyped_storage(), 0, host.shape, host.stride())
        return _on_device(host) if given is None else given

    return tree_map_only(Tensor, back, results)


def _register(name):
    packet, _, variant = name.removeprefix("aten::").partition(".")
    overload = getattr(getattr(torch.ops.aten, packet), variant or "default")
    if overload.is_view:  # whose CPU kernel reads no memory
        _LIBRARY.impl(overload, functools.partial(overload.redispatch, _CPU), "PrivateUse1")
    else:
        _LIBRARY.impl(overload, functools.partial(_run, overload), "PrivateUse1")


for _name in torch._C._dispatch_get_all_op_names():
    if _name.startswith("aten::") and torch._C._dispatch_has_kernel_for_dispatch_key(_name, "CPU"):
        _register(_name)
for _name in "copy_", "convolution", "convolution_backward":  # whose general kernels ask for a backend's own
    _register(_name)
