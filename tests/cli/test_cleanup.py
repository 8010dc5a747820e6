"""However a run ends, no process and no temporary file is left."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from tests.support import COMMAND, parse, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals")

FOREVER = """g (float[2] x) => (float[2] y) {
  y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] r) {
    d = Identity(c) r = Neg(v) }> }"""


@pytest.fixture
def hanging(tmp_path):
    """Start `explain` on an endless model; return it, and its worker once that is stuck."""
    started = []

    def start(*flags):
        (tmp_path / "tmp").mkdir()
        model = save(tmp_path, parse(FOREVER, n=np.int64(2**62)))
        process = subprocess.Popen(
            [*COMMAND, "explain", model, "--provider=cpu", *flags],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        while process.poll() is None:
            for worker in psutil.Process(process.pid).children():
                if worker.cpu_times().user > 2:
                    return process, worker
            time.sleep(0.05)
        pytest.fail(process.stderr.read())

    yield start
    for process in started:
        process.kill()
        process.communicate()


def assert_gone(worker):
    deadline = time.monotonic() + 10
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("end", "flags", "status", "message"),
    [
        (lambda main, worker: main.send_signal(signal.SIGINT), [], 130, "Interrupted"),
        (lambda main, worker: main.terminate(), [], 143, ""),
        (lambda main, worker: worker.send_signal(signal.SIGSEGV), [], 2, "crashed with signal 11"),
        (lambda main, worker: None, ["--timeout=8"], 2, "hung for 8 s"),
    ],
    ids=["ctrl-c", "terminated", "crash", "hang"],
)
def test_nothing_is_left(hanging, tmp_path, end, flags, status, message):
    process, worker = hanging(*flags)
    assert list((tmp_path / "tmp").iterdir())
    end(process, worker)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, message in errors, "Traceback" in errors) == (status, True, False)
    assert_gone(worker)
    assert not list((tmp_path / "tmp").iterdir())


def test_the_worker_dies_with_a_killed_parent(hanging):
    process, worker = hanging()
    process.kill()
    assert_gone(worker)
