"""Against the real ncu, which reads the sample reports that it ships with and needs no GPU."""

import gzip
import subprocess
from pathlib import Path

import pytest

import otxgraph
from otxgraph.profiles.ncu_csv import read_ncu_csv
from otxgraph.runtime.gpu.ncu import find_ncu, ncu_command
from tests.support import unavailable

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sample():
    if not find_ncu():
        unavailable("put Nsight Compute's ncu on PATH, as .ci/run does")
    folders = Path(find_ncu()).resolve().parents[:2]
    for pattern in ("", "nsight-compute*/"):
        for folder in folders:
            for path in folder.glob(pattern + "extras/samples/*/sobelFloat.ncu-rep"):
                return path
    return unavailable("this ncu came without its samples")


def ncu(*arguments):
    return subprocess.run([find_ncu(), *arguments], capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def expected(sample):
    """The figures on ncu's page for people, which shares no layout with its CSV."""
    lines = ncu("--import", sample, "--print-units", "base").stdout.splitlines()
    labels = ["Duration", "Achieved Occupancy", "Compute (SM) Throughput", "DRAM Throughput"]
    values = [next(x for x in lines if x.strip().startswith(label)).split()[-1] for label in labels]
    figures = [float(value.replace(",", "")) for value in values]
    return pytest.approx([figures[0] / 1000, *figures[1:]], abs=0.006)


def figures(result):
    (row,) = result.kernels.itertuples()
    assert row.name.startswith("void Sobel<float>(") and row.launches == 1
    return [row.duration_us, row.occupancy_percent, row.sm_percent, row.dram_percent]


def test_a_report_is_read_under_any_name(sample, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.ncu-cfg").write_text("[Default]\n--print-summary per-kernel\n--kernel-name x\n")
    Path("-a %p.bin").write_bytes(sample.read_bytes())
    Path("b.gz").write_bytes(gzip.compress(sample.read_bytes()))
    assert figures(otxgraph.trace("-a %p.bin")) == expected
    assert figures(otxgraph.trace("b.gz")) == expected


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--print-units base --print-fp",
        "--print-details all --print-metric-name label-name --print-metric-instances values",
        "--print-metric-name name",
        "--page raw",
        "--print-summary per-gpu",
        "--page raw --print-summary per-kernel",
    ],
)
def test_every_csv_layout(sample, expected, tmp_path, flags):
    (tmp_path / "n.csv").write_text(ncu("--import", sample, "--csv", *flags.split()).stdout)
    assert figures(otxgraph.trace(tmp_path / "n.csv")) == expected


def test_ncu_accepts_the_command_line_of_explain(sample, tmp_path):
    output = tmp_path / "100%" / "out.csv"
    output.parent.mkdir()
    command = ncu_command(find_ncu(), output)[1:]
    # ncu checks its options before it opens the log, so a bad one is told on the terminal.
    assert "==ERROR==" in ncu("--clock-control", "nope", "true").stdout
    assert "==ERROR==" not in ncu(*command, "true").stdout
    assert output.exists()
    assert command[:4] == ["--profile-from-start", "off", "--clock-control", "none"]  # Live only.
    assert ncu(*command[4:], "--import", sample).returncode == 0
    ((name, counters),) = read_ncu_csv(output)
    assert name.startswith("_Z5Sobel") and counters.dram_bytes >= 4 << 20
    assert all(0 < x < 100 for x in (counters.occupancy_percent, counters.sm_percent))
    assert 0 < counters.dram_percent < 100


def test_a_cut_report_gets_ncus_reason(sample, tmp_path):
    (tmp_path / "cut.ncu-rep").write_bytes(sample.read_bytes()[:5000])
    with pytest.raises(otxgraph.OtxgraphError, match=r"cut\.ncu-rep: ncu cannot read it \(\w"):
        otxgraph.trace(tmp_path / "cut.ncu-rep")


def test_without_ncu_a_report_gets_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("otxgraph.profiles.ncu_report.find_ncu", lambda: None)
    (tmp_path / "r.ncu-rep").write_bytes(b"NVR\0\2\0\0\0")
    with pytest.raises(otxgraph.OtxgraphError, match=r"r\.ncu-rep: .*ncu --import FILE --csv"):
        otxgraph.trace(tmp_path / "r.ncu-rep")
