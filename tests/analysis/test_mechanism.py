"""The cause of a gain, on made-up times."""

import msgspec
import pytest

from otxgraph import Explanation
from otxgraph.capture.records import Ceilings, Execution, Profile
from tests.analysis.test_attribution import make
from tests.support import graph_of


def row_of(host, elements, kernels=None):
    """An Add and a Relu become one node, on a machine that moves 4,000 bytes in a microsecond."""
    capture = make(host, kernels)
    capture.ceilings = Ceilings({"float32": 1e11}, [(1, 4e9)])
    for replicate in capture.replicates:
        replicate.dispatch_us = 10.0
    for level in capture.levels:
        for key, tensor in level.graph.tensors.items():
            level.graph.tensors[key] = msgspec.structs.replace(
                tensor, dtype="float32", shape=(elements,)
            )
    return Explanation.of(capture).to_dict()["gains"][0]


@pytest.mark.parametrize(
    ("host", "elements", "kernels", "cause", "words"),
    [
        ([50, 11, 11, 50, 11], 1, None, "dispatch", "calling a node accounts for about 10.0 µs"),
        ([50, 11, 11, 50, 14], 1, None, "dispatch", "calling a node is enough to explain it"),
        ([50, 310, 230, 50, 310], 100_000, None, "memory", "1.20 MB instead of 2.00 MB"),
        (
            [50, 20, 900, 50, 100],
            1,
            None,
            "kernel",
            "it replaces: 100 µs against 920 µs",
        ),
        ([50, 500, 200, 50, 510], 1, None, "absorbed", "in one pass"),
        ([50, 20, 20, 50, 300], 1, None, "kernel", "Fused kernel is slower than the Add"),
        ([50, 20, 20, 50, 40], 1, None, None, "within noise"),
        ([20, 20, 20, 20, 20], 1, [1] * 5, "launches", "runs 1 kernel instead of 2"),
    ],
)
def test_the_cause_follows_the_figures(host, elements, kernels, cause, words):
    row = row_of(host, elements, kernels)
    assert (row["mechanism"]["cause"], words in row["why"]) == (cause, True), row["why"]


def test_what_is_not_known_is_not_zero():
    mechanism = row_of([50, 20, 20, 50, 10], 10)["mechanism"]
    assert (mechanism["flops_before"], mechanism["intensity_before"]) == (20, 0.1)
    assert (mechanism["flops_after"], mechanism["intensity_after"]) == (None, None)


def worded(before, after, host_us, **weights):
    """The reason for a rewrite of a whole small graph, whose nodes take these times."""
    signature = "g (float[1,16,8,8] x) => (float[1,16,8,8] y)"
    graphs = [graph_of(f"{signature} {{ {body} }}", **weights) for body in (before, after)]
    capture = make([1] * 5)
    capture.ceilings = Ceilings({"float32": 1e15}, [(1, 1e15)])
    for level, graph, times_us in zip(capture.levels, graphs, host_us, strict=True):
        for key, tensor in graph.tensors.items():
            shape = tensor.shape or (1, 16, 8, 8)
            graph.tensors[key] = msgspec.structs.replace(tensor, dtype="float32", shape=shape)
        level.graph, level.changed_by = graph, {}
        capture.executions[level.name] = Execution(list(graph.by_name))
        for replicate in capture.replicates:
            replicate.overhead_us = 0.0
            replicate.profiles[level.name] = Profile(times_us, [1.0] * len(times_us))
            replicate.latency_us[level.name] = [sum(times_us)] * 4
            replicate.latency_us["control"] = replicate.latency_us["disable"]
    (row,) = Explanation.of(capture).to_dict()["gains"]
    return row["why"]


def test_one_pass_is_not_claimed_for_several_nodes():
    before = "a = Neg(x) b = Abs(a) c = Exp(b) y = Sin(c)"
    why = worded(before, "d = Add(x, x) e = Transpose(d) y = Add(e, x)", ([300] * 4, [200] * 3))
    assert why.startswith("The new nodes (2 Add and 1 Transpose) are faster than the old (1 Neg, ")


def test_a_convolution_in_the_blocked_layout_is_described():
    after = "y = com.microsoft.nchwc.Conv<group=16>(x, w)"
    why = worded("y = Conv<group=16>(x, w)", after, ([700], [100]), w=(16, 1, 7, 7))
    assert why.startswith(
        "1 depthwise 7x7 convolution moves to NCHWc, ORT's blocked channel layout, whose kernel "
        "runs it 7 times as fast."
    )
