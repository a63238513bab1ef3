"""When the stand-ins for Ascend's packages answer an import.

Libraries probe for these packages in every program. They must find what they would without driveops, since
the "npu" device slows each call into torch.
"""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request

# These probe in every program, and are often installed from a clone.
_PROBING_MODULES = "mmcv.utils.device_type", "mmengine.device.utils"
# These import what a configuration lists in `custom_imports`.
_CONFIGURED_IMPORTS = "mmcv.utils.misc", "mmengine.utils.misc"
_USES_THE_DEVICE = re.compile(r"\bnpu\b|\bhccl\b|transfer_to_npu|torch_npu\.npu_|\bpatcher\b|default_patcher")
_ASKS_FOR_THE_DEVICE = re.compile(r"npu\.is_available|npu_available")


def is_wanted(request: "Request") -> bool:
    """A library's probe finds nothing. The program's own finds mx_driving, and torch_npu if it uses that."""
    if request.is_installed or request.caller in _PROBING_MODULES:
        return False
    origin = request.origin("mx_driving", "torch_npu")
    if not origin.source and request.caller in _CONFIGURED_IMPORTS:
        return True
    if origin.is_library:
        return not origin.is_optional
    if not origin.source or request.package != "torch_npu":
        return True
    follows_a_probe = "import_torch_npu" in origin.through and "find_spec" in origin.source  # for mx_driving
    if not (origin.is_optional or follows_a_probe):
        return True
    # A module that asks whether there is an NPU has a way without one.
    has_another_way = not origin.is_script and _ASKS_FOR_THE_DEVICE.search(origin.source)
    return bool(_USES_THE_DEVICE.search(origin.source)) and not has_another_way
