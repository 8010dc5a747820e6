import gzip
import json

import pytest

from otxgraph import OtxgraphError
from otxgraph.profiles.ort_profile import read_ort_profile
from tests.support import shared


def line(cat, name, ts, dur, **args):
    fields = ",".join(f'"{key}" : "{value}"' for key, value in args.items())
    return (
        f'{{"cat" : "{cat}","pid" :1,"tid" :1,"dur" :{dur},"ts" :{ts},"ph" : "X",'
        f'"name" :"{name}","args" : {{{fields}}}}}'
    )


def profile(*lines):
    return "[\n" + ",\n".join(lines) + "\n]\n"


def node(name, ts, dur):
    return line("Node", f"{name}_kernel_time", ts, dur, op_name="Op", node_index=0)


LOOP = profile(
    node("first", 2, 3),
    line("Node", "loop_fence_before", 6, 1),
    node("body", 12, 5),
    node("body", 20, 6),
    node("loop", 10, 30),
    line("Session", "model_run", 1, 50),
)


def read(tmp_path, content):
    (tmp_path / "p.json").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_ort_profile(tmp_path / "p.json")


@pytest.mark.parametrize(
    "content",
    [
        LOOP,
        LOOP.replace("\n", "\r\n"),
        LOOP.replace("\n", ""),
        LOOP.encode("utf-8-sig"),
        LOOP.encode("utf-16"),
        gzip.compress(LOOP.encode()),
        json.dumps(json.loads(LOOP), indent=2),
        json.dumps({"traceEvents": json.loads(LOOP)}),
    ],
    ids="plain crlf one-line bom utf16 gzip indented wrapped".split(),
)
def test_subgraph_time_is_counted_once_in_every_spelling(tmp_path, content):
    recording = read(tmp_path, content)
    found = [(event.name, event.self_us, event.parent, event.run) for event in recording.nodes]
    assert found == [
        ("first", 3, None, 0),
        ("body", 5, 3, 0),
        ("body", 6, 3, 0),
        ("loop", 19, None, 0),
    ]
    assert not recording.warnings


def test_a_file_cut_anywhere_gives_its_whole_events_and_a_warning(tmp_path):
    for size in range(LOOP.index("}},") + 3, len(LOOP) - 2):
        recording = read(tmp_path, LOOP[:size])
        whole = [
            text for text in LOOP[:size].splitlines() if "}}" in text and "_kernel_time" in text
        ]
        assert (len(recording.nodes), len(recording.warnings)) == (len(whole), 1)


def test_threads_that_share_a_session_keep_their_own_runs(tmp_path):
    lines = [node("a", 20, 5), line("Session", "model_run", 1, 50)]
    other = [node("a", 12, 5), line("Session", "model_run", 10, 9)]
    text = profile(*(each.replace('"tid" :1', '"tid" :2') for each in other), *lines)
    assert [event.run for event in read(tmp_path, text).nodes] == [1, 0]


@pytest.mark.parametrize("chunk_bytes", [*range(100, 260, 8), 2**20])
def test_names_that_old_writers_did_not_escape(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr("otxgraph.profiles.ort_json._CHUNK_BYTES", chunk_bytes)
    names = ['a"b\\c', "two\n\nlines", "\x1b[2J"]
    text = profile(*(node(name, 10 * index, 1) for index, name in enumerate(names)))
    assert [event.name for event in read(tmp_path, text).nodes] == names


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        "{}",
        "hello",
        LOOP + LOOP,
        LOOP.replace("Node", "NODE", 1),
        LOOP.replace('"dur" :5', '"dur" :x'),
    ],
)
def test_anything_else_is_refused(tmp_path, content):
    with pytest.raises(OtxgraphError, match=r"p\.json: "):
        read(tmp_path, content)


def test_a_plugin_providers_kernels_are_placed_by_name(tmp_path):
    kernels = [line("Kernel", "k", ts, 1, ort_event_name="a_kernel_time") for ts in (9, 29)]
    recording = read(
        tmp_path, profile(node("a", 1, 2), node("b", 5, 9), node("a", 20, 2), *kernels)
    )
    assert [event.owner for event in recording.device] == [0, 2]


@pytest.mark.parametrize(
    ("name", "runs", "nodes", "host_us"),
    [
        ("ort-cuda/mlp-t4-no-kernels", 1, 8, 160),
        ("ort-cuda/yolov8n-kernels", 1, 243, 542650),
        ("ort-other/tableformer-cpu", 10, 4150, 86053),
        ("ort-other/mkldnn-2019", 21, 672, 22651829),
    ],
)
def test_recordings_from_other_machines(name, runs, nodes, host_us):
    recording = read_ort_profile(next(shared(f"traces/{name}").glob("*.json")))
    assert (len(recording.runs), len(recording.nodes)) == (runs, nodes)
    assert sum(event.self_us for event in recording.nodes) == host_us


def test_kernel_events_of_a_profiling_build():
    device = read_ort_profile(shared("traces/ort-cuda/yolov8n-kernels/yolov8n-orto0.json")).device
    owned = [event for event in device if event.owner is not None]
    assert (len(device), sum(event.duration_us for event in device)) == (517, 6278)
    assert (len(owned), sum(event.duration_us for event in owned)) == (384, 3662)
    assert sum(event.kind == "kernel" for event in owned) == 340
