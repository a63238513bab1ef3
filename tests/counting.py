"""What calls put on the emulator's stream."""

import contextlib

from backends import emulator

KINDS = "kernels", "fills", "CUB", "waits"  # in the order of emulator::Work


@contextlib.contextmanager
def counted_work():
    """Gives a dict, which has each kind's count once the block has ended."""
    work, before = {}, [emulator().emulator_count(kind) for kind in range(len(KINDS))]
    yield work
    work |= {name: emulator().emulator_count(kind) - before[kind] for kind, name in enumerate(KINDS)}
