"""Two ranks train a U-Net that returns a sparse tensor, under DDP and FSDP, against one process."""

import importlib
import itertools
import os
import sys
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import driveops.compat
from driveops_testing.families.sparse import draw_sites

SHAPE = [6, 7, 8]
SITES = [(50, 0), (0, 40), (30, 60)]  # of each rank, in each step
MODULES = {"native": "driveops.sparse", "mx_driving": "mx_driving", "mmcv": "mmcv.ops"}


def library_of(name):
    if name != "native":
        sys.modules["torch_npu"] = None
        driveops.compat.install()
    return importlib.import_module(MODULES[name])


def build(library):
    torch.manual_seed(0)
    down = library.SparseSequential(
        library.SubMConv3d(3, 4, 1),
        nn.BatchNorm1d(4),
        library.SparseConv3d(4, 6, 3, 2, 1, indice_key="down"),
    )
    up = library.SparseSequential(library.SparseInverseConv3d(6, 4, 3, indice_key="down"), nn.Linear(4, 2))

    class Head(nn.Linear, library.SparseModule):
        def forward(self, input):
            input.logits = super().forward(
                input.features.to(self.weight.dtype)
            )  # the loss reads nothing else
            return input

    return library.SparseSequential(down, nn.Tanh(), up, Head(2, 3))


def loss(library, model, step, rank):
    torch.manual_seed(2 * step + rank)
    count = SITES[step][rank]
    input = library.SparseConvTensor(torch.randn(count, 3), draw_sites(count, 1, *SHAPE).int(), SHAPE, 1)
    return model(input).logits.square().sum()


def sharded(model, **options):
    """The inverse layer's key has to pass from one unit into another."""
    mesh = init_device_mesh("cpu", (2,))
    for unit in model[0], model[2], model:
        fully_shard(unit, mesh=mesh, **options)
    return model


WRAPPERS = {
    "ddp": nn.parallel.DistributedDataParallel,
    "static": partial(nn.parallel.DistributedDataParallel, static_graph=True),
    "unused": partial(nn.parallel.DistributedDataParallel, find_unused_parameters=True),
    "sharded": sharded,
    "sharded in float64": partial(
        sharded, mp_policy=MixedPrecisionPolicy(torch.float64, output_dtype=torch.float32)
    ),
}


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def train(rank, names, folder):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", (folder / "store").as_uri(), timedelta(seconds=120), world_size=2, rank=rank
    )
    for name, (wrapping, wrap) in itertools.product(names, WRAPPERS.items()):
        library = library_of(name)
        alone, model = build(library), build(library)
        if "float64" in wrapping:
            for each in alone, model:
                each[0][1].running_mean = each[0][1].running_var = None  # FSDP leaves buffers in float32
        wrapped = wrap(model)
        for step in range(len(SITES)):
            alone.zero_grad(), model.zero_grad()
            (sum(loss(library, alone, step, each) for each in (0, 1)) / 2).backward()
            loss(library, wrapped, step, rank).backward()
            for actual, expected in zip(model.parameters(), alone.parameters(), strict=True):
                message = partial("{} under {}: {}".format, name, wrapping)
                torch.testing.assert_close(
                    whole(actual.grad), expected.grad, rtol=1e-3, atol=1e-4, msg=message
                )
        saved = model.state_dict()
        model.load_state_dict(saved)
        gathered = {key: whole(value) for key, value in saved.items()}
        alone.load_state_dict(gathered)
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        set_model_state_dict(model, gathered if rank == 0 else {}, options=options)
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # the wrappers keep gloo's threads alive, and those can abort Python while it shuts down


def assert_ranks_stay_in_step(names, folder):
    torch.multiprocessing.spawn(train, (names, folder), nprocs=2)
