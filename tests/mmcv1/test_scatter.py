"""mmcv 1.7's way of taking a batch to a GPU. It needs no kernel of torch's, so it runs on the hollow GPUs."""

from unittest import mock

import pytest
import torch

import driveops.compat

pytestmark = [pytest.mark.mmcv1, pytest.mark.gpu, pytest.mark.filterwarnings(r"ignore:(?s).*Hollow GPU")]

IMAGES, BOXES = torch.arange(24.0).view(2, 3, 2, 2), [torch.arange(7.0)[None], torch.empty(0, 7)]


@pytest.fixture(scope="module")
def parallel():
    driveops.compat.install()
    import mmcv.parallel

    return mmcv.parallel


@pytest.fixture
def batch(parallel):
    """As the loader collates it."""
    container = parallel.DataContainer
    samples = [
        {
            "img": container(image, stack=True),
            "boxes": container(boxes),
            "name": container("a", cpu_only=True),
        }
        for image, boxes in zip(IMAGES, BOXES, strict=True)
    ]
    return parallel.collate(samples, samples_per_gpu=2)


class Detector(torch.nn.Module):
    def forward(self, **batch):
        return batch

    train_step = forward


@pytest.mark.parametrize("method", ["forward", "train_step"])
def test_a_batch_reaches_each_gpu(parallel, batch, method, monkeypatch):
    # A hollow GPU has no cores to compare.
    monkeypatch.setitem(torch.nn.DataParallel.__init__.__globals__, "_check_balance", lambda _: None)
    assert torch.cuda.device_count() > 0
    for index in range(torch.cuda.device_count()):
        arrived = getattr(parallel.MMDataParallel(Detector(), device_ids=[index]), method)(**batch)
        assert arrived["name"] == ["a", "a"]
        for actual, expected in zip([arrived["img"], *arrived["boxes"]], [IMAGES, *BOXES], strict=True):
            assert actual.device == torch.device("cuda", index)
            assert torch.equal(actual.cpu(), expected)


def test_it_fails_without_the_mend(parallel, batch):
    unmended = mock.patch.object(parallel._functions, "_get_stream", torch.nn.parallel._functions._get_stream)
    with unmended, pytest.raises(AttributeError, match="'int' object has no attribute 'type'"):
        parallel.scatter(batch, [0])
