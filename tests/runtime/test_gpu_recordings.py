"""The GPU paths without a GPU, on what `benchmarks/gpu.py --record` saved from an H100."""

import gzip
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pynvml
import pytest

import otxgraph
from otxgraph.profiles.correlate import Activity, correlate
from otxgraph.profiles.counters import base_name, check_same_launches
from otxgraph.profiles.ncu_csv import read_ncu_csv
from otxgraph.profiles.ort_profile import read_ort_profile
from otxgraph.runtime.gpu.ncu import count_kernels
from otxgraph.runtime.gpu.nvml import Gpu
from otxgraph.runtime.specs import RunOptions, SessionSpec
from otxgraph.runtime.worker.activity import demangle
from tests.support import DATA, command

linux = pytest.mark.skipif(sys.platform != "linux", reason="CUPTI is used on Linux only")


def unpacked(name):
    return gzip.decompress((DATA / f"cnn-cuda.{name}.gz").read_bytes())


def last_run():
    recording = read_ort_profile(DATA / "cnn-cuda.profile.json.gz")
    records = json.loads(unpacked("cupti.json"))
    events = correlate(recording, msgspec.convert(records, Activity), records["profile_start_ns"])
    return [(recording.nodes[event.owner], event) for event in events if event.run == 2]


def test_cupti_kernels_land_on_the_nodes_that_they_implement():
    kernels = {}
    for node, event in last_run():
        kernels.setdefault(node.op, []).append(event.name.lower())
    assert "Flatten" not in kernels
    for op, count, word in [("Relu", 8, "relu"), ("Add", 3, "op_add"), ("Softmax", 1, "softmax")]:
        assert [word in name for name in kernels[op]] == [True] * count


@linux
def test_ncu_joins_by_order_and_refuses_another_order(tmp_path):
    (tmp_path / "ncu.csv").write_bytes(unpacked("ncu.csv"))
    counted = read_ncu_csv(tmp_path / "ncu.csv")
    names = [demangle(name) for name, _ in counted]
    launched = [event.name for _, event in last_run() if event.kind == "kernel"]
    check_same_launches(launched, names)
    assert all(
        0 < found.occupancy_percent <= 100 and found.dram_bytes > 1000 for _, found in counted
    )
    with pytest.raises(otxgraph.OtxgraphError, match="launch 1 is"):
        check_same_launches(launched, names[::-1])
    with pytest.raises(otxgraph.OtxgraphError, match=f"saw {len(names) - 1} kernels"):
        check_same_launches(launched, names[1:])


@linux
def test_a_missing_counter_permission_gets_its_remedy(tmp_path):
    ncu = Path(tmp_path, "ncu")
    ncu.write_text(
        '#!/bin/sh\nwhile [ "$1" != --log-file ]; do shift; done\n'
        'echo "==ERROR== ERR_NVGPUCTRPERM - no permission" > "$2"\nexit 1\n'
    )
    ncu.chmod(0o755)
    with pytest.raises(otxgraph.OtxgraphError, match="NVreg_RestrictProfilingToAdminUsers=0"):
        count_kernels(str(ncu), RunOptions(), tmp_path, SessionSpec("m"), {})


def test_kernel_names_compare_across_tools():
    assert base_name("void ns::(anonymous namespace)::k<float, (E)0>(int, T<2>*)") == "k"
    assert base_name("unnamed>::k(float)") == base_name("k") == "k"


def test_nvml_fields_that_a_card_lacks_are_missing_not_zero(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name in dir(pynvml):
        if name.startswith(("nvmlDeviceGet", "nvmlSystemGet")):
            monkeypatch.setattr(pynvml, name, unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda _: 0x05)
    known = {k: v for k, v in msgspec.structs.asdict(Gpu(None).sample()).items() if v is not None}
    assert known == {"throttled": ["power cap"]}


def test_a_gpu_capture_is_analysed_anywhere(tmp_path):
    result = otxgraph.open_capture(DATA / "encoder-cuda.capture.json.gz")
    gelu = result.gains.set_index("kind").loc["BiasGelu"]
    assert (gelu.launches_before, gelu.launches_after, gelu.verdict) == (18, 3, "faster")
    assert list(result.levels.launches) == [168, 168, 65, 65, 65]
    assert set(result.levels.bound) == {"launches"}
    assert abs(result.remainder.gain_us) < 0.2 * result.total.gain_us
    assert result.kernels.query("kind == 'kernel'").sm_percent.notna().all()
    command("report", DATA / "encoder-cuda.capture.json.gz", "-o", tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "NVIDIA H100" in page and "Occupancy" in page


def test_an_nsys_capture_gives_a_stock_profile_its_kernels(tmp_path):
    """Eight runs of example:cnn on an H200. The export keeps only CUDA's tables."""
    database = tmp_path / "cnn.sqlite"
    database.write_bytes(gzip.decompress((DATA / "cnn-nsys.sqlite.gz").read_bytes()))
    result = otxgraph.trace([DATA / "cnn-nsys.profile.json.gz", database]).to_dict()
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT sum([end] - start) / 1000.0 FROM CUPTI_ACTIVITY_KIND_KERNEL"
        (kernel_us,) = connection.execute(query).fetchone()
    assert len(result["nodes"]) == 24
    assert sum(node["device_us"] for node in result["nodes"]) == pytest.approx(kernel_us, rel=0.01)
    assert {node["op"] for node in result["nodes"] if not node["device_us"]} == {"Flatten"}
