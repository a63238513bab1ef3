"""scikit-build-core, with its progress shown on the terminal: pip hides what a build prints."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 (the other hooks)


def _relay(printed: BinaryIO, output: BinaryIO, terminal: BinaryIO) -> None:
    for line in printed:
        output.write(line)
        shown = b""
        if choice := re.match(rb"-- driveops: (.*)", line):
            shown = b"\r\033[K    " + choice[1] + b"\n"
        elif step := re.match(rb"\[(\d+/\d+| *\d+%)\]", line):  # of ninja, or of make
            shown = b"\r\033[K    compiling driveops " + step[0] + b"  "  # pip's spinner takes the last place
        with suppress(OSError):  # a closed terminal must not stop the build
            terminal.write(shown)


@contextmanager
def _progress() -> Iterator[None]:
    try:
        terminal = None if os.isatty(1) else Path("/dev/tty").open("r+b", buffering=0)  # noqa: SIM115
    except OSError:
        terminal = None
    if terminal is None:
        yield
        return
    reader, writer = os.pipe()
    with terminal, os.fdopen(reader, "rb") as printed, os.fdopen(os.dup(1), "wb", buffering=0) as output:
        relay = threading.Thread(target=_relay, args=(printed, output, terminal))
        relay.start()
        os.dup2(writer, 1)
        os.close(writer)
        try:
            yield
        finally:
            os.dup2(output.fileno(), 1)
            relay.join()
            with suppress(OSError):
                terminal.write(b"\n")


build_wheel = _progress()(build.build_wheel)
build_editable = _progress()(build.build_editable)
