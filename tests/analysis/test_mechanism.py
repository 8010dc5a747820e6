"""The cause of a gain, on made-up times."""

import msgspec
import pytest

from otxgraph import Explanation
from otxgraph.capture.records import Ceilings
from tests.analysis.test_attribution import make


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
