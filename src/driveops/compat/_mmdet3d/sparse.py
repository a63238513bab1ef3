"""The sparse convolution and pooling that later moved to `mmcv._ext`, whose rules hold here too.

The name for either type takes every floating-point type. The variants with a `grid` do not read it.
"""

from driveops.compat._mmcv import sparse

__all__ = [
    "fused_indice_conv_fp32",
    "fused_indice_conv_half",
    "get_indice_pairs_2d",
    "get_indice_pairs_3d",
    "get_indice_pairs_4d",
    "get_indice_pairs_grid_2d",
    "get_indice_pairs_grid_3d",
    "indice_conv_backward_fp32",
    "indice_conv_backward_half",
    "indice_conv_fp32",
    "indice_conv_half",
    "indice_maxpool_backward_fp32",
    "indice_maxpool_backward_half",
    "indice_maxpool_fp32",
    "indice_maxpool_half",
]

get_indice_pairs_2d = sparse.get_indice_pairs_2d_forward
get_indice_pairs_3d = sparse.get_indice_pairs_3d_forward
get_indice_pairs_4d = sparse.get_indice_pairs_4d_forward
get_indice_pairs_grid_2d = sparse.get_indice_pairs_2d_backward
get_indice_pairs_grid_3d = sparse.get_indice_pairs_3d_backward
indice_conv_fp32 = indice_conv_half = sparse.indice_conv_forward
indice_conv_backward_fp32 = indice_conv_backward_half = sparse.indice_conv_backward
fused_indice_conv_fp32 = fused_indice_conv_half = sparse.fused_indice_conv_forward
indice_maxpool_fp32 = indice_maxpool_half = sparse.indice_maxpool_forward
indice_maxpool_backward_fp32 = indice_maxpool_backward_half = sparse.indice_maxpool_backward
