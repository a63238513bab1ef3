from driveops.compat._record import Ecosystem, Need, Patch

_HERE = "driveops.compat._bevformer"
_MMCV_1 = Need("mmcv", version="1")

ECOSYSTEM = Ecosystem(
    name="bevformer",
    summary="the data sets and metrics of BEVFormer, MapTR and VAD, on today's packages",
    applies="the program imports an mmcv 1.x, and nuscenes-devkit, Shapely or VAD",
    requires=["mmcv1"],
    patches=[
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
            f"{_HERE}.planning:count_collisions_on_host",
            "`PlanningMetric.evaluate_coll` gets the trajectories on the occupancy's device, the CPU. torch "
            "no longer indexes a tensor there with a mask from the GPU.",
            needs=(_MMCV_1,),
        ),
    ],
)
