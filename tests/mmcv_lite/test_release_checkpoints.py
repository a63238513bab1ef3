"""mmcv's sparse layers, with state dicts and results from the `compat` of release 0.1.0."""

from pathlib import Path

import pytest
import torch
from release_0_1 import models

pytestmark = pytest.mark.models

STORED = Path(models.__file__).with_name("mmcv.pt")


@pytest.mark.parametrize("name", ["mmcv", "mmcv pointwise"])
def test_a_state_dict_gives_its_results(ops, name):
    model, (state_dict, inputs, expected) = models.mmcv_models(ops)[name], torch.load(STORED)[name]
    model.load_state_dict(state_dict)
    torch.testing.assert_close(models.run(model, inputs, ops), expected)


def test_a_dilated_submanifold_keeps_its_results_as_the_changelog_says(ops):
    state_dict, inputs, expected = torch.load(STORED)["mmcv dilated"]
    model, weight = models.sparse_network(3, ops, {"kernel_size": 7}), torch.zeros(7, 7, 7, 3, 3)
    weight[2::2, 2::2, 2::2] = state_dict["2.weight"]
    model.load_state_dict(state_dict | {"2.weight": weight})
    torch.testing.assert_close(models.run(model, inputs, ops), expected)
