from driveops.compat._record import Ecosystem, Patch


def _speedup(
    modules: str, name: str, adapter: str, description: str, for_export: bool = False
) -> list[Patch]:
    function = f"driveops.compat._speedups.{adapter}"
    description = f"Replaces `{name}`{' in an export' * for_export}. {description}"
    return [
        Patch(each, function, description, replaces=name, for_export=for_export) for each in modules.split()
    ]


_PATCHES: list[Patch] = [
    *_speedup(
        "mmdet3d.models.dense_heads.train_mixins",
        "AnchorTrainMixin.anchor_target_3d",
        "mmdet3d_anchors:anchor_target_3d",
        "It assigns the whole batch's anchors in one call, and waits once, for the totals that it returns.",
    ),
    *_speedup(
        "mmdet3d.models.dense_heads.anchor3d_head",
        "Anchor3DHead.get_anchors",
        "mmdet3d_anchors:get_anchors",
        "It keeps the anchors for as long as their settings and the maps' sizes stay the same.",
    ),
    *_speedup(
        "pcdet.models.dense_heads.target_assigner.axis_aligned_target_assigner",
        "AxisAlignedTargetAssigner.assign_targets",
        "openpcdet_anchors:assign_targets",
        "It assigns the whole batch's anchors in one call. A box whose x, y, length or width is not finite "
        "takes no anchor.",
    ),
    *_speedup(
        "mmdet3d.models.dense_heads.centerpoint_head",
        "CenterHead.get_targets",
        "mmdet3d_centers:get_targets",
        "One call of `center_targets` serves the whole batch and all tasks.",
    ),
    *_speedup(
        "mmdet3d.models.dense_heads.centerpoint_head",
        "CenterHead.loss_by_feat",
        "mmdet3d_centers:loss_by_feat",
        "It does not wait for the GPU.",
    ),
    *_speedup(
        "pcdet.models.dense_heads.center_head",
        "CenterHead.assign_targets",
        "openpcdet_centers:assign_targets",
        "One call of `center_targets` serves the whole batch and all heads, on the device.",
    ),
    *_speedup(
        "projects.BEVFusion.bevfusion.transfusion_head bevfusion.transfusion_head",
        "TransFusionHead.get_targets",
        "transfusion:mmdet3d_targets",
        "It matches on the device and draws the whole batch's heat maps at once. A sample may have no boxes.",
    ),
    *_speedup(
        "pcdet.models.dense_heads.transfusion_head",
        "TransFusionHead.get_targets",
        "transfusion:openpcdet_targets",
        "It matches on the device and draws the whole batch's heat maps at once. A sample may have no boxes.",
    ),
    *_speedup(
        "projects.mmdet3d_plugin.models.detection3d.target",
        "SparseBox3DTarget.sample",
        "sparse4d:sample",
        "The whole batch is matched at once, on its own device.",
    ),
    *_speedup(
        "projects.mmdet3d_plugin.models.detection3d.target",
        "SparseBox3DTarget.get_dn_anchors",
        "sparse4d:get_dn_anchors",
        "All groups are matched at once, with the same random numbers.",
    ),
    *_speedup(
        "mmdet.models.task_modules.assigners.hungarian_assigner",
        "HungarianAssigner.assign",
        "hungarian:mmdet_assign",
        "Its costs are matched on their own device.",
    ),
    *_speedup(
        "projects.DETR3D.detr3d.hungarian_assigner_3d",
        "HungarianAssigner3D.assign",
        "hungarian:detr3d_assign",
        "Its costs are matched on their own device.",
    ),
    *_speedup(
        "projects.PETR.petr.hungarian_assigner_3d",
        "HungarianAssigner3D.assign",
        "petr:assign",
        "Its costs are matched on their own device.",
    ),
    *_speedup(
        "mmdet3d.models.data_preprocessors.data_preprocessor",
        "Det3DDataPreprocessor.voxelize",
        "pillars:mmdet3d_voxelize",
        "Hard voxelization is one call for the whole batch.",
    ),
    *_speedup(
        "mmdet3d.models.middle_encoders.pillar_scatter",
        "PointPillarsScatter.forward_batch",
        "pillars:mmdet3d_scatter",
        "It writes the whole batch's canvas once.",
    ),
    *_speedup(
        "pcdet.models.backbones_2d.map_to_bev.pointpillar_scatter",
        "PointPillarScatter.forward",
        "pillars:openpcdet_scatter",
        "It writes the whole batch's canvas once.",
    ),
    *_speedup(
        "pcdet.models.backbones_2d.map_to_bev.pointpillar_scatter",
        "PointPillarScatter3d.forward",
        "pillars:openpcdet_scatter_3d",
        "It writes the whole batch's canvas once.",
    ),
    *_speedup(
        "mmdet3d.models.dense_heads.centerpoint_head",
        "CenterHead.predict_by_feat",
        "mmdet3d_predictions:predict_by_feat",
        "Circle NMS is one call on the device for all samples and tasks. Equal scores keep the order "
        "of `topk`.",
    ),
    *_speedup(
        "mmdet3d.models.dense_heads.centerpoint_head",
        "CenterHead.predict_by_feat",
        "mmdet3d_predictions:export_centers",
        "Decoding and rotated or circle NMS become part of the graph.",
        for_export=True,
    ),
    *_speedup(
        "mmdet3d.models.detectors.mvx_two_stage",
        "MVXTwoStageDetector.extract_pts_feat",
        "mmdet3d_features:extract_pts_feat",
        "The batch size is the number of clouds, so a cloud may be empty.",
        for_export=True,
    ),
    *_speedup(
        "mmdet3d.models.detectors.voxelnet",
        "VoxelNet.extract_feat",
        "mmdet3d_features:extract_feat",
        "The batch size is the number of clouds, so a cloud may be empty.",
        for_export=True,
    ),
    *_speedup(
        "mmdet3d.models.detectors.dynamic_voxelnet",
        "DynamicVoxelNet.extract_feat",
        "mmdet3d_features:extract_dynamic_feat",
        "The batch size is the number of clouds.",
        for_export=True,
    ),
    *_speedup(
        "mmdet3d.models.dense_heads.base_3d_dense_head",
        "Base3DDenseHead._predict_by_feat_single",
        "mmdet3d_predictions:export_anchors",
        "Decoding and rotated NMS become part of the graph.",
        for_export=True,
    ),
]

ECOSYSTEM = Ecosystem(
    name="speedups",
    summary="targets, matching and other Python loops of mmdetection3d, OpenPCDet and Sparse4D",
    applies="the program imports one of their heads, and its source is a version that the tests compared",
    patches=_PATCHES,
    notes=[
        "Integer targets are the library's own, and the rest agree to rounding. A function is replaced only "
        "if its source, and that of each function whose work is skipped, is a version that the tests "
        "compared. Comments, docstrings and layout do not count. This is checked at each call, so a "
        "subclass or a patch of your own keeps its code.",
        "The library's code also runs for settings that were not compared, on a device without our kernels, "
        "and while torch compiles, exports or traces. Except for that last case, the report names each "
        "function that was left, and why.",
        'Those that say "in an export" run only then, in place of code that branches on its data.',
    ],
)
