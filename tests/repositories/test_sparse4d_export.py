"""Sparse4D v3's head, unedited, as ONNX files: from feature maps to tracked boxes, without torch."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from repositories.programs import driveops_run
from repositories.test_sparse4d import SHRUNK
from without_torch import run_without_torch

pytestmark = pytest.mark.repositories

EXAMPLE = Path(__file__).parents[2] / "examples/deploy_sparse4d.py"
RESULTS = "boxes_3d", "scores_3d", "labels_3d", "instance_ids"
STATE = "cached_feature", "cached_anchor", "confidence", "instance_id", "prev_id"
CONFIGS = {
    "shrunk": SHRUNK + "input_shape = 160, 64\nmodel['head']['decoder'] = dict(num_output=100)",
    "whole": SHRUNK.splitlines()[1] + "\nmodel = dict(head=dict(instance_bank=dict(anchor='anchors.npy')))",
}


def run(checkout, *arguments):
    return driveops_run(*arguments, cwd=checkout, path=[checkout], stack="mmdet3d-1.0")


@pytest.fixture(scope="module", params=CONFIGS)
def checkout(clone, request):
    checkout = clone("Sparse4D")
    spreads = [20, 20, 0.5, 0.3, 0.3, 0.3, 0.7, 0.7, 2, 2, 0.1]  # centre, log of size, sine, cosine, velocity
    np.save(checkout / "anchors.npy", np.random.default_rng(0).normal(0, spreads, (900, 11)))
    (checkout / "config.py").write_text(CONFIGS[request.param])
    run(checkout, Path(__file__).with_name("sparse4d_scene.py"), "config.py")
    return checkout


@pytest.mark.parametrize("options", [[], ["--standard"]], ids=["nodes", "standard"])
def test_the_files_track_the_boxes_that_the_head_does(checkout, options):
    run(checkout, EXAMPLE, "config.py", "random.pth", *options)
    for file in "first.onnx", "later.onnx":
        nodes = {node.op_type for node in onnx.load(checkout / file).graph.node if node.domain}
        assert nodes == (set() if options else {"deformable_aggregation"})

    (first, second, *rest), expected, blind = pickle.loads((checkout / "scene.pkl").read_bytes())
    runs = run_without_torch(checkout / "first.onnx", [first])
    second |= zip(STATE, runs[0][len(RESULTS) :], strict=True)
    later = [feed | {name: f"next_{name}" for name in STATE} for feed in rest]
    runs += run_without_torch(checkout / "later.onnx", [second, *later])
    pairs = set()
    for (boxes, scores, labels, ids, *_), found, without_maps in zip(runs, expected, blind, strict=True):
        # Scores that nearly tie may change places, and with them the numbers of new tracks.
        rows = np.abs(found["boxes_3d"][:, None] - boxes).max(axis=2).argmin(axis=1)
        assert sorted(rows) == list(range(len(boxes)))
        np.testing.assert_allclose(boxes[rows], found["boxes_3d"], rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose([scores, scores[rows]], [found["scores_3d"]] * 2, atol=1e-4)
        np.testing.assert_array_equal(labels[rows], found["labels_3d"])
        pairs |= set(zip(ids[rows], found["instance_ids"], strict=True))
        assert np.median(np.abs(found["scores_3d"] - without_maps["scores_3d"])) > 0.002, "the maps matter"
    tracks = [set(found["instance_ids"]) for found in expected]
    assert len(pairs) == len(dict(pairs)) == len(set.union(*tracks))
    assert tracks[0] & tracks[1] & tracks[2]
    assert not tracks[2] & tracks[3]
