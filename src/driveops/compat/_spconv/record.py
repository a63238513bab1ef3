from driveops.compat._record import Ecosystem, Need, Package, Patch

_HERE = "driveops.compat._spconv"


def _layers(*kinds: str) -> str:
    return " ".join(f"{kind}{ndim}d" for kind in kinds for ndim in (1, 2, 3, 4))


_CONVOLUTIONS = _layers("SubMConv", "SparseConv", "SparseInverseConv", "SparseConvTranspose")
_POOLS = _layers("SparseMaxPool", "SparseAvgPool") + " SparseGlobalMaxPool SparseGlobalAvgPool"
_MODULES = "SparseModule SparseSequential SparseBatchNorm SparseReLU SparseIdentity"
_TABLES = "AddTable ConcatTable JoinTable"

_SPCONV = {
    f"{_HERE}.constants": {
        "spconv": "__version__ SPCONV_VERSION_NUMBERS ConvAlgo",
        "spconv.constants": "SPCONV_USE_DIRECT_TABLE SPCONV_ALLOW_TF32",
        "spconv.core": "ConvAlgo",
        "spconv.pytorch": "ConvAlgo",
        "spconv.pytorch.ops": "ConvAlgo",
    },
    f"{_HERE}.tensor": {
        "spconv.pytorch": "SparseConvTensor",
        "spconv.pytorch.core": "SparseConvTensor",
        "spconv.pytorch.functional": "sparse_add sparse_add_hash_based",
    },
    f"{_HERE}.convolutions": {
        "spconv.pytorch": _CONVOLUTIONS,
        "spconv.pytorch.conv": f"SparseConvolution {_CONVOLUTIONS}",
    },
    f"{_HERE}.pools": {"spconv.pytorch": _POOLS, "spconv.pytorch.pool": _POOLS},
    f"{_HERE}.modules": {
        "spconv.pytorch": f"{_MODULES} {_TABLES} Identity ToDense RemoveGrid",
        "spconv.pytorch.identity": "Identity",
        "spconv.pytorch.modules": f"{_MODULES} is_spconv_module is_sparse_conv",
        "spconv.pytorch.tables": f"{_TABLES} AddTableMisaligned",
    },
    f"{_HERE}.voxelizers": {
        "spconv.pytorch.utils": "PointToVoxel gather_features_by_pc_voxel_id",
        "spconv.utils": "Point2VoxelCPU3d",
    },
}

ECOSYSTEM = Ecosystem(
    name="spconv",
    summary="spconv 2's sparse layers and voxelizers, for OpenPCDet, Pointcept and others",
    applies="the program imports `spconv` or `cumm`, and no real one loads",
    packages=[
        Package("spconv", _SPCONV, f"{_HERE}.condition:is_wanted"),
        Package(
            "cumm",
            {f"{_HERE}.tensorview": {"cumm.tensorview": "Tensor from_numpy"}},
            f"{_HERE}.condition:is_wanted",
        ),
    ],
    patches=[
        Patch(
            "mmdet3d.models.layers.spconv",
            "driveops.compat._common.probes:hide_spconv",
            "Finds the stand-in for spconv only if that is forced, and otherwise keeps mmcv's layers.",
            needs=(Need("spconv"),),
            during_import=True,
        )
    ],
    notes=[
        "spconv 1, quantization, the hash table, the GPU voxelizers of `spconv.utils` and the functions on "
        "index pairs are not provided.",
    ],
)
