"""Small models from ONNX's text syntax, and the places of test input."""

import os
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from otxgraph.cli.group import group
from otxgraph.model.convert import name_nodes, to_graph

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
COMMAND = [sys.executable, "-m", "otxgraph"]


def unavailable(reason):
    """Users may lack a driver or a network. CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        unavailable(f"the sample ../shared/{name} is not beside this checkout")
    return path


def parse(text, opset=17, **weights):
    """A model whose nodes are named after their first outputs. A tuple is a weight's shape."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "ai.onnx.ml" : 3]>\n'
    model = onnx.parser.parse_model(header + text)
    random = np.random.default_rng(0)
    for name, value in weights.items():
        array = random.uniform(0.5, 1.5, value).astype("f") if isinstance(value, tuple) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    return model


def save(folder, model, name="model.onnx", **options):
    model = parse(model) if isinstance(model, str) else model
    onnx.save(model, folder / name, **options)
    return folder / name


def graph_of(text, **weights):
    model = parse(text, **weights)
    return to_graph(model, name_nodes(model))


def cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        **options,
    )


def command(*arguments, **options):
    """As `cli`, but in this process, which saves the time of importing."""
    return CliRunner().invoke(group, [*map(str, arguments)], catch_exceptions=False, **options)


def sites(result, kind):
    return [rewrite for rewrite in result["rewrites"] if rewrite["kind"] == kind]


def ops(members):
    return sorted(member["op"] for member in members)


def assert_accounts_exactly(diff):
    """Rewrites are disjoint, and applying a level's to the graph before gives its graph."""
    result = diff.to_dict()
    levels = [row["level"] for row in result["levels"]]
    for previous, level in pairwise(levels):
        graphs = diff.graph(previous), diff.graph(level)
        rest = []
        for side, graph in zip(("before", "after"), graphs, strict=True):
            names = [m["name"] for r in result["rewrites"] if r["level"] == level for m in r[side]]
            assert len(names) == len(set(names))
            assert set(names) <= set(graph)
            rest.append(Counter(graph.nodes[name]["op"] for name in set(graph) - set(names)))
        assert rest[0] == rest[1]
