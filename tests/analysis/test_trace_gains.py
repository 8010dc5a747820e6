import numpy as np
import pytest

from otxgraph.analysis.diff.spans import find_span
from otxgraph.analysis.trace.gains import Side, attribute_profiles
from otxgraph.capture.records import Level
from otxgraph.profiles.node_table import NodeTable
from tests.support import graph_of

HEAD = "g (float[2] x) => (float[2] y) { k = Abs(x) "
BEFORE = graph_of(HEAD + "a = Neg(k) b = Exp(a) y = Relu(b) }")
MIDDLE = graph_of(HEAD + "b = Cos(k) y = Relu(b) }")
AFTER = graph_of(HEAD + "y = Sin(k) }")
SPAN = find_span(
    [
        Level("disable", BEFORE),
        Level("basic", MIDDLE, {"a": ["First"], "b": ["First"]}),
        Level("extended"),
        Level("all", AFTER, {"b": ["Second"], "y": ["Second"]}),
    ]
)


def side(graph, host, device=None, seed=0, noise=0.01):
    dice = np.random.default_rng(seed)

    def table(values):
        return np.array([*values, 0.0]) * dice.normal(1, noise, (20, len(values) + 1))

    times, ones = table(host), np.tile([1.0] * len(host) + [0.0], (20, 1))
    kernels = (table(device), ones) if device else (0 * ones, 0 * ones)
    nodes = NodeTable(list(graph.by_name), times, ones, *kernels)
    latency_us = times.sum(axis=1) + 4 * len(host)
    return Side("p", "m", None, graph, "device" if device else "host", latency_us, nodes)


def test_rewrites_that_feed_each_other_are_one():
    (rewrite,) = SPAN.rewrites
    assert (rewrite.kind, rewrite.optimizers) == ("Sin", ("First", "Second"))
    assert ([node.name for node in rewrite.before], SPAN.kept) == (["a", "b", "y"], {"k": "k"})


@pytest.mark.parametrize(
    ("before", "after", "gain_us", "verdict"),
    [
        ([500, 100, 100, 100], [500, 120], 180, "faster"),
        ([500, 100, 100, 100], [500, 450], -150, "slower"),
        ([500, 6, 6, 6], [500, 8], 10, "within_noise"),
        ([500, 400, 400, 400], [250, 600], 600, "within_noise"),
    ],
    ids=["gain", "loss", "only the profiler's cost", "a machine twice as fast"],
)
def test_a_verdict_needs_more_than_the_profiler_or_drift_can_explain(
    before, after, gain_us, verdict
):
    found = attribute_profiles(side(BEFORE, before), side(AFTER, after, seed=1), SPAN)
    (row,) = found.gains
    assert (row.gain_us, row.verdict) == (pytest.approx(gain_us, rel=0.03), verdict)
    assert found.total.verdict == verdict


def test_on_a_device_gains_are_in_kernel_time():
    before = side(BEFORE, [9, 9, 9, 9], [50, 2, 2, 2], noise=0)
    found = attribute_profiles(before, side(AFTER, [9, 9], [50, 10], noise=0), SPAN)
    (row,) = found.gains
    assert (found.basis, found.total.gain_us, found.remainder_us) == ("device", -4, 0)
    assert (row.verdict, row.launches_before, row.launches_after) == ("slower", 3, 1)
    assert (row.host_before_us, row.host_after_us) == (27, 9)


def test_ranges_cover_the_noise_between_runs():
    missed = 0
    for seed in range(100):
        before = side(BEFORE, [1] * 4, [0, 100, 100, 100], seed, 0.1)
        after = side(AFTER, [1] * 2, [0, 250], seed + 100, 0.1)
        (row,) = attribute_profiles(before, after, SPAN).gains
        missed += not row.low_us <= 50 <= row.high_us
        assert row.high_us - row.low_us < 60
    assert missed <= 10
