"""A file past its limit is refused in less memory than it would take."""

import gzip
import os
import subprocess
import sys

import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.browser.config import read_config
from otxgraph.common import limits
from otxgraph.workflows.sweep.plan import make_plan
from tests.fuzzing import formats

CAPPED = """
import resource, sys
import otxgraph
from otxgraph.capture.baseline import read_baseline
from pathlib import Path
readers = {"trace": otxgraph.trace, "capture": otxgraph.open_capture, "baseline": read_baseline}
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 48 * 2**20,) * 2)
for path in map(Path, sys.argv[1:]):
    try:
        readers[path.stem](path)
    except otxgraph.OtxgraphError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_the_real_limits_hold_with_48_mib_to_spare(tmp_path):
    starts = {
        "trace.json": (b'[\n{"cat" : "Node"},\n', limits.TRACE_BYTES, "4 GiB."),
        "trace.indented": (b'[\n  {\n  "cat": "Node"', limits.WHOLE_TRACE_BYTES, "1 GiB."),
        "trace.utf16": ('[\n{"cat" : 1},\n'.encode("utf-16"), limits.WHOLE_TRACE_BYTES, "1 GiB."),
        "trace.csv": (b"ID,Kernel Name\n", limits.WHOLE_TRACE_BYTES, "1 GiB."),
        "trace.layers": (b'{"Layers": [', limits.WHOLE_TRACE_BYTES, "1 GiB."),
        "capture.json": (b"{", limits.CAPTURE_BYTES, "1 GiB."),
        "baseline.json": (b"{", limits.SETTINGS_BYTES, "64 MiB."),
    }
    expected = {}
    for name, (start, limit, words) in starts.items():
        (tmp_path / name).write_bytes(start)
        os.truncate(tmp_path / name, limit + 1)  # A hole, which takes no room on the disk.
        expected[tmp_path / name] = words
    # gzip's members follow one another, so this is a file of 1 MiB that unpacks to 1,025.
    (tmp_path / "capture.gz").write_bytes(gzip.compress(bytes(2**20)) * 1025)
    expected[tmp_path / "capture.gz"] = "1 GiB when unpacked."
    done = subprocess.run([sys.executable, "-c", CAPPED, *expected], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, (path, words) in zip(done.stdout.splitlines(), expected.items(), strict=True):
        assert line.startswith(f"{path}: is over the limit of {words}")


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("ort.json", "TRACE_BYTES", otxgraph.trace),
        ("nsys.sqlite", "TRACE_BYTES", otxgraph.trace),
        ("wrapped.json", "WHOLE_TRACE_BYTES", otxgraph.trace),
        ("sums.csv", "WHOLE_TRACE_BYTES", otxgraph.trace),
        ("ncu.json", "WHOLE_TRACE_BYTES", otxgraph.trace),
        ("m.log", "WHOLE_TRACE_BYTES", otxgraph.trace),
        ("cpu.json", "CAPTURE_BYTES", otxgraph.open_capture),
        ("plan.toml", "SETTINGS_BYTES", lambda path: make_plan(path, {})),
        ("run_config.json", "SETTINGS_BYTES", lambda path: read_config(path, [])),
    ],
)
def test_a_limit_counts_unpacked_bytes_exactly(tmp_path, monkeypatch, name, limit, read):
    path = formats.written(tmp_path, name)
    data = path.read_bytes()
    path.write_bytes(gzip.compress(data))
    monkeypatch.setattr(limits, limit, len(data))
    assert read(path)
    monkeypatch.setattr(limits, limit, len(data) - 1)
    with pytest.raises(OtxgraphError, match=f"{name}: is over the limit .* when unpacked"):
        read(path)


def test_a_databases_events_are_counted_before_they_are_read(tmp_path, monkeypatch):
    path = formats.written(tmp_path, "nsys.sqlite", (("StringIds", 1, 1), 0.5))
    monkeypatch.setattr(limits, "NSYS_EVENTS", 5)
    with pytest.raises(OtxgraphError, match="has 6 events, over the limit of 5"):
        otxgraph.trace(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("command", ["trace", "report", "compare"])
def test_a_pipe_is_not_waited_for(tmp_path, command):
    os.mkfifo(tmp_path / "pipe.json")
    with pytest.raises(OtxgraphError, match=r"pipe\.json: is a pipe"):
        formats.run(command, tmp_path / "pipe.json")
