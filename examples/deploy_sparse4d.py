"""Writes the head of Sparse4D v3 as two ONNX files: one for a scene's first frame, one for its later ones.

Each takes `maps_0` and so on [1, cameras, C, H, W], `projection_mat` [1, cameras, 4, 4] and `image_wh`
[1, cameras, 2]. It gives the decoded boxes, and the instance bank's state as `next_*`. A later frame also
takes that state, `interval` [1], the seconds since the last frame, and `motion` [1, 4, 4], from the last
frame's LiDAR coordinates to its own.

Run it in a checkout of Sparse4D, as `PYTHONPATH=. driveops run deploy_sparse4d.py CONFIG CHECKPOINT`.
"""

import argparse
from pathlib import Path

import torch
from mmcv import Config
from mmcv.runner import load_checkpoint
from mmdet.models import build_detector
from projects.mmdet3d_plugin.ops import feature_maps_format
from torch import Tensor, nn

import driveops

RESULTS = "boxes_3d", "scores_3d", "labels_3d", "instance_ids"
STATE = "cached_feature", "cached_anchor", "confidence", "instance_id", "prev_id"  # the bank's attributes


class Deployed(nn.Module):
    """The head, with what it remembers between frames as inputs and outputs."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head
        # The bank would move its anchors with matrices of NumPy, which a graph would hold as constants.
        self.move_anchors = head.instance_bank.anchor_handler.anchor_projection
        head.instance_bank.anchor_handler = None

    def forward(
        self, maps: list[Tensor], projection_mat: Tensor, image_wh: Tensor, *history: Tensor
    ) -> list[Tensor]:
        bank, metas = self.head.instance_bank, {"projection_mat": projection_mat, "image_wh": image_wh}
        if history:
            interval, motion, *state = history
            vars(bank).update(zip(STATE, map(torch.clone, state), strict=True))
            [bank.cached_anchor] = self.move_anchors(bank.cached_anchor, [motion], time_intervals=[-interval])
            bank.metas, metas["timestamp"] = {"timestamp": 0}, interval
        [found] = self.head.post_process(self.head(feature_maps_format(maps), metas))
        state = [getattr(bank, name) for name in STATE]
        bank.reset()
        return [found[name] for name in RESULTS] + state


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("checkpoint")
    parser.add_argument("--standard", action="store_true", help="use only standard ONNX operators")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for first.onnx and later.onnx")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    config = Config.fromfile(options.config)
    detector = build_detector(config.model)
    load_checkpoint(detector, options.checkpoint, map_location="cpu")
    model, (width, height) = Deployed(detector.head).eval(), config.input_shape
    cameras, channels = (1, config.model.head.deformable_model.num_cams), model.head.instance_bank.embed_dims
    maps = [torch.randn(*cameras, channels, height // stride, width // stride) for stride in config.strides]
    frame = maps, torch.randn(*cameras, 4, 4), torch.ones(*cameras, 2)
    history = torch.ones(1), torch.eye(4)[None], *model(*frame)[len(RESULTS) :]
    names = [*(f"maps_{level}" for level in range(len(maps))), "projection_mat", "image_wh"]
    for file, example, input_names in (
        ("first.onnx", frame, names),
        ("later.onnx", (*frame, *history), [*names, "interval", "motion", *STATE]),
    ):
        driveops.onnx.export(
            model,
            example,
            options.out / file,
            input_names=input_names,
            output_names=[*RESULTS, *(f"next_{name}" for name in STATE)],
            custom_nodes=not options.standard,
        )


if __name__ == "__main__":
    main()
