"""What must hold of every diff, tried on generated models with the real ORT."""

import random
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import otxgraph
from otxgraph.analysis.diff.history import History
from otxgraph.common.progress import silent
from otxgraph.model.convert import name_nodes
from otxgraph.model.prepare import prepare
from otxgraph.runtime.client import Worker
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.diff.run import record_levels
from tests.generated import BLOCKS, STEPS, build, renamed, reordered
from tests.support import save

pytestmark = pytest.mark.slow

QUANTIZED = next(i for i, block in enumerate(BLOCKS) if "Quantize" in block)  # It amplifies noise.
FATES = set("kept fused folded merged removed moved converted changed inlined".split())


class Differ:
    """``diff`` with one worker for all examples."""

    def __init__(self, folder, worker):
        self.folder, self.worker = folder, worker

    def __call__(self, model):
        prepared = prepare(save(self.folder, model, "source.onnx"), self.folder)
        self.runner = runner = ModelRunner(prepared, RunOptions("cpu"), self.folder, self.worker)
        levels, failure = record_levels(runner, silent)
        graph, environment = prepared.graph, runner.environment()
        return otxgraph.Diff("", 0, environment, failure, runner.warnings, History(levels, graph))

    def values(self, level):
        """Every value of the main graph at a level, by running what ORT saved."""
        model = onnx.load(self.runner.save(self.runner.spec(level)).path)
        name_nodes(model)
        names = [name for node in model.graph.node for name in node.output]
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        x = np.random.default_rng(0).uniform(-0.3, 0.3, (1, 8, 8, 8)).astype("f")
        return dict(zip(names, session.run(names, {"x": x, "flag": np.array(True)}), strict=True))


@pytest.fixture(scope="module")
def differ(tmp_path_factory):
    folder = tmp_path_factory.mktemp("invariants")
    with Worker(RunOptions("cpu"), folder) as worker:
        yield Differ(folder, worker)


def assert_replays(step):
    """Taking out each rewrite's old nodes and putting in its new ones gives the next graph."""
    before, after, kept = step.matching.before, step.matching.after, step.matching.kept
    gone = [node.name for rewrite in step.rewrites for node in rewrite.before]
    made = [node.name for rewrite in step.rewrites for node in rewrite.after]
    assert sorted([*gone, *kept.values()]) == sorted(before.by_name)
    assert sorted([*made, *kept]) == sorted(after.by_name)
    for name, old_name in kept.items():
        new, old = after.by_name[name], before.by_name[old_name]
        assert (old.op, old.domain) == (new.op, new.domain)
        assert old.attributes.items() <= new.attributes.items()
        for was, now in zip(old.inputs, new.inputs, strict=True):
            source, maker = before.producer.get(was), after.producer.get(now)
            if (source and source.name in gone) or (maker and maker.name in made):
                continue
            if source:
                assert kept[maker.name] == source.name
            else:
                assert was == now or before.tensors[was].digest == after.tensors[now].digest


def assert_no_node_is_lost(found):
    lineage = found.to_dict()["lineage"]
    assert [node["name"] for node in lineage["nodes"]] == list(found._history.file_graph.by_name)
    assert [node["name"] for node in lineage["executed"]] == list(found.graph(lineage["level"]))
    forward = {(node["name"], name) for node in lineage["nodes"] for name in node["into"]}
    assert forward == {(name, e["name"]) for e in lineage["executed"] for name in e["origins"]}
    for node in lineage["executed"]:
        assert bool(node["origins"]) != bool(node["inserted"])
        assert node["origins"] or "no earlier node" not in node["inserted"]["reason"]
    for node in lineage["nodes"]:
        fates = {step["fate"] for step in node["steps"]}
        assert node["fate"] in FATES
        assert node["into"] or fates & {"folded", "removed", "merged"}
        assert all(step["optimizers"] or step["level"] == "disable" for step in node["steps"])


def outline(found, member=lambda node: node.op):
    steps = [found._history.loading, *found._history.steps]
    return Counter(
        (
            r.level,
            r.kind,
            r.optimizers,
            *(tuple(sorted(map(member, s))) for s in (r.before, r.after)),
        )
        for step in steps
        for r in step.rewrites
    )


@given(STEPS)
@example([(29, 0, 0), (10, 0, 0), (26, 0, 0)])  # Quantization reaches into a constant If.
@example([(16, 0, 0), (11, 0, 0)])  # A Reorder does a Transpose's work too.
def test_rewrites_account_for_every_node(differ, steps):
    found = differ(build(steps))
    assert not found.warnings
    for step in (found._history.loading, *found._history.steps):
        assert_replays(step)
    assert_no_node_is_lost(found)
    assert all(rewrite.certain for step in found._history.steps for rewrite in step.rewrites)


@settings(max_examples=20)
@given(STEPS)
def test_kept_and_merged_nodes_give_the_values_that_they_gave(differ, steps):
    found = differ(build([step for step in steps if step[0] != QUANTIZED] or [(0, 0, 0)]))
    values = {
        level.name: differ.values(level.name) for level in found._history.levels if level.graph
    }
    for step in found._history.steps:
        pairs = [(old, new) for new, old in step.matching.kept.items()]
        old_values, new_values = values[step.source], values[step.target]
        for old, new in pairs:
            old, new = step.matching.before.by_name[old], step.matching.after.by_name[new]
            if old.parent is None:
                was, now = old_values[old.outputs[0]], new_values[new.outputs[0]]
                np.testing.assert_allclose(now, was, 1e-2, 1e-3 * (1 + np.abs(was).max()))
        for name, fate in (pair for r in step.rewrites for pair in r.links.fates.items()):
            nodes = [step.matching.before.by_name.get(n) for n in (name, fate.duplicate)]
            if fate.duplicate and nodes[0].parent is None:
                assert np.array_equal(*(old_values[node.outputs[0]] for node in nodes), True)


@settings(max_examples=20)
@given(STEPS, st.integers(0, 9))
@example([(13, 0, 0), (13, 1, 0), (8, 0, 0)], 1)  # Two convolutions need one Reorder.
def test_renaming_changes_nothing(differ, steps, seed):
    model = build(steps)
    assert outline(differ(renamed(model, seed))) == outline(differ(model))


@settings(max_examples=20)
@given(STEPS, st.integers(0, 9))
def test_reordering_changes_nothing(differ, steps, seed):
    """ORT's own choices depend on the order, so its graphs are shuffled after it made them."""
    found, chance = differ(build(steps)), random.Random(seed)

    def shuffled(graph):
        nodes = graph and chance.sample(graph.nodes, len(graph.nodes))
        return graph and msgspec.structs.replace(graph, nodes=nodes)

    levels = [
        msgspec.structs.replace(each, graph=shuffled(each.graph)) for each in found._history.levels
    ]
    other = replace(found, _history=History(levels, shuffled(found._history.file_graph)))
    assert outline(other, lambda node: node.name) == outline(found, lambda node: node.name)
    fates = [
        {name: (r.fate, sorted(r.into)) for name, r in each._history.lineage.nodes.items()}
        for each in (found, other)
    ]
    assert fates[0] == fates[1]


@given(STEPS, st.integers(0, 9))
def test_a_disguised_file_is_the_same_file(differ, steps, seed):
    model = build(steps)
    disguised = save(differ.folder, reordered(renamed(model, seed), seed), "other.onnx")
    assert otxgraph.diff(save(differ.folder, model, "one.onnx"), disguised).rewrites.empty
