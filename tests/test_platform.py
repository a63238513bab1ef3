"""Windows' way to start a program in this one's place, which works on the other systems too."""

import signal
import sys

import pytest
from systems import linux_only

from driveops import _platform

pytestmark = pytest.mark.cpu


@pytest.fixture(autouse=True)
def _on_windows(monkeypatch):
    monkeypatch.setattr(_platform, "IS_WINDOWS", True)


def test_the_arguments_and_the_status_arrive_as_they_are(capfd):
    words = ["a b", "", 'say "this"', "C:\\my folder\\", "%PATH% & *", "点"]
    code = "import sys; print(ascii(sys.argv[1:])); sys.exit(3)"
    assert _platform.hand_over([sys.executable, "-c", code, *words]) == 3
    assert capfd.readouterr().out.strip() == ascii(words)


def test_the_status_of_a_crash_keeps_its_bits(monkeypatch):
    monkeypatch.setattr("subprocess.call", lambda command: 0xC0000005)
    assert _platform.hand_over([sys.executable]) == 0xC0000005 - 2**32


@linux_only("a signal to the parent alone stands for the console's Ctrl-C")
def test_ctrl_c_is_left_to_the_program():
    handler = signal.getsignal(signal.SIGINT)
    code = (
        "import os, signal, sys; os.kill(os.getppid(), signal.SIGINT); "
        "sys.exit(4 + (signal.getsignal(signal.SIGINT) == signal.SIG_IGN))"
    )
    assert _platform.hand_over([sys.executable, "-c", code]) == 4
    assert signal.getsignal(signal.SIGINT) is handler
