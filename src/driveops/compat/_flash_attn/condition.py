"""When the stand-in answers an import. It is no faster than torch, so code with another way keeps that."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request


def is_wanted(request: "Request") -> bool:
    return not (request.is_installed or request.origin("flash_attn").is_optional)
