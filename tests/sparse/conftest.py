import pytest

from driveops.sparse import _sites


@pytest.fixture
def builds(monkeypatch):
    """The names of the functions that layers call for their rules, in order."""
    names = []

    def watch(name):
        build = getattr(_sites, name)
        monkeypatch.setattr(
            _sites, name, lambda *given, **named: names.append(name) or build(*given, **named)
        )

    for name in "submanifold_rules", "strided_rules", "group_rules":
        watch(name)
    return names
