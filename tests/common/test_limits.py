"""Past a limit, input is refused before it can take memory. Just under one, it works."""

import re
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

import otxgraph
from otxgraph import OtxgraphError
from otxgraph.common import limits
from tests.support import ROOT, parse, save

PLAIN = "g (float[2] x, bool c) => (float[2] y) { y = Neg(x) }"
# Each model's refusal, in a process that may grow by 256 MiB once it has imported otxgraph.
CAPPED = """
import pathlib, resource, sys
import otxgraph, otxgraph.workflows.check.run
from otxgraph.model.prepare import prepare
from otxgraph.runtime.inputs.feed import InputOptions, make_feed
size = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**28, size + 2**28))
for model in sorted(pathlib.Path().glob("*.onnx")):
    given = model.with_suffix(".npz")
    try:
        options = InputOptions(given=given if given.exists() else None)
        make_feed(prepare(model, pathlib.Path("work")), options)
    except otxgraph.OtxgraphError as error:
        print(model.stem, error)
"""


def value(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2])


def nested_ifs(depth):
    model = parse(PLAIN)
    graph = model.graph
    for level in range(depth):
        node, out = graph.node[0], f"t{level}"
        node.op_type, node.input[:] = "If", ["c"]
        for branch in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=branch, type=onnx.AttributeProto.GRAPH).g
            graph.name = branch
            graph.node.append(helper.make_node("Neg", ["x"], [out]))
            graph.output.append(value(out))
    return model


def nested_calls(depth, width=1, last="Neg"):
    """The model calls f0. Each function calls the next ``width`` times, and the last an op."""
    model = parse(PLAIN)
    model.opset_import.add(domain="local", version=1)
    model.graph.node[0].op_type, model.graph.node[0].domain = "f0", "local"
    for level in range(depth):
        op = f"f{level + 1}" if level + 1 < depth else last
        domain = "local" if op.startswith("f") else ""
        body = [helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], domain=domain) for i in range(width)]
        ends = ["v0"], [f"v{width}"]
        model.functions.append(
            helper.make_function("local", f"f{level}", *ends, body, model.opset_import)
        )
    return model


def ifs_around_a_call(outer, inner):
    """Neither is too deep until the function is inlined."""
    model = nested_ifs(outer)
    graph = model.graph
    for _ in range(outer):
        graph = graph.node[0].attribute[1].g
    graph.node[0].op_type, graph.node[0].domain = "f", "local"
    graph.node[0].input.append("c")
    model.opset_import.add(domain="local", version=1)
    body = nested_ifs(inner).graph.node
    model.functions.append(
        helper.make_function("local", "f", ["x", "c"], ["y"], body, model.opset_import)
    )
    return model


def doubled_graph(depth):
    """Each function hands on a graph that holds the one it was handed twice."""
    model = nested_calls(depth)
    handed = onnx.AttributeProto(name="g", ref_attr_name="g", type=onnx.AttributeProto.GRAPH)
    model.graph.node[0].attribute.append(helper.make_attribute("g", parse(PLAIN).graph))
    for function in model.functions:
        twice = helper.make_graph(
            [onnx.NodeProto(op_type="If", attribute=[handed] * 2)], "", [], []
        )
        function.node[0].attribute.append(helper.make_attribute("g", twice))
    model.functions[-1].node[0].attribute.append(handed)
    return model


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's cap on memory")
def test_small_files_that_would_grow_past_a_limit(tmp_path):
    sparse, rank = parse(PLAIN), parse(PLAIN, w=(2,))
    sparse.graph.sparse_initializer.add(dims=[2**20, 2**20]).values.data_type = 1
    rank.graph.initializer[0].dims[:] = [2**62] * 100_000
    many = ", ".join(f"float[{2**28}] x{index}" for index in range(3))
    cases = {
        "calls": (nested_calls(60, width=2), "more nodes than the limit of 500,000"),
        "handed": (doubled_graph(22), "more nodes|subgraphs deeper"),
        "recursion": (nested_calls(3, last="f0"), "'f0' calls itself"),
        "functions": (nested_calls(limits.FUNCTION_DEPTH + 1), "functions deeper"),
        "functions2000": (nested_calls(2000), "functions deeper than the limit of 64"),
        "ifs": (nested_ifs(limits.SUBGRAPH_DEPTH + 1), "subgraphs deeper than the limit of 24"),
        "ifs40": (nested_ifs(40), "subgraphs deeper"),
        "inlined": (ifs_around_a_call(13, 12), "subgraphs deeper"),
        "sparse": (sparse, "sparse tensors past the limit"),
        "rank": (rank, "100,000 dimensions"),
        "generated": (parse(f"g ({many}) => (float[?] y) {{ y = Neg(x0) }}"), "2 GiB"),
        "given": (parse(PLAIN), "bytes of arrays, and the limit is"),
        "nodes": (parse(PLAIN), "more nodes than the limit"),
    }
    for name, (model, _) in cases.items():
        (tmp_path / f"{name}.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "nodes.onnx").open("ab") as file:  # A graph of 2^23 nodes without content.
        file.write(b"\x3a\x80\x80\x80\x08" + b"\x0a\x00" * 2**23)
    with zipfile.ZipFile(tmp_path / "given.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w") as member:
            np.save(member, np.zeros(2))
        archive.getinfo("x.npy").file_size = limits.GIVEN_INPUT_BYTES + 1
    (tmp_path / "work").mkdir()
    ran = subprocess.run(
        [sys.executable, "-c", CAPPED], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    said = dict(line.split(" ", 1) for line in ran.stdout.splitlines())
    assert said.keys() == cases.keys(), ran.stderr
    for name, (_, message) in cases.items():
        assert re.search(message, said[name]), said[name]


@pytest.mark.parametrize(
    ("model", "nodes"),
    [
        (nested_ifs(limits.SUBGRAPH_DEPTH), 2 * limits.SUBGRAPH_DEPTH + 1),
        (nested_calls(limits.FUNCTION_DEPTH), 1),
    ],
    ids=["subgraphs", "functions"],
)
def test_the_deepest_models_allowed_are_optimized(tmp_path, model, nodes):
    result = otxgraph.diff(save(tmp_path, model), provider="cpu").to_dict()
    assert (result["failure"], result["levels"][0]["nodes"]) == (None, nodes)


@pytest.mark.parametrize(
    ("model", "nodes"),
    [(nested_ifs(3), 7), (nested_calls(3, width=2), 15), (ifs_around_a_call(1, 2), 8)],
    ids=["subgraphs", "functions", "both"],
)
def test_how_nodes_are_counted(tmp_path, monkeypatch, model, nodes):
    path = save(tmp_path, model)
    monkeypatch.setattr(limits, "NODES", nodes)
    assert otxgraph.load(path)
    monkeypatch.setattr(limits, "NODES", nodes - 1)
    with pytest.raises(OtxgraphError, match="more nodes"):
        otxgraph.load(path)


def test_the_page_states_every_limit():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    stated = {name: text for text, name in re.findall(r"\| ([^|]+) \| `([A-Z_]+)` \|", page)}
    sizes = {"GiB": 2**30, "MiB": 2**20, "": 1}
    found = {}
    for name, text in stated.items():
        number, _, unit = text.replace(",", "").partition(" ")
        found[name] = int(number) * sizes[unit]
    assert found == {name: v for name, v in vars(limits).items() if name[0].isupper()}
