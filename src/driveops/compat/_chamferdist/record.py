from driveops.compat._record import Ecosystem, Package

_HERE = "driveops.compat._chamferdist"
_EXPORTS = {f"{_HERE}.chamfer": {"chamferdist": "ChamferDistance", "chamferdist.chamfer": "ChamferDistance"}}

ECOSYSTEM = Ecosystem(
    name="chamferdist",
    summary="the Chamfer distance of ViDAR's metrics",
    applies="the program needs `chamferdist`, and no real one loads",
    packages=[Package("chamferdist", _EXPORTS, f"{_HERE}.condition:is_wanted")],
    notes=[
        "This is the fork that ViDAR ships, which returns a tuple. The package of that name on PyPI returns "
        "one tensor, and has other reductions: install it for code that is written for it. Code that only "
        "probes for the package, in a `try` or with `find_spec`, does not find the stand-in.",
    ],
)
