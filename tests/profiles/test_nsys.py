"""Nsight Systems' formats, filled with the CUPTI records of an H100."""

import gzip
import json
import sqlite3
from collections import Counter
from contextlib import closing

import msgspec
import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.profiles.correlate import Activity, correlate
from otxgraph.profiles.ort_profile import read_ort_profile
from tests.support import DATA

PROFILE = DATA / "cnn-cuda.profile.json.gz"
SCHEMA = """
CREATE TABLE StringIds (id, value);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, correlationId, globalPid, demangledName);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, correlationId, globalPid, copyKind);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (start, end, correlationId, globalPid);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, correlationId, globalTid, nameId);
CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, domainId, text);
"""


def export(path, launches, ranges=()):
    """A launch is pid, tid, id, the call's two times, kind, name and the work's two times."""
    strings = {"cudaLaunchKernel_v7000": 0}
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(SCHEMA)

        def insert(table, *row):
            database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)

        for pid, tid, number, start, end, kind, name, *times in launches:
            place = 1 << 48 | pid << 24
            insert("CUPTI_ACTIVITY_KIND_RUNTIME", start, end, number, place | tid, 0)
            last = {"kernel": [strings.setdefault(name, len(strings))], "copy": [2], "memset": []}
            table = {"copy": "MEMCPY"}.get(kind, kind.upper())
            insert(f"CUPTI_ACTIVITY_KIND_{table}", *times, number, place, *last[kind])
        for start, end, text in ranges:
            insert("NVTX_EVENTS", start, end, 59, 1 << 48 | 5 << 24 | 6, 0, text)
        for text, key in strings.items():
            insert("StringIds", key, text)
    return path


@pytest.fixture(scope="module")
def h100():
    """The launches on a clock of their own, and each node's time by the clocks' true offset."""
    records = json.loads(gzip.decompress((DATA / "cnn-cuda.cupti.json.gz").read_bytes()))
    activity, recording = msgspec.convert(records, Activity), read_ort_profile(PROFILE)
    truth = Counter()
    for event in correlate(recording, activity, records["profile_start_ns"]):
        truth[recording.nodes[event.owner].name] += event.duration_us
    calls, zero = {c.correlation: c for c in activity.calls}, activity.calls[0].start_ns - 10**9
    launches = []
    for work in activity.work:
        call = calls[work.correlation]
        called, ran = ((each.start_ns - zero, each.end_ns - zero) for each in (call, work))
        launches.append((5, call.thread, work.correlation, *called, work.kind, work.name, *ran))
    return launches, pytest.approx(dict(truth))


def device_times(result):
    return {row.name: row.device_us for row in result.nodes.itertuples() if row.launches}


def test_a_stock_profile_takes_kernels_from_nsys_and_counters_from_ncu(tmp_path, h100):
    launches, truth = h100
    stranger = (9, 99, launches[0][2], *launches[0][3:5], "kernel", "other", 1, 10**6)
    database = export(tmp_path / "a?b#.sqlite", [stranger, *launches])
    result = otxgraph.trace(DATA / "cnn-cuda.ncu.csv.gz", database, PROFILE)
    assert device_times(result) == truth
    (summary,) = result.to_dict()["recordings"]
    assert (summary["format"], len(summary["files"]), summary["unattributed_us"]) == ("ort", 3, 0)
    assert result.kernels.query("kind == 'kernel'").occupancy_percent.notna().all()
    assert list(tmp_path.iterdir()) == [database]


def test_the_two_csv_traces_join_as_the_database_does(tmp_path, h100):
    launches, truth = h100
    gpu, api = (
        ["Start (ns),Duration (ns),CorrId,Name"],
        ["Start (ns),Duration (ns),Name,Result,CorrID,Pid,Tid"],
    )
    for pid, tid, number, start, end, kind, name, begun, ended in launches:
        label = name if kind == "kernel" else "[CUDA memset]"
        gpu.append(f'{begun},{ended - begun},{number},"{label}"')
        api.append(f"{start},{end - start},cudaLaunchKernel,0,{number},{pid},{tid}")
    for name, lines in (("gpu", gpu), ("api", api)):
        (tmp_path / name).write_text("\n".join(lines))
    assert device_times(otxgraph.trace(PROFILE, tmp_path / "api", tmp_path / "gpu")) == truth
    # This report has the same kernels and more columns, but no correlation ids.
    rows = [f"1,{e - b},{b},5,6,k" for *_, kind, _, b, e in launches if kind == "kernel"]
    header = "API Dur (ns),Kernel Dur (ns),Kernel Start (ns),PID,TID,Kernel Name"
    (tmp_path / "exec").write_text("\n".join([header, *rows]))
    assert device_times(otxgraph.trace(PROFILE, sorted(tmp_path.iterdir()))) == truth
    with pytest.raises(OtxgraphError, match=r"gpu: cannot be joined.*cuda_api_trace"):
        otxgraph.trace(PROFILE, tmp_path / "gpu")


def test_a_capture_of_another_process_is_refused(tmp_path, h100):
    others = [(5, 1, *launch[2:]) for launch in h100[0]]
    with pytest.raises(OtxgraphError, match=r"o\.sqlite: cannot be joined.*thread"):
        otxgraph.trace(PROFILE, export(tmp_path / "o.sqlite", others))


def test_orts_nvtx_ranges_are_nodes(tmp_path):
    ranges = [(0, 990_000, "Batch- Forward"), (10_000, 90_000, "Loop.0(loop (a))")]
    ranges += [(20_000, 30_000, "Add.0()"), (40_000, 50_000, "Add.0()"), (95_000, None, "open")]
    work = [(21, "kernel", 1500), (41, "kernel", 2000), (60, "copy", 250), (200, "memset", 100)]
    launches = [
        (5, 6, number, us * 1000, us * 1000 + 3000, kind, "k", 500_000, 500_000 + ns)
        for number, (us, kind, ns) in enumerate(work)
    ]
    path = export(tmp_path / "n.sqlite", launches, ranges)
    (tmp_path / "n.gz").write_bytes(gzip.compress(path.read_bytes()))
    result = otxgraph.trace(tmp_path / "n.gz")
    assert result.nodes[["name", "op", "host_us", "device_us", "calls"]].values.tolist() == [
        ["Add_0", "Add", 20, 3.5, 2],
        ["loop (a)", "Loop", 60, 0.25, 1],
    ]
    assert (result.kernel_us, result.recordings.unattributed_us[0]) == (3.85, 0.1)
    assert list(result.ranges.name) == ["cudaLaunchKernel", "Batch- Forward"]


def test_other_databases_and_cut_ones_are_refused(tmp_path, h100):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE t (a)")
    whole = export(tmp_path / "whole.db", h100[0]).read_bytes()
    (tmp_path / "cut.db").write_bytes(whole[: len(whole) // 2])
    export(tmp_path / "empty.db", [])
    for name, problem in [("other", "is not"), ("cut", "is a damaged"), ("empty", "holds no")]:
        with pytest.raises(OtxgraphError, match=rf"{name}\.db: {problem}"):
            otxgraph.trace(tmp_path / f"{name}.db")


SUMMARY = "Time (%),Total Time (ns),Instances,Name\n75.0,3000,2,a\n25.0,1000,1,b\n"
TRACE = "Start (ns),Duration (ns),CorrId,Name\n5,1000,1,a\n9,2000,2,a\n20,1000,3,b\n"


def read(tmp_path, *texts):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.csv").write_text(text)
    return otxgraph.trace(tmp_path / f"{number}.csv" for number in range(len(texts))).to_dict()


@pytest.mark.parametrize(
    ("texts", "recordings", "kernels", "kernel_us"),
    [
        ([SUMMARY, TRACE], 1, 3, 4),
        ([f"Processing [a] with [b]...\n{SUMMARY}\n ** CUDA GPU Trace:\n\n{TRACE}"], 1, 3, 4),
        ([SUMMARY, TRACE.replace("2000", "2001")], 2, 6, 8.001),
        ([SUMMARY, "Time (%),Total Time (ns),Count,Operation\n100,500,4,[CUDA memset]"], 1, 7, 4.5),
        (["Start(sec),Duration(nsec),CorrId,Name\n-0.5,1500,1,[CUDA memcpy HtoD]"], 1, 1, 1.5),
        ([SUMMARY.replace("(ns)", "(ms)").replace(",", ";").replace(".", ",")], 1, 3, 4e6),
    ],
    ids=["one capture", "stdout", "two captures", "memory", "old", "milliseconds"],
)
def test_each_launch_counts_once(tmp_path, texts, recordings, kernels, kernel_us):
    found = read(tmp_path, *texts)
    assert len(found["recordings"]) == recordings and not found["warnings"]
    assert (found["kernels"], found["kernel_us"]) == (kernels, kernel_us)


def test_kernels_named_after_their_range_have_nodes_without_host_times(tmp_path):
    (node,) = read(tmp_path, SUMMARY.replace(",a", ",Conv.3(/m/Conv)/void k(int)"))["nodes"]
    assert [node[k] for k in ("name", "op", "host_us", "device_us")] == ["/m/Conv", "Conv", None, 3]


def test_lost_rows_and_unread_texts_are_told(tmp_path):
    sizes = "Total (MB),Count,Avg (MB),Operation\n1.0,1,1.0,[CUDA memset]\n"
    found = read(tmp_path, SUMMARY[: SUMMARY.index("25.0")], sizes)
    assert "only 75% of the time" in found["warnings"][0] and "1.csv" in found["warnings"][1]
    for text in (sizes, SUMMARY + "100,4000,3,Total\n", TRACE[:-6], TRACE.replace("2000", "")):
        with pytest.raises(OtxgraphError, match=r"0\.csv"):
            read(tmp_path, text)
