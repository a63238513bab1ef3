"""One module per operator, named after it. It lists its `VARIANTS`, and makes one with `build(variant, rig)`
or, from a LiDAR's `[N, 3]` points, with `build_on_sweep(variant, sweep)`."""

import importlib
import pkgutil

WORKLOADS = {
    module.name: importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}
