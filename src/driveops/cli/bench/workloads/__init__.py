"""One module per operator, named after it. It lists its `VARIANTS`, and `build(variant, rig)` makes one."""

import importlib
import pkgutil

WORKLOADS = {
    module.name: importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}
