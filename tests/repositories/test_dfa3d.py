"""DFA3D's own wrappers and attention layer, unedited, against trilinear sampling of the expanded volume."""

import json
import re
from pathlib import Path

import pytest
from repositories.programs import CUDA_IS_CPU, driveops_run

pytestmark = pytest.mark.repositories

SUFFIXES = "", "_fp16", "_fp32"


@pytest.fixture(scope="module")
def results(clone):
    checkout, program = clone("3D-deformable-attention"), Path(__file__).with_name("dfa3d_wrappers.py")
    model = checkout / "BEVFormer_DFA3D"
    path = CUDA_IS_CPU, checkout / "DFA3D", model
    printed = driveops_run(program, cwd=model, path=path, stack="mmdet3d-0.17")
    return json.loads(re.search(r"^results: (.*)$", printed, re.MULTILINE)[1])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_two_steps_have_the_right_result_and_gradients(results, suffix):
    assert results[f"in_two_steps{suffix}"]["errors"] == pytest.approx([0] * 5, abs=1e-12)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_one_step_is_the_native_operator(results, suffix):
    assert results[f"in_one_step{suffix}"] == {"errors": pytest.approx([0] * 5, abs=1e-12), "is_fused": True}


def test_the_layer_reaches_it(results):
    assert results["layer"] == {"errors": pytest.approx([0] * 3, abs=1e-12), "is_fused": True}
