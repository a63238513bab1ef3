"""OpenPCDet's own configurations, narrowed for a CPU and for sets that are made of one frame."""

SAMPLER = "DATA_CONFIG.DATA_AUGMENTOR.AUG_CONFIG_LIST.gt_sampling"
KITTI = {
    "DATA_CONFIG.POINT_CLOUD_RANGE": [0, -12.8, -3, 38.4, 12.8, 1],
    "CLASS_NAMES": ["Car"],  # the frame has nothing else
    # A larger draw from so few scenes collides with itself, and nothing is pasted.
    f"{SAMPLER}.SAMPLE_GROUPS": ["Car:5"],
    f"{SAMPLER}.LIMIT_WHOLE_SCENE": False,
}
# With one scene to draw from, GT sampling would paste each object onto itself.
NO_SAMPLER = {"DATA_CONFIG.DATA_AUGMENTOR.DISABLE_AUG_LIST": ["gt_sampling"]}
NUSCENES = NO_SAMPLER | {
    "DATA_CONFIG.POINT_CLOUD_RANGE": [-19.2, -19.2, -5, 19.2, 19.2, 3],
    "DATA_CONFIG.MAX_SWEEPS": 2,
    "DATA_CONFIG.BALANCED_RESAMPLING": False,
}
# An untrained model is sure of nothing, and NMS would get no boxes.
ANY_SCORE = {"MODEL.POST_PROCESSING.SCORE_THRESH": 0.0}
ANY_HEAD_SCORE = {"MODEL.DENSE_HEAD.POST_PROCESSING.SCORE_THRESH": 0.0}
FEW_ROIS = {"MODEL.ROI_HEAD.TARGET_CONFIG.ROI_PER_IMAGE": 16}
TWO_STAGES = KITTI | ANY_SCORE | FEW_ROIS | {"MODEL.ROI_HEAD.NMS_CONFIG.TEST.NMS_POST_MAXSIZE": 16}
FEW_KEYPOINTS = {"MODEL.PFE.NUM_KEYPOINTS": 512}
SMALL_IMAGES = {
    "DATA_CONFIG.CAMERA_CONFIG.IMAGE": {
        "FINAL_DIM": [64, 192],
        "RESIZE_LIM_TRAIN": [0.12, 0.14],
        "RESIZE_LIM_TEST": [0.12, 0.12],
    },
    "MODEL.IMAGE_BACKBONE.INIT_CFG": None,  # names pretrained weights
    "MODEL.VTRANSFORM.IMAGE_SIZE": [64, 192],
    "MODEL.VTRANSFORM.FEATURE_SIZE": [8, 24],
    "MODEL.VTRANSFORM.XBOUND": [-19.2, 19.2, 0.3],
    "MODEL.VTRANSFORM.YBOUND": [-19.2, 19.2, 0.3],
}
FEW_PILLARS = {
    "DATA_CONFIG.POINT_CLOUD_RANGE": [-15.36, -15.36, -2, 15.36, 15.36, 4],
    "MODEL.BACKBONE_3D.INPUT_LAYER.sparse_shape": [96, 96, 1],
    "MODEL.BACKBONE_3D.output_shape": [96, 96],
    "MODEL.MAP_TO_BEV.INPUT_SHAPE": [96, 96, 1],
}
PROPOSALS = {"DATA_CONFIG.ROI_BOXES_PATH": dict.fromkeys(["train", "test"], "../data/waymo/proposals.pkl")}

# Each model's configuration, and the changes to it.
MODELS = {
    "pointpillars": ("kitti_models/pointpillar", KITTI | ANY_SCORE),
    "second": ("kitti_models/second", KITTI | ANY_SCORE),
    "centerpoint": ("nuscenes_models/cbgs_voxel0075_res3d_centerpoint", NUSCENES | ANY_HEAD_SCORE),
    "pv_rcnn": ("kitti_models/pv_rcnn", TWO_STAGES | FEW_KEYPOINTS),
    "pv_rcnn_plusplus": (
        "kitti_models/pv_rcnn_plusplus_reproduced_by_community",
        TWO_STAGES | FEW_KEYPOINTS | {"MODEL.DENSE_HEAD.POST_PROCESSING.MAX_OBJ_PER_SAMPLE": 32},
    ),
    "voxel_rcnn": ("kitti_models/voxel_rcnn_car", TWO_STAGES),
    "pointrcnn": ("kitti_models/pointrcnn", TWO_STAGES),
    "part_a2": ("kitti_models/PartA2", TWO_STAGES),
    "voxelnext": ("nuscenes_models/cbgs_voxel0075_voxelnext", NUSCENES | ANY_HEAD_SCORE),
    "dsvt": ("waymo_models/dsvt_pillar", NO_SAMPLER | FEW_PILLARS | ANY_HEAD_SCORE),
    "transfusion": ("nuscenes_models/transfusion_lidar", NUSCENES),
    "bevfusion": ("nuscenes_models/bevfusion", NUSCENES | SMALL_IMAGES),
    "mppnet": ("waymo_models/mppnet_4frames", PROPOSALS | FEW_ROIS),
}

# The sparse backbone is whole, and only two narrow convolutions lie between it and the head.
SMALL_SECOND = (
    "kitti_models/second",
    KITTI
    | ANY_SCORE
    | {
        "DATA_CONFIG.DATA_PROCESSOR.transform_points_to_voxels.VOXEL_SIZE": [0.1, 0.1, 0.1],
        "MODEL.BACKBONE_2D": {
            "NAME": "BaseBEVBackbone",
            "LAYER_NUMS": [0],
            "LAYER_STRIDES": [1],
            "NUM_FILTERS": [32],
            "UPSAMPLE_STRIDES": [1],
            "NUM_UPSAMPLE_FILTERS": [32],
        },
        "MODEL.POST_PROCESSING.NMS_CONFIG.NMS_POST_MAXSIZE": 20,
    },
)


def overfitting(infos):
    """Training and evaluation both see the scenes of the file `infos`, as they are."""
    return {
        "DATA_CONFIG.INFO_PATH": {"train": [infos], "test": [infos]},
        "DATA_CONFIG.DATA_AUGMENTOR.AUG_CONFIG_LIST": [],
        "MODEL.POST_PROCESSING.SCORE_THRESH": 0.3,
        "OPTIMIZATION.PCT_START": 0.1,
    }


def write_config(checkout, original, changes, name):
    """Writes cfgs/ORIGINAL.yaml with `changes` to a new file, and returns its path from the tools folder.

    The keys of `changes` are dotted paths, in which an item of a list goes by its NAME.
    """
    import yaml

    tools = checkout / "tools"
    config = yaml.safe_load((tools / f"cfgs/{original}.yaml").read_text())
    data = config["DATA_CONFIG"]
    config["DATA_CONFIG"] = yaml.safe_load((tools / data["_BASE_CONFIG_"]).read_text()) | data
    for path, value in changes.items():
        *parents, last = path.split(".")
        node = config
        for key in parents:
            node = {item["NAME"]: item for item in node}[key] if isinstance(node, list) else node[key]
        assert last in node, f"{original} has no {path}"
        node[last] = value
    (tools / "cfgs/narrowed").mkdir(exist_ok=True)
    (tools / f"cfgs/narrowed/{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return f"cfgs/narrowed/{name}.yaml"
