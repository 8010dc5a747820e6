import csv
import io
import json
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from otxgraph import OtxgraphError
from otxgraph.cli.commands.speed import FORMATS
from otxgraph.report import exports
from otxgraph.report.drawing import dot, scene
from otxgraph.report.exports import drawings
from otxgraph.report.text import printable
from otxgraph.workflows.report import run_report
from tests.report.support import CUDA, NAMES, Page, altered, view_of
from tests.support import cli, unavailable


@pytest.fixture(scope="module")
def odd(odd_run):
    return view_of(odd_run[0])


@pytest.fixture(scope="module")
def encoder(encoder_run):
    return view_of(encoder_run[0])


def exported(view, name):
    files = exports.EXPORTERS[name](view)
    return {end: json.loads(text) if end.endswith("json") else text for end, text in files.items()}


def rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def words(drawing):
    return [element.text for element in ElementTree.fromstring(drawing).iter()]


@pytest.mark.slow
def test_the_command_writes_every_format(tmp_path):
    assert set(FORMATS) == set(exports.EXPORTERS)
    flags = [part for name in FORMATS for part in ("--export", name)]
    done = cli("report", CUDA, *flags, "--svg", "fusion-1", "--dot", "graph-all", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    ends = (
        "html md gains.csv trace.json explorer-mapping.json netron.json fusion-1.svg graph-all.dot"
    )
    assert {f"report.{end}" for end in ends.split()} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("what", ["rewrite-16", "cluster--1", "graph-best", "../x", "miss-0-0", ""])
def test_an_unknown_drawing_is_refused_before_anything_is_written(tmp_path, what):
    with pytest.raises(OtxgraphError, match=r"Use rewrite-0 to rewrite-15; .* graph-LEVEL"):
        run_report(CUDA, tmp_path, ["csv"], svg=["rewrite-0", what])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("what", "nodes"), [("fusion-1", 7), ("cluster-1", 4), ("graph-all", 75)])
def test_drawings_hold_every_node(cuda, what, nodes):
    drawing = drawings.as_svg(cuda, what)
    assert len(re.findall('<g class="op ', drawing)) == nodes and "var(" not in drawing
    assert len(re.findall("fillcolor", drawings.as_dot(cuda, what))) == nodes


def test_a_large_graph_names_its_long_edges_instead(cuda, monkeypatch):
    def mask_boxes():
        return len(re.findall(r'label="/mask/Mul\w+"', drawings.as_dot(cuda, "graph-disable")))

    assert mask_boxes() == 0
    monkeypatch.setattr(scene, "_LARGE", 100)
    assert mask_boxes() == 1 + 3  # Where it is written, and in each layer that reads it.


def test_graphviz_is_not_waited_for_without_end(cuda, monkeypatch):
    if dot.layout_engine() != "dot":
        unavailable("Graphviz's dot is not installed")
    monkeypatch.setattr(dot, "TIMEOUT_S", 0)
    with pytest.raises(OtxgraphError, match="Draw a part of it"):
        drawings.as_svg(cuda, "graph-disable")


@pytest.mark.slow
def test_names_stay_text_in_drawings(odd):
    for drawing in (
        drawings.as_svg(odd, "graph-disable"),
        dot.render(drawings.as_dot(odd, "graph-disable")),
    ):
        assert set(map(printable, NAMES)) <= set(words(drawing))


def test_csv_keeps_figures_and_disarms_formulas(odd, cuda):
    gains = rows(exported(cuda, "csv")["gains.csv"])
    assert [float(row["gain_us"]) for row in gains] == [r.gain_us for r in cuda.result.gains]
    files = exported(odd, "csv")
    names = {row["name"] for row in rows(files["nodes.csv"])}
    assert {NAMES[0], printable(NAMES[1]), "'=1+1", "'" + printable(NAMES[3])} <= names
    assert json.loads(rows(files["rewrites.csv"])[0]["before"]) == NAMES[:2]


def test_markdown_renders_as_a_table_with_names_as_text(cuda):
    odd = [*NAMES, "_a_ __b__", "[x](y) <b> www.a.b :smile: ~~c~~ a\\|b", "![i](j) &amp; `"]
    gains = [replace(cuda.result.gains[0], kind=name, sites=1) for name in odd]
    text = exported(altered(cuda, gains=gains, model=NAMES[3]), "markdown")["md"]
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    page = Page(rendered)
    assert set(page.tags) <= set("h3 p table thead tbody tr th td ul li strong code".split())
    assert page.tags.count("td") == 5 * (len(odd) + 2)
    assert all(printable(name) in page.text for name in odd)
    assert not re.search("[@$]|#1|www|:smile", re.sub("<code>.*?</code>", "", rendered))


def test_the_trace_has_a_track_for_each_level_with_original_names(encoder):
    events = exported(encoder, "perfetto")["trace.json"]["traceEvents"]
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    assert list(tracks) == encoder.levels
    for level, track in tracks.items():
        slices = [event for event in events if event["ph"] == "X" and event["tid"] == track]
        assert all(one["ts"] + one["dur"] == other["ts"] for one, other in pairwise(slices))
        total_us = sum(encoder.times(level).values())
        assert sum(event["dur"] for event in slices) == pytest.approx(total_us, abs=0.125)
    fused = next(event for event in slices if event["cat"] == "BiasGelu")
    assert (
        fused["name"].startswith("BiasGelu: /layer.0/mlp/") and len(fused["args"]["origins"]) == 6
    )


def test_the_trace_has_kernels_or_says_why_it_is_empty(cuda):
    events = exported(cuda, "perfetto")["trace.json"]["traceEvents"]
    assert sum(event.get("cat") == "kernel" for event in events) == sum(
        kernel.kind == "kernel" for kernel in cuda.result.kernels
    )
    with pytest.raises(OtxgraphError, match="no times for single nodes"):
        exported(altered(cuda, node_times={}, kernels=[]), "perfetto")


def test_model_explorer_files_agree_on_ids(encoder):
    files = exported(encoder, "model-explorer")
    entries = files["explorer-mapping.json"]["mappingEntries"]
    for graph, side in zip(files["explorer-graphs.json"]["graphs"], ("left", "right"), strict=True):
        ids = [node["id"] for node in graph["nodes"]]
        assert sorted(name for entry in entries for name in entry[f"{side}NodeIds"]) == sorted(ids)
        assert set(files["explorer-times.json"][graph["id"]]["results"]) == set(ids)
        sources = {edge["sourceNodeId"] for n in graph["nodes"] for edge in n["incomingEdges"]}
        assert sources and sources <= set(ids)
    assert sum((len(e["leftNodeIds"]), len(e["rightNodeIds"])) == (6, 1) for e in entries) == 3


def test_netron_targets_are_the_names_in_the_file(odd):
    attachment = exported(odd, "netron")["netron.json"]
    assert attachment["signature"] == "netron:attachment"
    fates = {
        (i["kind"], i["target"]): i["value"]
        for i in attachment["metadata"]
        if i["name"] == "becomes"
    }
    assert fates == {
        ("node", NAMES[0]): "Gemm",
        ("node", NAMES[1]): "Gemm",
        ("node", NAMES[2]): "unchanged",
        ("node", NAMES[3].partition("\n")[0]): "unchanged",
        ("value", "y"): "unchanged",
    }
