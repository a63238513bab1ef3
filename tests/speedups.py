"""Compares the drop-in's speed-ups with the code that they replace, in one process."""

import random
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from driveops.compat import _install, _speedup
from driveops.compat._fingerprints import FRAMEWORKS, fingerprints, nested, package_of
from driveops.compat._speedup import Declined, Original, Speedup, table_of


@contextmanager
def own_code():
    """Inside, every speed-up runs the library's function."""
    with mock.patch.object(
        Speedup, "run", lambda speedup, arguments, keywords: speedup.original(*arguments, **keywords)
    ):
        yield


def as_if_exporting():
    """Inside, the adapters for exports run on real tensors, and the others step aside."""
    return mock.patch.multiple(_speedup, is_exporting=lambda: True, is_traced=lambda: True)


def both_ways(call, *names, harmless=()):
    """What `call()` gives with the speed-ups and without, from the same random state.

    It asserts that the speed-ups of these names were taken and never declined, and that each function of the
    library which ran only without them has a compared fingerprint. `harmless` names those that need none,
    such as the `__len__` of a container.
    """
    with _watched(names) as (taken, required), _traced() as ours_ran:
        ours = _seeded(call)
    with own_code(), _traced() as theirs_ran:
        theirs = _seeded(call)
    assert set(names) <= taken, f"not called: {set(names) - taken}"
    covered = {code for function in required for code in nested(function.__code__)}
    skipped = [code for code in theirs_ran - ours_ran - covered if code.co_name not in harmless]
    unchecked = sorted(f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" for code in skipped)
    assert not unchecked, "skipped, but not given to `require_compared`:\n" + "\n".join(unchecked)
    return ours, theirs


def _seeded(call):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    return call()


@contextmanager
def _watched(names):
    """Gives the names of the speed-ups that run, and the functions that they require. A refusal fails."""
    taken, required, missing = set(), set(), set()
    speedups = list(_install._FINDER._patches.replaced.values())
    adapters = {each.original: each.patch.function.partition(":")[0] for each in speedups}

    def require_compared(original, *functions):
        found = fingerprints(functions)
        required.update(function for function in found if callable(function))
        table = table_of(adapters[original])
        missing.update((table, each) for each in set(found.values()) - original.compared)

    def run(speedup, arguments, keywords):
        taken.add(speedup.patch.replaces)
        speedup.original.require_compared(speedup.original.function)
        try:
            return speedup._adapter(speedup.original, *arguments, **keywords)
        except Declined as reason:
            raise AssertionError(f"{speedup.patch.replaces} was declined, since {reason}") from None

    def lines():
        return "\n".join(f"{table.name}: {name} {digest}" for table, (name, digest) in sorted(missing))

    with mock.patch.object(Original, "require_compared", require_compared):
        for speedup in speedups:
            if speedup.obstacle and speedup.original.function and speedup.patch.replaces in names:
                speedup.original.require_compared(speedup.original.function)
        assert not missing, f"these were not replaced, for want of their fingerprints:\n{lines()}"
        with mock.patch.object(Speedup, "run", run):
            yield taken, required
    assert not missing, f"these fingerprints are not listed:\n{lines()}"


@contextmanager
def _traced():
    """Gives the set of the libraries' code that runs."""
    ran = set()

    def note(frame, event, _):
        if event == "call" and package_of(frame.f_globals) not in FRAMEWORKS | {__name__}:
            ran.add(frame.f_code)

    sys.setprofile(note)
    try:
        yield ran
    finally:
        sys.setprofile(None)
