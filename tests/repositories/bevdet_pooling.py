"""One step of BEVDet with `bev_pool_ext`, and one with its own cumulative sum. Arguments: config, options."""

import copy
import json
import sys

import mmcv
from mmcv.parallel import collate, scatter
from mmdet.apis import set_random_seed
from mmdet3d.datasets import build_dataset
from mmdet3d.models import build_model


def one_step(model, batch, use_bev_pool):
    model, maps = copy.deepcopy(model), []
    lift = model.img_view_transformer
    lift.use_bev_pool = use_bev_pool
    lift.register_forward_hook(lambda _lift, _inputs, result: maps.append(result))
    loss = model.train_step(copy.deepcopy(batch), None)["loss"]
    loss.backward()
    return {"map": maps[0], "loss": loss, "gradient": lift.depthnet.weight.grad}


config = mmcv.Config.fromfile(sys.argv[1])
config.merge_from_dict(json.loads(sys.argv[2]))
set_random_seed(0)
model, samples = build_model(config.model), build_dataset(config.data.train)
model.init_weights()
(batch,) = scatter(collate([samples[0], samples[1]], samples_per_gpu=2), [-1])
ours, plain = (one_step(model, batch, use_bev_pool) for use_bev_pool in (True, False))
errors = {name: ((ours[name] - plain[name]).norm() / plain[name].norm()).item() for name in plain}
print("\nresult:", json.dumps(errors))
