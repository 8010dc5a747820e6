"""Results as NetworkX graphs, which go back into `clusters`, `diff` and `draw`."""

import json
from xml.etree import ElementTree

import networkx as nx
import pytest

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.model.networks import from_networkx
from otxgraph.report.text import printable
from tests.model.test_graph import BRANCHES
from tests.report.support import CUDA, EXPORTED, NAMES
from tests.support import save


@pytest.fixture(scope="module")
def measured():
    return otxgraph.open_capture(CUDA)


def module(graph, scope):
    return graph.subgraph(n for n, own in graph.nodes(data="scope") if own.startswith(scope))


def test_nodes_carry_what_was_measured(measured):
    graph, result = measured.graph("all"), measured.to_dict()
    times = dict(graph.nodes(data="time_us"))
    assert times == pytest.approx(result["node_times"]["extended"], abs=1e-3)
    up = graph.nodes["/layer.0/mlp/up/MatMul"]
    assert (up["flops"], up["bytes"]) == (2 * 128 * 128 * 512, 4 * (128 * 128 + 2 * 128 * 512))
    (gelu,) = (graph.nodes[name] for name in graph["/layer.0/mlp/up/MatMul"])
    assert (gelu["scope"], gelu["cluster"]) == ("layer.0/mlp/act", "/layer.0/mlp/up/MatMul")
    assert "/layer.0/mlp/act/Erf" in gelu["origins"] and gelu["source"] is None
    path = nx.dag_longest_path(graph, weight="time_us")
    longest = nx.dag_longest_path_length(graph, weight="time_us")
    assert longest == pytest.approx(sum(times[name] for name in path[:-1]))


def test_the_lineage_leads_from_level_to_level(measured):
    lineage = measured.lineage_graph()
    (fused,) = lineage["disable", "/layer.0/mlp/act/Erf"]
    assert (fused[0], lineage.nodes[fused]["op"]) == ("extended", "BiasGelu")
    assert lineage.in_degree(fused) == 6 and lineage.nodes[fused]["time_us"] > 0
    drawn = otxgraph.draw(lineage.subgraph([fused, *lineage.pred[fused]])).svg
    assert drawn.count(">rewritten<") == 6
    lineage.clear()
    assert measured.lineage_graph()


def test_a_graph_gives_the_clusters_of_its_model(measured):
    graph = otxgraph.load("example:encoder")
    found = otxgraph.clusters(graph).to_dict()
    assert found | {"model": "example:encoder"} == otxgraph.clusters("example:encoder").to_dict()
    anchors = list(otxgraph.clusters(module(graph, "layer.1/mlp")).clusters["anchor"])
    assert anchors == ["/layer.1/mlp/up/MatMul", "/layer.1/mlp/down/MatMul"]


def test_subgraphs_of_two_levels_differ_by_their_rewrites(measured):
    before, after = (module(measured.graph(level), "layer.1/mlp/") for level in ("disable", "all"))
    assert "BiasGelu" in list(otxgraph.diff(before, after).rewrites["kind"])
    assert otxgraph.diff(after, after.copy()).rewrites.empty


def test_defaults_that_only_ort_spells_out_are_no_change(tmp_path):
    model = save(tmp_path, "g (float[2] x) => (float[2] y) { a = Softmax(x) y = LeakyRelu(a) }")
    as_run = otxgraph.diff(model, provider="cpu").graph("disable")
    assert otxgraph.diff(model, as_run).rewrites.empty
    as_run.nodes["y"]["attributes"]["alpha"] = 0.5
    assert list(otxgraph.diff(model, as_run).rewrites["kind"]) == ["changed LeakyRelu"]


def test_control_flow_survives_the_way_back(tmp_path):
    graph = otxgraph.load(save(tmp_path, BRANCHES))
    again = from_networkx(graph).to_networkx()
    assert dict(again.nodes) == dict(graph.nodes) and set(again.edges) == set(graph.edges)
    assert "Abs" in otxgraph.draw(graph.subgraph(["outer", "Abs:q"])).svg


def test_a_picture_is_coloured_by_time_and_saved(measured, tmp_path):
    part = module(measured.graph(), "layer.0/mlp/")
    picture = otxgraph.draw(part)
    boxes = {
        g[0].text: g.get("class")
        for g in ElementTree.fromstring(picture.svg).iterfind(".//*/*[@class]")
        if len(g)
    }
    assert boxes[max(part, key=lambda name: part.nodes[name]["time_us"])] == "op h5"
    assert picture.save(tmp_path / "a.SVG").read_text("utf-8") == picture._repr_svg_()
    assert picture.save(tmp_path / "a.dot").read_text("utf-8").startswith("digraph")
    with pytest.raises(OtxgraphError, match=r"End the name in \.svg"):
        picture.save(tmp_path / "a.png")


@pytest.mark.slow
def test_names_stay_text(odd_run):
    drawing = ElementTree.fromstring(otxgraph.draw(odd_run[0].graph("disable")).svg)
    assert {*map(printable, NAMES)} <= {element.text for element in drawing.iter()}


def test_what_is_no_models_graph_is_refused(measured):
    graph = measured.graph()
    looped, added = graph.copy(), graph.copy()
    looped.add_edge(*[next(iter(graph))] * 2)
    added.add_node("mine")
    for call, message in (
        (lambda: otxgraph.clusters(nx.path_graph(3)), "is not a model's graph"),
        (lambda: otxgraph.clusters(measured.lineage_graph()), "is not a model's graph"),
        (lambda: otxgraph.clusters(graph, level="all"), "Leave out `level`"),
        (lambda: otxgraph.diff(graph), "Give two graphs"),
        (lambda: otxgraph.draw(looped), "has a cycle"),
        (lambda: otxgraph.draw(added), "mine has no `inputs`"),
        (lambda: otxgraph.draw(graph.subgraph([])), "has 0 nodes"),
        (lambda: otxgraph.draw("model.onnx"), "not a str"),
    ):
        with pytest.raises(OtxgraphError, match=message):
            call()


@pytest.mark.slow
def test_the_example_notebook_runs(monkeypatch, capsys):
    monkeypatch.chdir(EXPORTED.parent)
    notebook = json.loads(EXPORTED.with_name("slowest_cluster.ipynb").read_text("utf-8"))
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    source = names["source"]
    script = EXPORTED.with_name(source["file"]).read_text("utf-8").splitlines()
    assert script[source["line"] - 1].strip() in capsys.readouterr().out
