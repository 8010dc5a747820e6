"""Every case of ONNX's test suite through `load`, `clusters` and `diff`."""

import json
from collections import Counter

import networkx as nx
import pytest

import otxgraph
from otxgraph.model.protos import all_graphs
from otxgraph.model.suite import list_cases, open_case
from otxgraph.runtime.refusals import refusal
from tests.support import assert_accounts_exactly
from tests.workflows.faults import share_one_worker

pytestmark = pytest.mark.slow


def assert_graph(model, graph):
    nodes = [node for body in all_graphs(model) for node in body.node]
    assert Counter(op for _, op in graph.nodes(data="op")) == Counter(n.op_type for n in nodes)
    assert nx.is_directed_acyclic_graph(graph)
    for source, target, edge in graph.edges(data=True):
        assert edge["tensor"] in graph.nodes[source]["outputs"]
        assert edge["slot"] is None or graph.nodes[target]["inputs"][edge["slot"]] == edge["tensor"]
    made = {name for node in model.graph.node for name in node.output if name}
    outer = {name for name, parent in graph.nodes(data="parent") if parent is None}
    uses = [
        e for _, target, e in graph.edges(data=True) if target in outer and e["slot"] is not None
    ]
    assert len(uses) == sum(name in made for node in model.graph.node for name in node.input)


def assert_clusters(graph, result):
    members = [name for cluster in result["clusters"] for name in cluster["nodes"]]
    assert len(members) == len(set(members)) and set(members) <= set(graph)
    assert all(cluster["anchor"] in cluster["nodes"] for cluster in result["clusters"])
    anchors = {cluster["anchor"] for cluster in result["clusters"]}
    assert {name for name, op in graph.nodes(data="op") if op in ("MatMul", "Gemm")} <= anchors
    assert sorted(name for group in result["groups"] for name in group) == sorted(graph)


def assert_diff(graph, diff):
    result = json.loads(json.dumps(diff.to_dict(), allow_nan=False))
    assert_accounts_exactly(diff)
    assert all(row["nodes"] == len(diff.graph(row["level"])) for row in result["levels"])
    assert [r["kind"] for r in result["rewrites"] if not r["optimizers"]] == [], "no optimizer"
    assert result["warnings"] == []
    last, lineage = diff.graph(result["levels"][-1]["level"]), result["lineage"]
    assert sorted(node["name"] for node in lineage["nodes"]) == sorted(graph)
    assert sorted(node["name"] for node in lineage["executed"]) == sorted(last)
    forward = {(node["name"], name) for node in lineage["nodes"] for name in node["into"]}
    assert forward == {(name, n["name"]) for n in lineage["executed"] for name in n["origins"]}
    assert lineage["unexplained"] == [], "unexplained"


def test_every_case_keeps_the_invariants(tmp_path, monkeypatch, request):
    share_one_worker(tmp_path, monkeypatch, request)
    path, faults, seen = tmp_path / "case.onnx", {}, Counter()
    for case in list_cases(["node", "simple"]):
        model = open_case(case).model
        path.write_bytes(model.SerializeToString())
        try:
            graph = otxgraph.load(path)
            assert_graph(model, graph)
            assert_clusters(graph, otxgraph.clusters(path).to_dict())
            diff = otxgraph.diff(path, provider="cpu")
            assert_diff(graph, diff)
            seen.update(loaded=1, rewritten=len(diff.to_dict()["rewrites"]) > 0)
        except otxgraph.OtxgraphError as error:
            cause = str(error.__cause__)
            if not refusal(cause):
                faults[case.name] = str(error)
        except Exception as error:
            faults[case.name] = f"{type(error).__name__}: {error}"[:300]
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())
    assert seen["loaded"] > 1000 and seen["rewritten"] > 100, seen
