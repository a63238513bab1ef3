"""Runs programs and ONNX files in a process that cannot import torch."""

import pickle
import subprocess
import sys

_PROLOGUE = (
    "import runpy, sys; sys.modules['torch'] = None; del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], None, '__main__')"
)


def python_without_torch(program, *arguments, **options):
    """What it prints, as bytes."""
    return subprocess.check_output([sys.executable, "-c", _PROLOGUE, program, *arguments], **options)


def run_without_torch(graph_path, feeds):
    """The outputs for each feed, which maps the inputs' names to arrays.

    In place of an array, a feed may name an output of the run before it.
    """
    return pickle.loads(python_without_torch(__file__, graph_path, input=pickle.dumps(feeds)))


if __name__ == "__main__":
    import onnxruntime

    from driveops_onnxruntime import library_path

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    session, runs, last = onnxruntime.InferenceSession(sys.argv[1], options), [], {}
    for feed in pickle.load(sys.stdin.buffer):
        feed = {name: last[value] if isinstance(value, str) else value for name, value in feed.items()}
        runs.append(session.run(None, feed))
        last = {output.name: value for output, value in zip(session.get_outputs(), runs[-1], strict=True)}
    pickle.dump(runs, sys.stdout.buffer)
