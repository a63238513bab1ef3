import pytest

from driveops.sparse import _rulebook, _sites


@pytest.fixture
def builds(monkeypatch):
    """The names of the functions that layers call for their rules, in order."""
    names = []

    def watch(module, name):
        build = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *given, **named: names.append(name) or build(*given, **named)
        )

    watch(_sites, "submanifold_rules")
    watch(_sites, "strided_rules")
    watch(_rulebook, "group_rules")
    return names
