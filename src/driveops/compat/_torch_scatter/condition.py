"""When the stand-in answers an import. Code that finds it by a probe would go on to call what it lacks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request


def is_wanted(request: "Request") -> bool:
    """OpenPCDet imports it in a `try`, and then fails in the models that use it."""
    if request.is_installed:
        return False
    return "pcdet" in request.caller.split(".") or not request.origin("torch_scatter").is_optional
