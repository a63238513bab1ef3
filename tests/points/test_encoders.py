"""The voxel and pillar encoders, against a loop over voxels in float64 with torch's own batch norm."""

import copy
import math
import os
from datetime import timedelta
from functools import partial

import pretend_gpu
import pytest
import torch
import torch.distributed as dist
from systems import needs_gloo
from torch import nn
from torch.nn.utils import prune

import driveops
from driveops import sparse
from driveops_testing.calls import counted_calls

pytestmark = pytest.mark.cpu

# Far from the origin, where half types cannot tell the cells apart. All of it is exact in float32.
SIZE, LOW, HIGH = (0.5, 0.25, 1.0), (600.0, -1.0, -1.0), (603.0, 0.25, 1.0)
KINDS = "mean", "learned", "pillars"


def build(kind, **options):
    options = {
        "voxel_size": (*SIZE[:2], 2) if kind == "pillars" else SIZE,
        "point_range": LOW + HIGH,
    } | options
    if kind == "pillars":
        return driveops.nn.PillarEncoder(4, 5, **options)
    return driveops.nn.VoxelEncoder(4, 5 if kind == "learned" else None, **options)


def scrambled(kind, dtype=torch.float64, **options):
    """Some of the norm's weights are negative, so that it does not commute with the maximum."""
    encoder = build(kind, dtype=dtype, **options)
    if kind != "mean":
        with torch.no_grad():
            encoder.norm.weight.copy_(torch.tensor([1.5, -0.75, 0.5, -1.25, 1]))
            encoder.norm.bias.uniform_(0.1, 0.5)
            encoder.norm.running_mean.copy_(encoder.linear.weight[:, 0] * 601.5)
            encoder.norm.running_var.uniform_(0.5, 2)
    return encoder


def cloud(count, dtype=torch.float64):
    """About half of the points are in the range. A long cloud also has some on its borders, or not finite."""
    low, high = torch.tensor([*LOW, 0]), torch.tensor([*HIGH, 1])
    points = (low + (high - low) * (torch.rand(count, 4) * 1.25 - 0.125)).to(dtype)
    if count > 20:
        points[3], points[4], points[5] = low, high, math.nan
        points[7, 0], points[8, 1], points[9, 2], points[10, 0] = math.nan, math.inf, -math.inf, 1e30
    return points


def inside(count):
    return torch.tensor([*LOW, 0]).double() + torch.rand(count, 4).double()


BATCHES = {
    "usual": lambda: [cloud(150), cloud(0), cloud(60), cloud(30) + 50],
    "one cloud": lambda: [cloud(40)],
    "empty": lambda: [cloud(0), cloud(0)],
    "all outside": lambda: [cloud(30) + 50, cloud(1) * math.nan],
    "one point": lambda: [cloud(0), inside(1)],
    "one point inside": lambda: [torch.cat([cloud(30) + 50, inside(1)])],
    "two points": lambda: [inside(1), inside(1)],
}


def oracle(encoder, clouds):
    """The dense result. It updates the running statistics of `encoder`, which is in float64."""
    size, low, high = (torch.tensor(each).double() for each in (encoder.voxel_size, LOW, HIGH))
    members = {}
    for number, points in enumerate(clouds):
        for point in points.double():
            if ((point[:3] >= low) & (point[:3] < high)).all():
                cell = ((point[:3] - low) / size).floor().long().tolist()
                members.setdefault((number, *cell), []).append(point)
    voxels = {key: torch.stack(points) for key, points in members.items()}
    if not hasattr(encoder, "linear"):
        features = [points.mean(dim=0) for points in voxels.values()]
    elif voxels:
        rows = []
        for key, points in voxels.items():
            xyz, centre = points[:, :3], low + (torch.tensor(key[1:]) + 0.5) * size
            rows.append(torch.cat([points, xyz - xyz.mean(dim=0), xyz - centre], dim=1))
        outputs = encoder.linear(torch.cat(rows))
        is_lone = len(outputs) == 1 and encoder.training  # which torch refuses. It is its own mean
        outputs = encoder.norm.bias[None] if is_lone else encoder.norm(outputs)
        features = [each.amax(dim=0) for each in outputs.relu().split([len(each) for each in rows])]
    dense = torch.zeros(len(clouds), encoder.out_channels, *((high - low) / size).long().flip(0)).double()
    for index, (number, x, y, z) in enumerate(voxels):
        dense[number, :, z, y, x] = features[index]
    return dense[:, :, 0] if isinstance(encoder, driveops.nn.PillarEncoder) else dense


def as_dense(result):
    return result.dense() if isinstance(result, sparse.SparseConvTensor) else result


def outcome(encoder, call, clouds, *, needs_all=True):
    """The result, the gradients of clouds and parameters, and the state afterwards."""
    clouds = [points.clone().requires_grad_() for points in clouds]
    dense = as_dense(call(clouds))
    variables = [*clouds, *encoder.parameters()]
    loss = (dense * torch.arange(dense.numel()).view(dense.shape).remainder(7).sub(2.5)).sum()
    loss = loss if needs_all else loss + sum(each[:0].sum() for each in variables)
    return dense, torch.autograd.grad(loss, variables), encoder.state_dict()


def assert_as_oracle(encoder, clouds, call=None):
    twin = copy.deepcopy(encoder).double()
    expected = outcome(twin, partial(oracle, twin), clouds, needs_all=False)
    actual = outcome(encoder, encoder if call is None else call, clouds)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [*((kind, {}) for kind in KINDS), ("mean", {"padded": True}), ("learned", {"padded": True})],
    ids=str,
)
def test_values_gradients_and_running_statistics(kind, options, training, batch):
    assert_as_oracle(scrambled(kind, **options).train(training), BATCHES[batch]())


@pytest.mark.parametrize("kind", KINDS)
def test_every_form_of_a_batch(kind):
    encoder, clouds = scrambled(kind), [cloud(40), cloud(0), cloud(25)]
    counts = torch.tensor([40, 0, 25], dtype=torch.int32)
    filled = partial(nn.utils.rnn.pad_sequence, batch_first=True, padding_value=math.nan)
    assert_as_oracle(encoder, clouds, lambda clouds: encoder(tuple(clouds)))
    assert_as_oracle(encoder, clouds, lambda clouds: encoder(filled(clouds)))
    assert_as_oracle(encoder, clouds, lambda clouds: encoder(torch.cat(clouds), counts))
    assert_as_oracle(encoder, clouds[:1], lambda clouds: encoder(clouds[0].T.contiguous().T))
    assert len(as_dense(encoder(torch.empty(0, 7, 4)))) == 0


@pytest.mark.parametrize(
    "options", [{"momentum": None}, {"affine": False}, {"track_running_stats": False}, {"eps": 0.1}], ids=str
)
def test_another_batch_norm(options):
    encoder = scrambled("pillars")
    encoder.norm = nn.BatchNorm1d(5, dtype=torch.float64, **options)
    for training in True, True, False:
        assert_as_oracle(encoder.train(training), [cloud(40)])


def test_float32_keeps_a_variance_whose_terms_cancel():
    """A pillar's centre has one z, so two columns differ by a constant, and this output is almost one."""
    encoder = scrambled("pillars", torch.float32)
    with torch.no_grad():
        encoder.linear.weight[0] = torch.tensor([0, 0, 30, 0.01, 0, 0, 0, 0, 0, -30])
    clouds = [cloud(200, torch.float32)]
    expected = oracle(copy.deepcopy(encoder).double(), clouds)
    torch.testing.assert_close(encoder(clouds).double(), expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("way", ["cast", "autocast"])
@pytest.mark.parametrize("kind", KINDS)
def test_only_the_result_is_narrow(kind, way, dtype, training):
    encoder, clouds = scrambled(kind, torch.float32).train(training), [cloud(80, torch.float32)]
    encoder = encoder.to(dtype) if way == "cast" else encoder
    expected = oracle(copy.deepcopy(encoder).double(), clouds)
    with torch.autocast("cpu", dtype, enabled=way == "autocast" and dtype != torch.float32):
        dense = as_dense(encoder(clouds))
    assert dense.dtype == (torch.float32 if (kind, way) == ("mean", "autocast") else dtype)
    torch.testing.assert_close(dense.double(), expected, rtol=torch.finfo(dtype).eps, atol=2e-4)
    if kind != "mean":
        dense.sum().backward()
        assert all(each.grad.isfinite().all() and each.grad.any() for each in encoder.parameters())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_points_narrower_than_the_module_are_widened(kind, dtype):
    encoder, clouds = scrambled(kind), [cloud(40, dtype)]
    expected = oracle(copy.deepcopy(encoder), clouds)
    torch.testing.assert_close(as_dense(encoder(clouds)), expected)


def test_an_intensity_of_nan_shows_and_spares_the_running_statistics():
    encoder, points = scrambled("pillars"), inside(9)
    points[0, 3] = math.nan
    before = copy.deepcopy(encoder.state_dict())
    assert encoder([points]).isnan().any()
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)


def test_the_grid_is_the_voxelizers():
    """Half of the ranges end in the middle of a cell, where rounding decides whether that cell exists."""
    for trial in range(200):
        size, low = torch.rand(3).double() + 0.05, torch.randn(3).double() * 50
        high = low + size * (torch.randint(1, 2000, (3,)) + (0.5 if trial % 2 else 0))
        encoder = driveops.nn.VoxelEncoder(3, voxel_size=size, point_range=torch.cat([low, high]))
        last = low + size * (torch.tensor(encoder.grid_size[::-1]) - 0.5)
        points = torch.cat([last[None], last + size.diag()])
        coords = driveops.voxel_coords(points, size, torch.cat([low, high]))
        assert coords[:, 1:].tolist() == [[count - 1 for count in encoder.grid_size], *[[-1] * 3] * 3]


@pytest.mark.parametrize("padded", [False, True])
def test_points_of_voxels_past_the_limit_are_left_out(padded):
    encoder = scrambled("learned", max_voxels=2, padded=padded)
    points = torch.tensor([*LOW, 0]).double() + 0.2 * torch.rand(6, 4).double()
    points[:, 0] += torch.tensor([0, 1, 2, 0, 2, 1])
    expected = oracle(copy.deepcopy(encoder), [points[[0, 1, 3, 5]], points[:1]])
    x = encoder([points, points[:1]])
    assert (len(x.features), x.padded) == (3 + padded, padded)
    torch.testing.assert_close(x.dense(), expected)


def test_a_map_with_its_channels_last():
    encoder = scrambled("pillars", channels_last=True)
    assert encoder([cloud(40)]).is_contiguous(memory_format=torch.channels_last)
    assert_as_oracle(encoder, [cloud(40), cloud(30)])


@pytest.mark.parametrize("kind", KINDS)
def test_the_meta_device(kind):
    with torch.device("meta"):
        encoder = build(kind)
    assert all(each.is_meta for each in build(kind, device="meta").state_dict().values())
    clouds = [cloud(40, torch.float32), cloud(30, torch.float32)]
    shape = as_dense(encoder([points.to("meta") for points in clouds])).shape
    assert shape == (2, encoder.out_channels, *encoder.grid_size)
    torch.manual_seed(1)
    encoder.to_empty(device="cpu").reset_parameters()
    torch.manual_seed(1)
    torch.testing.assert_close(as_dense(encoder(clouds)), as_dense(build(kind)(clouds)), rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_an_assigned_state_dict_leaves_nothing_on_the_meta_device(kind):
    encoder, saved, clouds = build(kind, device="meta"), build(kind), [cloud(40, torch.float32)]
    encoder.load_state_dict(saved.state_dict(), assign=True)
    assert torch.equal(as_dense(encoder.to("cpu")(clouds)), as_dense(saved(clouds)))


@pytest.mark.parametrize("kind", KINDS)
def test_on_a_gpu_nothing_is_left_on_the_cpu_and_only_unpadded_voxels_are_counted(kind, monkeypatch):
    encoder, clouds, counted = scrambled(kind), [cloud(40), cloud(30)], []
    expected = oracle(copy.deepcopy(encoder), clouds)

    def voxelize(*arguments, padded, **options):
        counted.append(not padded)
        return driveops.voxelize_dynamic(*arguments, padded=padded, **options)

    monkeypatch.setattr(f"{type(encoder).__module__}.voxelize_dynamic", voxelize)
    with pretend_gpu.in_place():
        actual = as_dense(encoder.to("cuda")([points.to("cuda") for points in clouds])).cpu()
    torch.testing.assert_close(actual, expected)
    assert counted == [kind != "pillars"]


@pytest.mark.parametrize("kind", KINDS)
def test_calls_do_not_grow_with_the_batch_and_none_reads_a_value(kind):
    encoder, totals = scrambled(kind), set()
    for clouds in [cloud(30), cloud(0)], [cloud(100) for _ in range(9)]:
        with counted_calls() as counts:
            encoder(clouds)
        assert not [name for _, name in counts.waits if name != "driveops.voxelize_dynamic"]
        totals.add(counts.calls.total())
    assert len(totals) == 1


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.large)])
@pytest.mark.parametrize("kind", KINDS)
def test_one_compiled_graph_serves_other_sizes(kind, backend):
    encoder = scrambled(kind)
    torch.compiler.reset()
    compiled = torch.compile(encoder, fullgraph=True, dynamic=True, backend=backend)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=kind != "pillars"):
        assert_as_oracle(encoder, [cloud(40), cloud(30)], compiled)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_as_oracle(encoder, [cloud(25), cloud(50)], compiled)
            assert_as_oracle(encoder, [cloud(26) + 50, cloud(50) + 50], compiled)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_an_exported_program_serves_other_sizes(kind):
    encoder, any_size = scrambled(kind).eval(), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(encoder, ([cloud(40), cloud(30)],), dynamic_shapes=([any_size, any_size],))
    for clouds in [cloud(25), cloud(50)], [cloud(9) + 50, cloud(5) + 50]:
        torch.testing.assert_close(as_dense(program.module()(clouds)), oracle(encoder, clouds))


class AllKinds(nn.ModuleList):
    def forward(self, clouds):
        return sum(as_dense(encoder(clouds)).sin().sum() for encoder in self)


def model_and_steps():
    """Each step has a cloud for each of two ranks."""
    torch.manual_seed(0)
    steps = [(cloud(40), cloud(0)), (cloud(30) + 50, cloud(25)), (inside(1), cloud(30))]
    return AllKinds(scrambled(kind) for kind in KINDS), steps


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def train_rank(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "rendezvous").as_uri(), timedelta(seconds=120), 2, rank)
    model, steps = model_and_steps()
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    parallel = nn.parallel.DistributedDataParallel(model)
    results = {"apart": [gradients(model, parallel([clouds[rank]])) for clouds in steps], "synced": []}
    for clouds in steps:  # without DDP, which takes a SyncBatchNorm only on GPUs
        points = clouds[rank].clone().requires_grad_()
        results["synced"].append((gradients(synced, synced([points])), points.grad))
    torch.save(results | {"state": synced.state_dict()}, folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # as in sparse_ranks.py


@pytest.mark.slow
@needs_gloo
def test_ranks_without_points_and_a_synchronized_norm(tmp_path):
    torch.multiprocessing.start_processes(train_rank, (tmp_path,), nprocs=2, start_method="spawn")
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]
    (apart, steps), (together, _) = model_and_steps(), model_and_steps()
    for step, clouds in enumerate(steps):
        expected = gradients(apart, sum(apart([points]) for points in clouds) / 2)
        torch.testing.assert_close([rank["apart"][step] for rank in ranks], [expected, expected])
        clouds = [points.requires_grad_() for points in clouds]
        expected = gradients(together, together(clouds))
        (first, first_points), (second, second_points) = (rank["synced"][step] for rank in ranks)
        torch.testing.assert_close({name: first[name] + second[name] for name in first}, expected)
        torch.testing.assert_close([first_points, second_points], [points.grad for points in clouds])
    torch.testing.assert_close([rank["state"] for rank in ranks], [together.state_dict()] * 2)


def with_child(**children):
    encoder = build("pillars")
    for name, child in children.items():
        setattr(encoder, name, child)
    return encoder([cloud(3)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: driveops.nn.VoxelEncoder(2, voxel_size=SIZE, point_range=LOW + HIGH), "in_channels must be"),
        (
            lambda: driveops.nn.VoxelEncoder(3, 0, voxel_size=SIZE, point_range=LOW + HIGH),
            "out_channels must",
        ),
        (lambda: build("mean", voxel_size=(1, 1)), "voxel_size must be 3 finite numbers"),
        (lambda: build("mean", voxel_size=(1, 0, 1)), "voxel_size must be 3 finite numbers"),
        (lambda: build("mean", point_range=HIGH + LOW), "point_range must be"),
        (lambda: build("mean", max_voxels=-2), "max_voxels must be at least 0"),
        (lambda: build("pillars", voxel_size=SIZE), "voxel_size must be as high as point_range, got 2 cells"),
        (lambda: build("pillars", voxel_size=(1, 1, 1.6)), "as high as point_range, got 1.25 cells"),
        (lambda: build("pillars")([]), "one cloud or more, got a list of 0"),
        (lambda: build("pillars")(cloud(3).numpy()), "got ndarray"),
        (
            lambda: build("pillars")([cloud(3), cloud(3)[:, :3]]),
            r"points\[1\] must be .*\[N, 4\], got \[3, 3\]",
        ),
        (lambda: build("pillars")(cloud(3).long()), "points must be floating point"),
        (lambda: build("pillars")([cloud(3)], torch.tensor([3])), "if point_counts is given, got a list"),
        (lambda: build("pillars")(cloud(3), [3]), r"point_counts must be a tensor \[B\]"),
        (lambda: with_child(norm=nn.LayerNorm(5)), "norm must be a BatchNorm1d or a SyncBatchNorm"),
        (lambda: with_child(linear=nn.Linear(10, 5)), "linear must be a Linear without a bias"),
        (lambda: with_child(linear=prune.identity(nn.Linear(10, 5, bias=False), "weight")), "is pruned"),
        (lambda: with_child(norm=prune.identity(nn.BatchNorm1d(5), "weight")), "is pruned"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=f"^(Voxel|Pillar)Encoder: .*{message}"):
        call()
