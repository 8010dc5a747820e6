"""The fallbacks for Windows and macOS, tried on Linux by taking its facilities away."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.browser import chromium as browser
from otxgraph.cli.outputs import default_directory
from otxgraph.runtime import machine
from tests.support import DATA, cli, parse, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems are the real thing")

DENSE = "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) y = Add(a, v) }"
ELSEWHERE = os.environ | {
    "PYTHONPATH": os.pathsep.join(
        filter(None, [str(Path(__file__).with_name("other_system")), os.environ.get("PYTHONPATH")])
    ),
    "PYTHONWARNDEFAULTENCODING": "1",
    "PYTHONIOENCODING": "ascii",
}


def test_the_facilities_are_really_gone(tmp_path):
    script = """
def refused(code):
    try:
        exec(code, {"__name__": "otxgraph.probe"})
    except (AttributeError, ImportError, OSError, SystemExit):
        return True
    return False

print(*map(refused, [
    "import os; os.killpg", "import fcntl", "open('/proc/cpuinfo', 'rb')", "open('a:b', 'wb')",
    "import os; file = open('held', 'wb'); os.remove('held')", "open('plain', 'wb')",
]))"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=ELSEWHERE)
    assert said.split() == [b"True"] * 5 + [b"False"]


@pytest.mark.slow
def test_a_sweep_needs_nothing_of_posix(tmp_path):
    """It is `explain` with device locks, so it takes in most of the fallbacks."""
    model = parse(DENSE, w=(64, 64), v=(64,))
    model.graph.node[0].name = 'onnx::MatMul "名"?'
    save(tmp_path, model, "é 1.onnx", save_as_external_data=True, location="weights.bin")
    flags = "--dim", "n=2", "--provider=cpu", "--threads=1", "--budget=0", "-o", "out"
    done = cli("sweep", "é 1.onnx", *flags, cwd=tmp_path, env=ELSEWHERE)
    assert done.returncode == 0, done.stderr
    ours = [line for line in done.stderr.splitlines() if line.startswith(otxgraph.__path__[0])]
    assert not ours  # Warnings that a file was read in the locale's encoding.
    assert "é 1.onnx,2,1,cpu,Gemm," in (tmp_path / "out" / "sweep.csv").read_text("utf-8")
    (cell,) = tmp_path.glob("out/cells/*")
    done = cli("report", cell, "--export=csv", "--svg=graph-all", env=ELSEWHERE)
    assert done.returncode == 0, done.stderr
    assert "\\xe9 1.onnx" in done.stdout and " us" in done.stdout and "\\xb5" not in done.stdout


@pytest.mark.slow
def test_markdown_is_utf8_on_any_pipe():
    baseline = DATA / "varied-cpu.baseline.json"
    assert "µs" in cli("compare", baseline, baseline, "--markdown", env=ELSEWHERE).stdout


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("example:cnn", "cnn"),
        ("hf://a/b@refs/pr/1/onnx/m.onnx", "a-b-refs-pr-1-onnx-m"),
        ('models/v1.2 "what?".onnx', "v1.2-what"),
        ("Aux.v2.onnx", "Aux_.v2"),
        ("...onnx", "model"),
    ],
)
def test_default_folders_have_names_that_windows_takes(source, name):
    assert default_directory(source) == Path("otxgraph-out", name)


@pytest.mark.parametrize(
    ("cpuinfo", "name"),
    [
        ("model\t: 1\nmodel name\t: EPYC: 7R13\n\nmodel name\t: other\n", "EPYC: 7R13"),
        ("CPU implementer\t: 0x41\nCPU part\t: 0xd40\n", "Arm implementer 0x41 part 0xd40"),
    ],
)
def test_cpus_are_told_apart(cpuinfo, name):
    assert machine._name_in(cpuinfo) == name


def test_a_browser_is_found_where_windows_installs_it(tmp_path, monkeypatch):
    program = tmp_path / "Google" / "Chrome" / "Application" / "chrome.exe"
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    monkeypatch.delenv("OTXGRAPH_CHROMIUM", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OtxgraphError, match="No Chromium"):
        browser.find_chromium()
    monkeypatch.setenv("LocalAppData", str(tmp_path))
    assert browser.find_chromium() == str(program)


def test_browser_flags_keep_the_backslashes_of_windows(monkeypatch):
    monkeypatch.setenv("OTXGRAPH_CHROMIUM_FLAGS", r'--a=C:\new --b="C:\x y"')
    monkeypatch.setattr(sys, "platform", "win32")
    assert browser._extra_flags() == [r"--a=C:\new", r"--b=C:\x y"]
