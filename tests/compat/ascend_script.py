"""Uses the "npu" device in the ways that scripts for Ascend do. test_npu.py runs it with a scratch folder."""

import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import driveops.compat

LOCAL = torch.empty(0, device="cuda" if torch.cuda.is_available() else "cpu").device


def names():
    x = torch.ones(2)
    tensors = [x.npu(), x.npu(0), x.npu("npu:0", non_blocking=True), x.to("npu"), x.to("npu:0", torch.half)]
    tensors += [x.to(device="npu"), x.to(torch.npu.current_device()), x.new_ones(1, device="npu")]
    tensors += [torch.tensor([1], device="npu:0"), torch.rand_like(x, device=torch.device("npu"))]
    tensors += [
        nn.Linear(1, 1).npu().bias,
        nn.Linear(1, 1).to("npu").bias,
        nn.Linear(1, 1, device="npu").bias,
    ]
    with torch.device("npu"):
        tensors.append(torch.ones(1))
    torch.set_default_device("npu")
    tensors.append(torch.ones(1).to("npu"))
    torch.set_default_device(None)
    assert {tensor.device for tensor in tensors} == {LOCAL}
    assert torch.device is device_class
    for device in torch.device("npu:0"), torch.device("npu", 0), torch.device(type="npu", index=0):
        assert type(device) is torch.device
        assert pickle.loads(pickle.dumps(device)) == LOCAL
    assert x.to("meta").is_meta
    assert torch.device("cuda", 1).index == 1


def checkpoints():
    plain, tagged = io.BytesIO(), io.BytesIO()
    torch.save([torch.ones(2), torch.device("npu:0")], plain)
    with mock.patch("torch.serialization.location_tag", return_value="npu:0"):
        torch.save([torch.ones(2), LOCAL], tagged)
    for file, location in (plain, "npu"), (plain, {"cpu": "npu:0"}), (tagged, None):
        tensor, device = torch.load(io.BytesIO(file.getvalue()), map_location=location)
        assert tensor.device == device == LOCAL


def mixed_precision():
    layer = nn.Linear(2, 2).npu()
    for context in torch.autocast("npu"), torch.autocast(device_type="npu"), torch_npu.npu.amp.autocast():
        with context:
            loss = layer(torch.ones(2).npu()).sum()
            assert layer(torch.ones(2).npu()).element_size() == 2
    for scaler in torch.npu.amp.GradScaler(init_scale=4), torch.amp.GradScaler("npu", 4):
        assert scaler.scale(loss.float()) == 4 * loss


def block(x):
    return x.npu().to("npu").sin() * torch.full((2,), 2.0, device="npu")


def scripted(x: torch.Tensor, device: torch.device):
    with torch.autocast("cpu", enabled=False):
        return x + torch.zeros(2, device=device)


def recomputation_and_compilers():
    x = torch.zeros(2, device="npu", requires_grad=True)
    for reentrant in False, True:
        checkpoint(block, x, use_reentrant=reentrant).sum().backward()
    torch.compile(block, fullgraph=True, backend="aot_eager")(x).sum().backward()
    assert x.grad.tolist() == [6, 6]
    if hasattr(torch.jit, "script"):
        assert torch.jit.script(scripted)(x, torch.device("npu")).device == LOCAL


def housekeeping():
    torch.npu.set_device("npu:0")
    torch.npu.set_compile_mode(jit_compile=False)
    torch.npu.config.allow_internal_format = False
    torch.npu.manual_seed_all(0)
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    start.record()
    with torch.npu.device(0), torch.npu.stream(torch.npu.Stream()):
        torch.npu.current_stream().wait_event(start)
    end.record()
    torch.npu.synchronize()
    assert start.elapsed_time(end) >= 0
    assert torch.npu.device_count() >= 1


def distributed(backend):
    dist.init_process_group(backend, Path(sys.argv[1], backend).as_uri(), rank=0, world_size=1)
    assert dist.get_backend(dist.new_group(backend=backend)) == ("gloo" if LOCAL.type == "cpu" else "nccl")
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1).npu(), device_ids=[0], output_device=0)
    model(torch.ones(2).npu()).backward()
    dist.destroy_process_group()


def cuda_names():
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    torch.cuda.set_device(0)
    tensors = torch.ones(1).cuda(), nn.Linear(1, 1).cuda().bias, torch.ones(1, device="cuda:0").to(early)
    assert {tensor.device for tensor in tensors} == {LOCAL}
    distributed("nccl")


if __name__ == "__main__":
    driveops.compat.install()
    device_class = torch.device
    with torch.device("meta"):  # a mode that ends after the import
        import torch_npu
    early = torch.device("cuda")
    names()
    ThreadPoolExecutor().submit(names).result()
    checkpoints()
    mixed_precision()
    recomputation_and_compilers()
    housekeeping()
    distributed("hccl")
    cuda_names()
