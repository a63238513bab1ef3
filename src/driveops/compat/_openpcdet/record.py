from driveops.compat._record import Ecosystem, Extension, Need, Patch

_HERE = "driveops.compat._openpcdet"


def _extension(name: str, sources: str, used_by: str) -> Extension:
    modules = [f"{_HERE}.{source}" for source in sources.split()]
    return Extension(f"pcdet.ops.{name}", modules, used_by, may_be_forked=True)


_EXTENSIONS = (
    _extension("iou3d_nms.iou3d_nms_cuda", "iou3d_nms", "all of OpenPCDet's models"),
    _extension("roiaware_pool3d.roiaware_pool3d_cuda", "roiaware_pool3d", "the data sets, and Part-A2"),
    _extension("roipoint_pool3d.roipoint_pool3d_cuda", "roipoint_pool3d", "PointRCNN"),
    _extension("pointnet2.pointnet2_batch.pointnet2_batch_cuda", "sampling pointnet2_batch", "PointRCNN"),
    _extension(
        "pointnet2.pointnet2_stack.pointnet2_stack_cuda",
        "sampling pointnet2_stack stack_sampling voxel_query vector_pool",
        "PV-RCNN, PV-RCNN++, Voxel R-CNN and MPPNet",
    ),
    _extension("ingroup_inds.ingroup_inds_cuda", "ingroup_inds", "DSVT"),
    *(
        Extension(f"pcdet.datasets.{name}", ["driveops.compat._common.kitti_overlap"], used_by, on_host=True)
        for name, used_by in (
            ("kitti.kitti_object_eval_python.rotate_iou", "OpenPCDet's KITTI metric"),
            ("once.once_eval.iou_utils", "OpenPCDet's ONCE metric"),
        )
    ),
)

_PATCHES = (
    Patch(
        "pcdet",
        f"{_HERE}.startup:supply_version",
        "Has a `pcdet.version` also where `setup.py` has not written one.",
        during_import=True,
    ),
    Patch(
        "pcdet",
        f"{_HERE}.startup:restore_numpy_aliases",
        "Its modules, and no others, find `np.int`, `np.float` and `np.bool`.",
    ),
    Patch(
        "pcdet",
        "driveops.compat._common.aging:respell_local_rank",
        "A script that knows only `--local_rank` gets that for the `--local-rank` of torch's launcher.",
    ),
    Patch(
        "pcdet.datasets.dataset",
        f"{_HERE}.startup:stack_ragged_lists",
        "`collate_batch` stacks ragged lists, such as BEVFusion's `img_process_infos`, as NumPy once did.",
    ),
    Patch(
        "pcdet.datasets.argo2.argo2_dataset",
        f"{_HERE}.startup:defer_argoverse_errors",
        "If it cannot be imported, as without av2, only `Argo2Dataset` raises, and the other data sets work.",
        during_import=True,
    ),
    *(
        Patch(
            trigger,
            f"{_HERE}.checkpoints:save_loadably",
            "Saves checkpoints in torch's zip format and without NumPy's scalars, so that they load again. "
            "Training stops if it would replace a checkpoint that was refused.",
            needs=(Need("pcdet"),),
        )
        for trigger in ("train_utils.train_utils", "tools.train_utils.train_utils")
    ),
    *(
        Patch(
            f"pcdet.models.{module}",
            f"{_HERE}.checkpoints:explain_refusals",
            "Its `torch.load` allows NumPy's numbers, and says what to do about a file that it refuses "
            "or cannot resume from. `weights_only` stays on.",
        )
        for module in (
            "detectors.detector3d_template",
            "backbones_image.swin",
            "backbones_3d.focal_sparse_conv.SemanticSeg.sem_deeplabv3",
            "backbones_3d.vfe.image_vfe_modules.ffn.ddn.ddn_template",
        )
    ),
)

ECOSYSTEM = Ecosystem(
    name="openpcdet",
    summary="OpenPCDet's compiled extensions and its KITTI metric, for a checkout that was never built",
    applies="the program imports `pcdet`",
    requires=["spconv", "torch_scatter", "vendored"],
    extensions=_EXTENSIONS,
    patches=_PATCHES,
    notes=[
        "The functions are those of OpenPCDet 0.6. They take CPU and CUDA tensors, whatever their names say. "
        "Arguments are positional, and gradients must arrive zeroed, as the wrappers pass them. The geometry "
        "of boxes is float64, so a point or an IoU within float32's rounding of a border may fall on its "
        "other side.",
        "A fork that has compiled its extensions keeps the functions that it added, and a whole extension "
        "whose arguments it changed. A change of meaning alone cannot be seen: run such a fork with "
        "`--only spconv`.",
        "OpenPCDet's own calls of `.cuda()` stay, so its models and scripts need a GPU.",
    ],
)
