"""The stand-in for flash_attn, against attention written out in float64, and who finds it."""

import importlib
import itertools
import random
import sys
from importlib.util import find_spec

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import driveops.compat

pytestmark = pytest.mark.skipif(find_spec("flash_attn") is not None, reason="a real flash_attn is installed")

PROBES = [
    "try:\n    import flash_attn as found\nexcept ImportError:\n    found = None",
    "try:\n    from flash_attn.bert_padding import pad_input as found\nexcept ImportError:\n    found = None",
    "from importlib.util import find_spec\nfound = find_spec('flash_attn')",
]
STREAMPETR = """
from flash_attn.flash_attn_interface import flash_attn_unpadded_kvpacked_func as attend
from flash_attn.bert_padding import unpad_input, pad_input, index_first_axis
"""
SPARSEDRIVE = """
try:
    from flash_attn.flash_attn_interface import flash_attn_unpadded_kvpacked_func as attend
except:
    from flash_attn.flash_attn_interface import flash_attn_varlen_kvpacked_func as attend
from flash_attn.bert_padding import unpad_input, pad_input, index_first_axis
"""
USERS = {
    "projects.mmdet3d_plugin.models.utils.attention": STREAMPETR,
    "projects.mmdet3d_plugin.models.attention": SPARSEDRIVE,
    "mmdet3d.models.backbones.radar_encoder": "from flash_attn.flash_attention import FlashMHA",
}


@pytest.fixture
def flash():
    driveops.compat.install(only="flash_attn")
    return importlib.import_module("flash_attn")


@pytest.fixture
def load(write):
    def load_module(name, text):
        for depth in range(1, name.count(".") + 1):
            write("/".join([*name.split(".")[:depth], "__init__.py"]))
        write(f"{name.replace('.', '/')}.py", text)
        driveops.compat.install(only="flash_attn")
        return importlib.import_module(name)

    return load_module


def _random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def _offsets(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def _oracle(q, kv, query_counts, key_counts, scale=None, causal=None):
    """One query at a time, over the keys that it sees."""
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    kv = kv[:, :, torch.arange(q.shape[1]) * kv.shape[2] // q.shape[1]]
    rows, queries, first_key = [q[:0] + kv[:0, 0]], iter(q), 0
    for query_count, key_count in zip(query_counts, key_counts, strict=True):
        for index in range(query_count):
            seen = {None: key_count, "first": index + 1, "last": index + 1 + key_count - query_count}[causal]
            keys, values = kv[first_key : first_key + min(max(seen, 0), key_count)].unbind(1)
            shares = (scale * (keys * next(queries)).sum(-1)).softmax(0)
            rows.append((shares[..., None] * values).sum(0, keepdim=True))
        first_key += key_count
    return torch.cat(rows)


def _assert_same_with_gradients(result, expected, inputs):
    assert_close(result, expected)
    grad = torch.randn_like(expected)
    assert_close(torch.autograd.grad(result, inputs, grad), torch.autograd.grad(expected, inputs, grad))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("kind", "alignment"), [("unpadded", "first"), ("varlen", "last")])
def test_ragged_and_empty_samples(flash, kind, alignment, causal):
    attend = getattr(flash.flash_attn_interface, f"flash_attn_{kind}_kvpacked_func")
    draw = random.Random(0)
    for trial in range(60):
        sizes = [draw.choices([0, 1, 2, 5], k=2) for _ in range(1 if trial % 3 == 0 else 4)]
        lengths = draw.choices(sizes, k=trial % 7)
        counts = [pair[0] for pair in lengths], [pair[1] for pair in lengths]
        q, kv = _random(sum(counts[0]), 4, 3), _random(sum(counts[1]), 2, draw.choice([1, 2, 4]), 3)
        scale = draw.choice([None, 0.3, 2.0])
        result = attend(q, kv, *map(_offsets, counts), 5, 5, 0.0, softmax_scale=scale, causal=causal)
        assert result.is_contiguous()
        expected = _oracle(q, kv, *counts, scale, alignment if causal else None)
        _assert_same_with_gradients(result, expected, (q, kv))


@pytest.mark.parametrize("causal", [False, True])
def test_the_other_layouts(flash, causal):
    qkv, alignment = _random(2, 5, 3, 2, 4), "last" if causal else None
    rows = qkv.flatten(0, 1)
    expected = _oracle(rows[:, 0], rows[:, 1:], [5, 5], [5, 5], 0.7, alignment)
    assert_close(flash.flash_attn_qkvpacked_func(qkv, 0.0, 0.7, causal).flatten(0, 1), expected)
    result = flash.flash_attn_varlen_qkvpacked_func(rows, _offsets([3, 7]), 7, 0.0, 0.7, causal)
    assert_close(result, _oracle(rows[:, 0], rows[:, 1:], [3, 7], [3, 7], 0.7, alignment))
    q, k, v = qkv.unbind(2)
    expected = _oracle(q[:, :2].flatten(0, 1), rows[:, 1:], [2, 2], [5, 5], None, alignment)
    assert_close(flash.flash_attn_func(q[:, :2], k, v, causal=causal).flatten(0, 1), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_the_dtype_is_kept_also_under_autocast(flash, dtype):
    q, kv, counts = _random(9, 2, 8).to(dtype), _random(900, 2, 2, 8).to(dtype), ([4, 5], [600, 300])
    with torch.autocast("cpu", torch.bfloat16):
        result = flash.flash_attn_varlen_kvpacked_func(q, kv, *map(_offsets, counts), 5, 600)
    assert result.dtype == dtype
    exact = [each.detach().double().requires_grad_() for each in (q, kv)]
    expected, grad = _oracle(*exact, *counts), torch.randn_like(result)
    results = result, *torch.autograd.grad(result, (q, kv), grad)
    for ours, right in zip(results, (expected, *torch.autograd.grad(expected, exact, grad)), strict=True):
        assert (ours - right).abs().max() < 8 * torch.finfo(dtype).eps * right.abs().max()


def test_dropout_drops_shares_and_scales_the_rest(flash):
    """Equal keys and one-hot values make the result the table of shares."""
    kv = torch.stack([torch.zeros(50, 50), torch.eye(50)], dim=1)[:, :, None]
    attend = flash.flash_attn_interface.flash_attn_unpadded_kvpacked_func
    shares = attend(torch.randn(200, 1, 50), kv, _offsets([200]), _offsets([50]), 200, 50, 0.25)
    assert (shares == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert_close(shares[shares != 0], torch.full_like(shares[shares != 0], 1 / 50 / 0.75))


def test_samples_of_the_same_lengths_share_a_call(flash, monkeypatch):
    batch_sizes, attend = [], functional.scaled_dot_product_attention

    def counting(q, *arguments, **keywords):
        batch_sizes.append(len(q))
        return attend(q, *arguments, **keywords)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", counting)
    for lengths in [4, 4, 4], [3, 1, 3, 1, 3, 1]:
        flash.flash_attn_varlen_qkvpacked_func(_random(12, 3, 2, 4), _offsets(lengths), 4)
    assert batch_sizes == [3, 3, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cu_seqlens_q": torch.tensor([0, 5, 4])}, "cu_seqlens_q must rise from 0 to 4"),
        ({"cu_seqlens_q": torch.tensor([1, 2, 4])}, "cu_seqlens_q must rise from 0 to 4"),
        ({"cu_seqlens_k": torch.tensor([0, 3, 7])}, "cu_seqlens_k must rise from 0 to 6"),
        ({"cu_seqlens_k": torch.tensor([0, 6])}, r"cu_seqlens_k must be \[B \+ 1=3\]"),
        ({"cu_seqlens_k": torch.tensor([0.0, 3, 6])}, "cu_seqlens_k must be int32 or int64"),
        ({"kv": torch.zeros(6, 3, 4, 8)}, "kv must be"),
        ({"kv": torch.zeros(6, 2, 3, 8)}, "heads must divide"),
        ({"kv": torch.zeros(6, 2, 4, 8).half()}, "one floating-point dtype"),
        ({"dropout_p": 1.0}, "dropout_p must be"),
    ],
)
def test_bad_arguments(flash, change, message):
    arguments = {"q": torch.zeros(4, 4, 8), "kv": torch.zeros(6, 2, 4, 8), "max_seqlen_q": 2}
    arguments |= {"cu_seqlens_q": _offsets([2, 2]), "cu_seqlens_k": _offsets([3, 3]), "max_seqlen_k": 3}
    with pytest.raises(ValueError, match=message):
        flash.flash_attn_varlen_kvpacked_func(**arguments | change)


def test_padding_is_taken_out_and_put_back(flash):
    x, keep = _random(3, 4, 5), torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]]).bool()
    rows, indices, offsets, longest = flash.bert_padding.unpad_input(x, keep)
    assert (indices.tolist(), longest) == ([0, 2, 3, 9], 3)
    assert_close((rows, offsets), (x[keep], _offsets([3, 0, 1])))
    _assert_same_with_gradients(flash.bert_padding.pad_input(rows, indices, 3, 4), x * keep[..., None], x)


@pytest.mark.parametrize("causal", [False, True])
def test_the_layer_is_torchs_multihead_attention(flash, causal):
    layer = flash.flash_attention.FlashMHA(12, 3, attention_dropout=0.5, causal=causal).double().eval()
    peer = torch.nn.MultiheadAttention(12, 3, batch_first=True).double()
    peer.load_state_dict({key.replace("Wqkv.", "in_proj_"): each for key, each in layer.state_dict().items()})
    x, keep = _random(2, 4, 12), torch.tensor([[1, 0, 1, 1], [1, 1, 0, 0]]).bool()
    future = torch.ones(4, 4).triu(1).bool() if causal else None
    assert_close(layer(x)[0], peer(x, x, x, attn_mask=future)[0])
    assert_close(layer(x, keep)[0][keep], peer(x, x, x, ~keep, attn_mask=future)[0][keep])
    assert not torch.allclose(layer(x)[0], layer.train()(x)[0])


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize("user", USERS)
def test_a_model_gets_it_and_a_probe_does_not_before_or_after(load, user, probe):
    assert load("early", probe).found is None
    load(user, USERS[user])
    assert "stand-in for `flash_attn`" in driveops.compat.report()[user]
    assert load("late", probe).found is None
    assert load("other_model", STREAMPETR).attend.__name__ == "flash_attn_unpadded_kvpacked_func"


@pytest.mark.parametrize("probe", PROBES)
def test_a_probe_finds_it_if_it_is_forced(load, probe, monkeypatch):
    monkeypatch.setenv("DRIVEOPS_COMPAT_FORCED", "")
    driveops.compat.install(only="flash_attn", force="flash_attn")
    load("projects.mmdet3d_plugin.models.attention", SPARSEDRIVE)
    assert load("late", probe).found is not None


def test_a_real_one_is_left_alone(write, load):
    write("flash_attn/__init__.py")
    write("flash_attn/flash_attention.py", "FlashMHA = 7")
    user = "mmdet3d.models.backbones.radar_encoder"
    assert load(user, USERS[user]).FlashMHA == 7
    assert "flash_attn" in sys.modules
    assert driveops.compat.report() == {}
