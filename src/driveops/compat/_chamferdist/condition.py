"""When the stand-in answers an import. A real package is tried first."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from driveops.compat._request import Request


def is_wanted(request: "Request") -> bool:
    """Code that can do without the package keeps its own way."""
    return not request.origin("chamferdist").is_optional
