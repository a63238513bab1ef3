"""Wrote the files of this folder. It runs only on release 0.1.0: see README.md."""

import json
import sys
from pathlib import Path

import models
import torch
from PIL import Image

import driveops
import driveops.compat
from driveops.cli.frames import project, read_frame, street_scene

HERE = Path(__file__).parent


def inputs_of(name):
    image, rois = torch.randn(1, 4, 4, 5), torch.tensor([[0, 1.5, 2.5, 6.2, 5.1, 0.4]])
    if name == "MultiScaleDeformableAttention":
        return {
            "query": torch.randn(1, 3, 8),
            "value": torch.randn(1, 8, 8),
            "reference_points": torch.rand(1, 3, 2, 2),
            "spatial_shapes": torch.tensor([[2, 3], [1, 2]]),
            "level_start_index": torch.tensor([0, 6]),
        }
    dense = {
        "BorderAlign": [image, (torch.rand(1, 20, 4) * 3).sort().values],
        "DeformConv2d": [image, torch.randn(1, 18, 4, 5)],
        "DeformConv2dPack": [image],
        "ModulatedDeformConv2d": [image, torch.randn(1, 18, 4, 5), torch.rand(1, 9, 4, 5)],
        "ModulatedDeformConv2dPack": [image],
        "RoIAlign": [image, rois[:, :5]],
        "RoIAlignRotated": [image, rois],
    }
    shape = [7, 9] if "2-D" in name else [3, 5, 5]
    sites = (torch.rand(1, *shape) < 0.5).nonzero().int().contiguous()
    return dense.get(name, [torch.randn(len(sites), 3), sites, shape, 1])


def write_state_dicts(file, named_models, library=driveops.sparse):
    saved = {}
    for name, model in named_models.items():
        for tensor in model.state_dict().values():  # some start as zeros
            if tensor.is_floating_point():
                tensor.uniform_(-0.3, 0.3)
        for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm1d)):
            norm.running_var.uniform_(0.01, 0.1)
        inputs = inputs_of(name)
        saved[name] = model.state_dict(), inputs, models.run(model, inputs, library)
    torch.save(saved, HERE / file)


def write_program():
    from specs import SPECS  # of the release's tests

    calls, inputs = {}, {}
    for spec in SPECS:
        is_large = sum(each.nbytes for each in spec.arguments().values() if torch.is_tensor(each)) > 4000
        sizes = {name: max(2, (size + 1) // 2) for name, size in spec.sizes.items() if is_large}
        arguments = spec.arguments(**sizes) | spec.options[-1]
        calls[spec.id] = spec, arguments
        inputs[spec.id] = {name: each.clone() for name, each in arguments.items() if torch.is_tensor(each)}

    class EveryOperator(torch.nn.Module):
        def forward(self, inputs):
            return {key: spec.all_results(**given | inputs[key]) for key, (spec, given) in calls.items()}

    program = torch.export.export(EveryOperator(), (inputs,))
    for node in program.graph.nodes:
        node.meta = {key: node.meta[key] for key in ("val", "unbacked_bindings") if key in node.meta}
    torch.export.save(program, HERE / "operators.pt2")
    torch.save(EveryOperator()(inputs), HERE / "operators.pt")
    names = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("driveops::"))
    schemas = (getattr(torch.ops.driveops, name.partition("::")[2]).default._schema for name in names)
    (HERE / "schemas.txt").write_text("".join(f"{schema}\n" for schema in schemas))


def write_frame():
    street, folder = street_scene(), HERE / "frame"
    folder.mkdir(exist_ok=True)
    street.points[::199].contiguous().numpy().tofile(folder / "lidar.bin")
    cameras = []
    for camera, image in zip(street.cameras[::3], street.images[::3], strict=True):
        Image.fromarray(image.permute(1, 2, 0).numpy()).quantize(16).save(folder / f"{camera.name}.png")
        matrices = {"cam2img": camera.cam2img.tolist(), "lidar2cam": camera.lidar2cam.tolist()}
        cameras.append({"name": camera.name, "image": f"{camera.name}.png", **matrices})
    boxes = [{"label": street.labels[index], "box": street.boxes[index].tolist()} for index in range(3)]
    manifest = {"lidar": {"file": "lidar.bin", "columns": 3}, "cameras": cameras, "boxes": boxes}
    (folder / "frame.json").write_text(json.dumps(manifest) + "\n")
    frame = read_frame(folder)
    colours = [image[:, ::45, ::80].clone() for image in frame.images]
    read = frame.points, frame.boxes, project(frame.cameras, frame.boxes[:, :3]), colours
    torch.save((read, frame.labels), HERE / "frame.pt")


if __name__ == "__main__":
    torch.manual_seed(0)
    driveops.compat.install()
    if sys.argv[1:] == ["mmcv"]:
        from mmcv import ops

        write_state_dicts("mmcv.pt", models.mmcv_models(ops), ops)
    else:
        import mx_driving

        write_state_dicts("modules.pt", models.own_models())
        write_state_dicts("mx_driving.pt", models.mx_driving_models(mx_driving), mx_driving)
        write_program()
        write_frame()
