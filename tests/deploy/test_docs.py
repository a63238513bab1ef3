"""The examples of docs/deployment.md."""

import onnxruntime
import torch
from test_docs import run_examples


def test_the_examples_run_and_give_the_eager_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = run_examples("docs/deployment.md")
    feats, coords = page["example"]
    expected = page["model"](feats, coords)
    torch.testing.assert_close(page["bev"], expected)
    for session in page["session"], onnxruntime.InferenceSession("standard.onnx"):
        [bev] = session.run(None, {"feats": feats.numpy(), "coords": coords.numpy()})
        torch.testing.assert_close(torch.from_numpy(bev), expected)
