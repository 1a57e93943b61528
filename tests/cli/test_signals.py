import os
import signal
import subprocess
import sys
import time

import pytest


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_command_leaves_nothing_behind(tmp_path, stop):
    arguments = [
        "classify",
        "learn",
        "model",
        "--format",
        "jsonl",
        "--max-bad",
        "9",
        "--bad",
        "bad",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "everlearn", *arguments],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as child:
        child.stdin.write(b"this is not a record\n" * 2)
        child.stdin.flush()
        while b"Set aside" not in child.stderr.readline():
            assert child.poll() is None
        assert ".bad.tmp" in os.listdir(tmp_path)
        # Python sees a signal that comes just before a blocking read only when the read ends.
        time.sleep(1)
        child.send_signal(stop)
        assert child.wait() == 128 + stop
        assert b"Traceback" not in child.stderr.read()
    assert os.listdir(tmp_path) == []


INTERRUPTING_LLVM = """
import signal, time, numba
from numba.core.codegen import CPUCodeLibrary as Library
from everlearn.cli.signals import unwind

hook = Library._object_compiled_hook
def interrupted_once(*given, left=[signal.SIGINT]):
    if left:
        signal.raise_signal(left.pop())
    hook(*given)
Library._object_compiled_hook = interrupted_once
signal.signal(signal.SIGINT, unwind)
try:
    numba.njit(lambda: 1)()
    time.sleep(30)
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


def test_an_interrupt_during_compilation_is_not_lost():
    done = subprocess.run([sys.executable, "-c", INTERRUPTING_LLVM], capture_output=True)
    assert (done.stdout, done.stderr) == (b"interrupted\n", b"")
