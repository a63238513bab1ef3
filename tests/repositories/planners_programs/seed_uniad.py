"""Writes a seeded checkpoint of UniAD. The arguments are a config and the file."""

import importlib
import sys

import mmcv
import torch
from mmdet3d.models import build_model

importlib.import_module("projects.mmdet3d_plugin")
torch.manual_seed(0)
model = build_model(mmcv.Config.fromfile(sys.argv[1]).model)
model.init_weights()
for name, weight in model.named_parameters():
    if name.endswith(("sampling_offsets.weight", "attention_weights.weight", "conv_offset.weight")):
        torch.nn.init.normal_(weight, std=0.02)  # from zero, with which all queries sample alike
torch.save({"state_dict": model.state_dict()}, sys.argv[2])
