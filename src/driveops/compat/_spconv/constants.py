"""It is spconv 2.3.8. The constants may be assigned, and have no effect."""

import enum

__version__ = "2.3.8"  # OpenPCDet reads all after "2." as a float
SPCONV_VERSION_NUMBERS = [2, 3, 8]
SPCONV_USE_DIRECT_TABLE = True
SPCONV_ALLOW_TF32 = False


class ConvAlgo(enum.Enum):
    """Only a max pool's result depends on it."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
