"""However a run ends, no process and no temporary file is left."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import otxgraph
from otxgraph.common.errors import KilledError
from otxgraph.runtime.client import Worker
from tests.support import COMMAND, DATA, cli, parse, save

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
                if worker.cpu_times().user > 1:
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


def twice(number):
    def end(main, worker):
        main.send_signal(number)
        assert_gone(worker)
        main.send_signal(number)

    return end


@pytest.mark.slow
@pytest.mark.parametrize(
    ("end", "flags", "status", "message"),
    [
        (twice(signal.SIGINT), [], 130, "Interrupted"),
        (lambda main, worker: main.terminate(), [], 143, "Terminated"),
        (lambda main, worker: worker.send_signal(signal.SIGSEGV), [], 2, "crashed with signal 11"),
        (lambda main, worker: worker.kill(), [], 2, "killed from outside"),
        (lambda main, worker: None, ["--timeout=8"], 2, "hung for 8 s"),
    ],
    ids=["ctrl-c", "terminated", "crash", "killed", "hang"],
)
def test_nothing_is_left(hanging, tmp_path, end, flags, status, message):
    process, worker = hanging(*flags)
    assert list((tmp_path / "tmp").iterdir())
    end(process, worker)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, message in errors, "Traceback" in errors) == (status, True, False)
    assert_gone(worker)
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.slow
def test_the_worker_dies_with_a_killed_parent(hanging):
    process, worker = hanging()
    process.kill()
    assert_gone(worker)


@pytest.mark.parametrize("command", [otxgraph.check, otxgraph.diff], ids=["check", "diff"])
def test_a_worker_killed_at_a_level_is_no_finding(monkeypatch, command):
    call = Worker.request

    def killing(worker, method, spec=None, **arguments):
        if spec and spec.level == "extended":
            worker.launch().kill()
        return call(worker, method, spec, **arguments)

    monkeypatch.setattr(Worker, "request", killing)
    with pytest.raises(KilledError, match="killed from outside while it loaded level extended"):
        command("example:cnn", provider="cpu")


def cramped(folder, size, *arguments):
    """Run a command that can write no file larger than ``size``."""
    import resource

    (folder / "tmp").mkdir()
    ran = cli(
        *arguments,
        env=os.environ | {"TMPDIR": str(folder / "tmp"), "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (2, "", 1), ran.stderr
    assert not list((folder / "tmp").iterdir())
    return ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("elements", "size"), [(1, 100), (1, 20_000), (250_000, 900_000)], ids=["copy", "log", "graph"]
)
def test_no_room_for_temporary_files_is_no_finding(tmp_path, elements, size):
    """A log cut short would name the wrong optimizers, and an unsaved graph fail its level."""
    text = "g (float[1] x) => (float[?] y) { c = ConstantOfShape(n) y = Add(x, c) }"
    model = save(tmp_path, parse(text, n=np.int64([elements])))
    said = cramped(tmp_path, size, "diff", model, "--provider=cpu")
    assert said.startswith(f"Error: {tmp_path / 'tmp'}: temporary files cannot be written")


@pytest.mark.slow
def test_no_room_for_the_page_keeps_the_earlier_files(tmp_path):
    earlier = {tmp_path / "out" / name: "old" for name in ("report.html", "report.md")}
    (tmp_path / "out").mkdir()
    for path, text in earlier.items():
        path.write_text(text)
    capture = DATA / "encoder-cuda.capture.json.gz"
    said = cramped(tmp_path, 30_000, "report", capture, "--export=markdown", "-o", tmp_path / "out")
    assert said.startswith(f"Error: {tmp_path / 'out' / 'report.html'}: cannot be written")
    assert {path: path.read_text() for path in (tmp_path / "out").iterdir()} == earlier


@pytest.mark.parametrize("arguments", [["--help"], ["clusters", "example:encoder"]], ids=str)
def test_a_closed_pipe_is_not_a_fault_found(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        ran = subprocess.run([*COMMAND, *arguments], stdout=pipe, stderr=subprocess.PIPE)
    assert (ran.returncode, ran.stderr) == (141, b"")


def test_no_room_for_standard_output():
    with open("/dev/full", "wb") as full:
        ran = subprocess.run([*COMMAND, "--version"], stdout=full, stderr=subprocess.PIPE)
    assert (ran.returncode, b"the output cannot be written" in ran.stderr) == (2, True)
