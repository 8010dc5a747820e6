"""Hot spots, modules and the verdicts on them, on made-up times."""

import pytest
from msgspec.structs import replace

from otxgraph import Explanation
from otxgraph.capture.misses import Blocker, Miss
from otxgraph.capture.records import (
    Capture,
    Ceilings,
    Environment,
    Execution,
    Level,
    Profile,
    Replicate,
)
from otxgraph.model.places import module_path, shared_name
from otxgraph.report.words import hot_spots as words
from tests.support import graph_of

SIDE = 100
TENSOR_US = 4  # To read or write one 100x100 tensor. A product's arithmetic takes 20 µs.
CEILINGS = Ceilings({"float32": 1e11}, [(1, 1e10)])


def chain(*steps, outside_us=0, on_cpu=(), missed=()):
    """The result for a chain of (name, op, time) on square tensors, which ORT leaves alone."""
    calls = (
        f"t{n + 1} = {op}(t{n}{', w' if op in ('MatMul', 'Add') else ''})"
        for n, (_, op, _) in enumerate(steps)
    )
    graph = graph_of(f"g (float t0) => (float t{len(steps)}) {{ {' '.join(calls)} }}", w=(1,))
    names, _, times_us = map(list, zip(*steps, strict=True))
    named = zip(graph.nodes, names, strict=True)
    nodes = [replace(node, name=name, scope=name.rpartition("/")[0]) for node, name in named]
    tensors = {k: replace(t, dtype="float32", shape=(SIDE, SIDE)) for k, t in graph.tensors.items()}
    latency = dict.fromkeys(("disable", "control"), [sum(times_us) + outside_us] * 4)
    profile = Profile(times_us, [1.0] * len(steps))
    capture = Capture(
        "m",
        len(steps),
        Environment("0", "1", "P", {}, 1, "cpu", 1, "os", "now"),
        [Level("disable", replace(graph, nodes=nodes, tensors=tensors))],
        replicates=[Replicate(latency, {"disable": profile}, dispatch_us=0.5)] * 4,
        executions={"disable": Execution(names, list(on_cpu))},
        ceilings=CEILINGS,
        missed=list(missed),
    )
    return Explanation.of(capture)._result


def test_repeated_layers_fold_and_everything_adds_up_to_the_latency():
    layers = [(f"layer.{n}/{fc}/MatMul", "MatMul", 24 + n) for n in (0, 1) for fc in ("fc1", "fc2")]
    result = chain(*layers, ("Relu", "Relu", 60), outside_us=7)
    rows = [(s.name, s.scope, s.time_us, s.wasted_us) for s in result.hot_spots]
    assert rows == [
        ("Relu", "", 60, pytest.approx(60 - 2 * TENSOR_US)),
        ("layer.1/fc1/MatMul", "layer.*/fc1", 49, pytest.approx(9)),
        ("layer.1/fc2/MatMul", "layer.*/fc2", 49, pytest.approx(9)),
    ]
    assert [(row.scope, row.after_us) for row in result.modules[:2]] == [
        ("", 60),
        ("layer.1/fc1", 25),
    ]
    assert result.outside_nodes.after_us == result.outside_nodes.before_us == 7
    assert sum(row.before_us for row in result.modules) + 7 == result.levels[0].latency_us
    assert words.slowest_module(result)[:2] == ("layer.*/fc1", "49.0 µs or 30% in its own nodes")


@pytest.mark.parametrize(
    ("op", "time_us", "cause"),
    [
        ("MatMul", 25, "compute"),
        ("MatMul", 100, "slow_kernel"),
        ("Add", 15, "memory"),
        ("Add", 45, "slow_kernel"),
        ("Transpose", 15, "layout_copy"),
        ("Cast", 15, "cast"),
        ("Concat", 15, "copy"),
        ("Reshape", 2, "dispatch"),
        ("MemcpyToHost", 15, "device_copy"),
        ("TopK", 15, None),
    ],
)
def test_the_cause_follows_the_op_and_the_roofline(op, time_us, cause):
    (spot,) = chain(("n", op, time_us)).hot_spots
    assert (spot.cause, spot.wasted_us is None) == (cause, cause is None)
    assert bool(words.reason(spot)) == bool(cause)


def test_a_node_on_the_cpu_is_not_held_against_the_devices_roofline():
    (spot,) = chain(("n", "MatMul", 100), on_cpu=["n"]).hot_spots
    assert (spot.cause, spot.wasted_us) == ("cpu_fallback", None)


def test_a_wasteful_spot_is_shown_beside_the_slowest():
    products = [(f"{name}/MatMul", "MatMul", 24) for name in "abcd"]
    spots = chain(*products, ("Relu", "Relu", 20)).hot_spots
    assert [spot.op for spot in words.leading(spots, 2, 1)] == ["MatMul", "MatMul", "Relu"]


def miss(node, code="not_constant"):
    return Miss("NchwcTransformer", [node], Blocker(code, node, ""))


@pytest.mark.parametrize(
    ("product_us", "missed", "at_most_us"),
    [
        (30, [], 10),
        (30, [miss("b")], 10),
        (30, [miss("a", "provider")], 10),
        (30, [miss("a")], 40),  # The fusion may swap the product's kernel.
        (300, [], 310),  # So may something that we have no rule for, where it is this slow.
    ],
)
def test_a_bound_on_fusion_is_claimed_only_where_it_is_one(product_us, missed, at_most_us):
    ceiling = chain(("a", "MatMul", product_us), ("b", "Relu", 10), missed=missed).ceiling
    assert ceiling.at_most_us == at_most_us
    assert ("at most 25%" if at_most_us == 10 else "kernels") in ceiling.sentence
    assert ("could save" in ceiling.sentence) == (at_most_us == 10)


@pytest.mark.parametrize(
    ("op", "time_us", "outside_us", "said"),
    [
        ("ZipMap", 150, 600, "ZipMap takes about 94% of the time"),
        ("Relu", 10, 140, "70% of the time (140 µs) is outside the nodes"),
        ("TopK", 150, 0, "TopK takes 75% of the time (150 µs)."),
        ("Transpose", 150, 0, "Transpose takes 75% of the time (150 µs): a layout copy."),
        ("Relu", 10, 10, None),
    ],
)
def test_what_dominates_is_named(op, time_us, outside_us, said):
    found = words.dominant(chain(("a", "MatMul", 50), ("b", op, time_us), outside_us=outside_us))
    assert found.startswith(said) if said else found is None


def test_nodes_that_outlast_the_run_are_not_taken_at_their_word():
    assert words.overshoot(chain(("m/a", "MatMul", 105), outside_us=-5)) is None
    result = chain(("m/a", "MatMul", 150), outside_us=-50)
    assert "50% more than the latency" in words.overshoot(result)
    assert words.slowest_module(result).time == "150 µs or 100% in its own nodes"


def test_paths_of_modules():
    assert module_path("model.layers.0.mlp") == ["model", "layers.0", "mlp"]
    assert module_path("encoder/layer.0/fc.weight") == ["encoder", "layer.0", "fc.weight"]
    assert shared_name(["stages.1.block_0.fc1", "stages.1.block_12.fc1"]) == "stages.1.block_*.fc1"
