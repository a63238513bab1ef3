"""`driveops run`: its options, Python's flags, and the program's own arguments."""

import os
import subprocess
import sys

import pytest

from driveops._platform import IS_WINDOWS
from driveops.cli.main import main
from driveops.compat import _children
from driveops.compat._ecosystems import discover


def run(*arguments, **options):
    command = sys.executable, "-m", "driveops", "run", *arguments
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture
def command_line(monkeypatch):
    """Gives the arguments with which Python would be started."""

    def start(*arguments):
        started = []
        monkeypatch.setattr("driveops.cli.run.hand_over", lambda command: started.extend(command[1:]))
        main(["run", *arguments])
        return started

    return start


@pytest.mark.parametrize(
    "line",
    [
        "-u -O -B train.py",
        "-W ignore -X faulthandler train.py",
        "-uWignore::ImportWarning -Xint_max_str_digits=0 train.py",  # neither I is a flag
        "-uW error -X --report train.py",
        "--check-hash-based-pycs never -u train.py",
        "-um module --only x --report -I",
        "-mIPython -h",
        "-uc CODE -S --only",
        "-i train.py --only=x --help",
        "- --report -E",
        "-- --report",
        "-i",
    ],
)
def test_pythons_command_line_is_passed_untouched(command_line, line):
    assert command_line(*line.split()) == line.split()
    assert _children.inherited_choice() == list(discover())
    assert _children.REPORT not in os.environ


@pytest.mark.parametrize(
    "line",
    [
        "--only mmcv,vendored --report -u -W error train.py",
        "-u --only=mmcv -W error --report --only vendored train.py",
    ],
)
def test_options_mix_with_pythons_flags(command_line, line):
    assert command_line(*line.split()) == ["-u", "-W", "error", "train.py"]
    assert _children.inherited_choice() == ["mmcv", "vendored"]
    assert _children.REPORT in os.environ


def test_a_new_job_does_not_inherit_the_choice(command_line):
    command_line("train.py")
    command_line("--only", "mx_driving", "train.py")
    assert _children.inherited_choice() == ["mx_driving", "torch_npu"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a script, or -m and a module, must follow"),
        ("--report", "a script, or -m and a module, must follow"),
        ("--only mmcv,mcmv train.py", "no ecosystem named 'mcmv'. The names are chamferdist, dvr, "),
        ("--only= train.py", "no ecosystem named ''"),
        ("-I train.py", "-I makes Python ignore PYTHONPATH, so the program would run without driveops"),
        ("-W error -uEm module", "-E makes Python ignore PYTHONPATH"),
        ("--report -Sc CODE", "-S makes Python skip sitecustomize"),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(command_line, capsys, line, message):
    assert command_line(*line.split()) == []
    assert message in capsys.readouterr().err


def test_the_help_lists_the_ecosystems(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["run", "--help"])
    assert "\n  torch_npu " in capsys.readouterr().out


@pytest.mark.slow
def test_code_runs_optimized_with_only_what_was_chosen(write):
    write("mmdet/__init__.py", "import mmcv; SEEN = mmcv.__version__")
    code = (
        "import importlib.util, mmdet; print(__debug__, mmdet.SEEN, importlib.util.find_spec('mx_driving'))"
    )
    finished = run("--only", "mmcv", "--report", "-OO", "-", input=code)
    assert finished.stdout == "False 2.1.0 None\n", finished.stderr
    assert "driveops: mmdet: Sees mmcv 2.2" in finished.stderr


@pytest.mark.parametrize("flags", [["-c", "{}"], ["-W", "once", "-uc", "{}"], ["-c{}"]], ids=" ".join)
def test_a_probe_is_recognized_in_any_form_of_command(command_line, flags):
    code = "try: import torch_npu\nexcept ImportError: print('absent')"
    arguments = command_line(*(flag.format(code) for flag in flags))
    assert subprocess.check_output([sys.executable, *arguments], text=True) == "absent\n"


@pytest.mark.slow
def test_run_reaches_torchruns_ranks_and_their_spawned_workers(write):
    script = write(
        "my folder/träin.py",
        """
        import sys, torch

        def owner(_):
            import mmcv._ext
            return mmcv._ext.nms_rotated.__module__.partition(".")[0]

        if __name__ == "__main__":
            loader = torch.utils.data.DataLoader(
                [0], num_workers=1, collate_fn=owner, multiprocessing_context="spawn"
            )
            print(sys.argv[1:], owner(0), *loader)
        """,
    )
    rendezvous = "--master-addr=127.0.0.1", "--standalone", "--local-addr=127.0.0.1"
    # torch for Windows lacks the libuv that torchrun asks for.
    launcher = () if IS_WINDOWS else ("-m", "torch.distributed.run", *rendezvous)
    finished = run("--report", *launcher, script, "--report", "a b")
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout == "['--report', 'a b'] driveops driveops\n"
    assert finished.stderr.count("driveops: mmcv._ext: Supplies ") == 1


def test_run_keeps_the_path_the_arguments_and_the_exit_status(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'other'}{os.pathsep}")  # and the current folder
    write("project.py")
    script = write("tools/train.py", "import sys, project; print(sys.argv[1:]); sys.exit(3)")
    finished = run(script, "-m", "--help", cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (3, "['-m', '--help']\n")


def test_run_without_a_program_fails():
    assert main(["run"]) == 2
