from driveops.compat._record import Ecosystem, Need, Package, Patch

_HERE = "driveops.compat._mmcv1"
_AGING = "driveops.compat._common.aging"
_MMCV_1 = Need("mmcv", version="1")

# package -> module -> the names that BEVFormer, MapTR and their descendants import, and mostly do not use
IMPORTED_UP_FRONT = {
    "av2": {
        "av2.datasets.sensor.av2_sensor_dataloader": "AV2SensorDataLoader",
        "av2.geometry.interpolate": "",
        "av2.geometry.se3": "SE3",
        "av2.map.lane_segment": "LaneMarkType LaneSegment",
        "av2.map.map_api": "ArgoverseStaticMap",
    },
    "detectron2": {
        "detectron2.data": "transforms",
        "detectron2.layers": "Conv2d ShapeSpec batched_nms cat get_norm",
        "detectron2.modeling.postprocessing": "detector_postprocess",
        "detectron2.structures": "BoxMode Boxes Instances",
        "detectron2.structures.boxes": "BoxMode",
        "detectron2.utils.comm": "get_world_size",
        "detectron2.utils.env": "TORCH_VERSION",
    },
    "tkinter": {"tkinter.messagebox": "NO"},
}


def _mend(trigger: str, function: str, description: str, *modules: str, during_import: bool = False) -> Patch:
    needs = (_MMCV_1, *map(Need, modules))
    return Patch(trigger, function, description, needs, during_import)


_PATCHES = (
    Patch(
        "mmdet3d",
        f"{_HERE}.startup:accept_mmcv_1_7",
        "Sees mmcv 1.7 as the newest 1.x that it accepts, while it is imported.",
        needs=(Need("mmcv", version="1.7"),),
        during_import=True,
    ),
    _mend(
        "mmcv",
        f"{_HERE}.startup:restore_numpy_aliases",
        "The program finds `np.int`, `np.float`, `np.object`, `np.Inf` and their like.",
    ),
    _mend(
        "mmcv",
        f"{_AGING}:respell_local_rank",
        "A script that knows only `--local_rank` gets that for the `--local-rank` of torch's launcher.",
    ),
    Patch(
        "mmcv.utils.registry",
        f"{_HERE}.startup:yield_registered_names",
        "A repository may register a name that later versions of mmcv, mmdet or mmsegmentation took, such "
        "as `EfficientNet` or `SparseConv2d`. Its own class then has the name.",
        needs=(Need("mmcv", version="1.7"),),
    ),
    _mend(
        "mmcv.parallel._functions",
        f"{_HERE}.training:name_streams_by_device",
        "Scatters a batch to a GPU, for which torch now wants a device and not an index.",
    ),
    _mend(
        "mmcv.parallel.distributed",
        f"{_HERE}.training:run_the_plain_module",
        "`MMDistributedDataParallel` can be called, as distributed validation does.",
    ),
    _mend(
        "mmcv.runner.checkpoint",
        f"{_HERE}.training:load_numpy_numbers",
        "`torch.load` allows NumPy's numbers, such as a checkpoint's best score. `weights_only` stays on.",
    ),
    _mend(
        "mmcv.runner.checkpoint",
        f"{_HERE}.training:explain_tar_files",
        "Says what to download in place of weights in torch's first format, which it no longer reads safely.",
    ),
    _mend("mmdet3d", f"{_HERE}.startup:alias_numba_errors", "`numba.errors` can be imported.", "numba"),
    _mend(
        "mmcv",
        f"{_HERE}.startup:alias_seaborn_styles",
        "matplotlib's styles `seaborn-v0_8-*` also have their old names, `seaborn-*`.",
        "matplotlib.style",
    ),
    _mend(
        "fvcore.nn.focal_loss",
        f"{_AGING}:without_torchscript",
        "It can be imported on a torch that has no `torch.jit.script`.",
        during_import=True,
    ),
    *(
        _mend(
            module,
            f"{_HERE}.ranges:let_ranges_follow_their_index",
            f"{model} can index a `torch.range` with a mask from the GPU, which torch no longer allows.",
        )
        for module, model in (
            ("mmdet3d.models.necks.view_transformer", "BEVDet's `accelerate`"),
            ("projects.mmdet3d_plugin.models.detectors.bevdet_occ", "Panoptic-FlashOCC"),
        )
    ),
)

_PATCHES_FOR_MODELS = (
    Patch(
        "nuscenes.eval.detection.data_classes",
        f"{_HERE}.workers:send_dictionary_keys",
        "A data set that holds a `DetectionConfig`, whose class names are a dictionary's keys, can be "
        "sent to the spawned workers of a distributed run.",
        needs=(_MMCV_1,),
    ),
    Patch(
        "shapely.strtree",
        f"{_HERE}.geometries:query_geometries",
        "A loop over `STRtree.query` that takes the `id` of each result gets geometries, as from "
        "Shapely 1. All other code gets indices.",
        needs=(_MMCV_1, Need("shapely", version="2")),
    ),
    Patch(
        "projects.mmdet3d_plugin.VAD.planner.metric_stp3",
        f"{_HERE}.vad_metric:count_collisions_on_host",
        "`PlanningMetric.evaluate_coll` gets the trajectories on the occupancy's device, the CPU. torch "
        "no longer indexes a tensor there with a mask from the GPU.",
        needs=(_MMCV_1,),
    ),
    Patch(
        "pytorch_lightning",
        f"{_HERE}.lightning:without_pkg_resources",
        "Version 1.2 can be imported beside a setuptools that has no `pkg_resources`.",
        needs=(_MMCV_1,),
        during_import=True,
    ),
    Patch(
        "projects.mmdet3d_plugin.datasets.eval_utils.map_api",
        f"{_HERE}.geometries:iterate_over_parts",
        "UniAD's maps can loop over a `MultiPolygon` or a `MultiLineString`, as with Shapely 1.",
        needs=(Need("shapely", version="2"),),
    ),
    Patch(
        "projects.mmdet3d_plugin.uniad.dense_heads.panseg_head",
        f"{_HERE}.uniad_map_head:read_levels_as_cuda_did",
        "mmcv's deformable attention takes locations for more levels than there are, as UniAD's map head "
        "passes them. It reads the start of their memory, as the CUDA kernel did in its training.",
        needs=(Need("mmcv._ext"), Need("mmcv.ops.multi_scale_deform_attn")),
    ),
)

ECOSYSTEM = Ecosystem(
    name="mmcv1",
    summary="Sparse4D, BEVFormer and the other models on mmcv 1.7, with today's torch, NumPy and Shapely",
    applies="the program imports an mmcv 1.x",
    requires=["dvr", "flash_attn", "mmcv", "mmdet3d", "vendored"],
    packages=[
        Package(
            name,
            {f"{_HERE}.placeholders": modules},
            # Python may have tkinter without the system's Tk.
            f"{_HERE}.condition:{'is_for_a_plugin' if name == 'tkinter' else 'is_missing_for_a_plugin'}",
        )
        for name, modules in IMPORTED_UP_FRONT.items()
    ],
    patches=[*_PATCHES, *_PATCHES_FOR_MODELS],
    notes=[
        "Importing BEVFormer's or MapTR's `mmdet3d_plugin` imports detectron2, av2 and tkinter, which their "
        "nuScenes models do not call. Where one is missing, the plugin gets placeholders, and using one "
        "raises. From then on, other code finds them too. BEVFormer v2 needs the real detectron2, and MapTR "
        "on Argoverse 2 the real av2.",
    ],
)
