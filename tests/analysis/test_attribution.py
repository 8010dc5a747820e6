"""Attribution on made-up captures, whose true gains are known."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otxgraph import Explanation
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.costs import critical_path, node_times
from otxgraph.analysis.attribution.uncertainty import Source
from otxgraph.analysis.outputs import compare_outputs
from otxgraph.analysis.statistics import estimate, typical
from otxgraph.capture.records import (
    Capture,
    Environment,
    Execution,
    GpuSample,
    Level,
    Profile,
    Replicate,
    Rung,
)
from tests.support import graph_of

OVERHEAD = 4.0


def make(host, kernels=None, hidden=0.0, control=0.0):
    """A, a, b and y, of which a and b fuse into b. Times are given for A, a, b, y and the new b."""
    signature = "g (float x) => (float y)"
    before = graph_of(signature + "{ A = MatMul(x, x) a = Add(A, x) b = Relu(a) y = MatMul(b, x) }")
    after = graph_of(signature + "{ A = MatMul(x, x) b = Fused(A, x) y = MatMul(b, x) }")
    levels = [
        Level("disable", before),
        Level("all", after, {"a": ["Fusion"], "b": ["Fusion"]}, {}, [Rung(["Fusion"], [])]),
    ]
    picks = {"disable": [0, 1, 2, 3], "all": [0, 4, 3]}
    replicates = []
    for _ in range(8):
        replicate = Replicate({}, {}, OVERHEAD)
        for level, pick in picks.items():
            launch = [host[i] for i in pick]
            device = [kernels[i] for i in pick] if kernels else None
            clock = done = 0.0
            for index, cost in enumerate(launch):
                clock += cost
                done = max(done, clock) + (device[index] if device else 0)
            latency = done + (hidden if level == "disable" else 0)
            replicate.latency_us[level] = [latency, latency, latency, 50 * latency]
            ones = [1.0] * len(pick)
            seen = [time + OVERHEAD for time in launch]
            replicate.profiles[level] = Profile(seen, ones, 0, device, device and ones)
        replicate.latency_us["control"] = [replicate.latency_us["disable"][0] + control]
        replicates.append(replicate)
    return Capture(
        "m",
        4,
        Environment("0", "1", "P", {}, 1, "cpu", 1, "os", "now"),
        levels,
        replicates=replicates,
        executions={level.name: Execution([n.name for n in level.graph.nodes]) for level in levels},
        kernel_source="cupti" if kernels else None,
    )


def test_the_profilers_cost_is_no_gain():
    (row,) = Explanation.of(make([100, 10, 20, 100, 30])).to_dict()["gains"]
    assert (row["gain_us"], row["verdict"]) == (0, "within_noise")
    assert (row["before_us"], row["after_us"]) == (30, 30)
    assert OVERHEAD / 2 < -row["low_us"] == row["high_us"] < OVERHEAD


def test_the_remainder_is_shown_and_not_spread():
    result = Explanation.of(make([100, 30, 20, 100, 10], hidden=25))
    assert (result.total.gain_us, result.gains.gain_us[0], result.remainder.gain_us) == (65, 40, 25)
    assert "unexplained" in result.warnings[0]


def test_no_verdict_rests_on_less_than_the_remainder():
    (row,) = Explanation.of(make([100, 10, 20, 100, 43], hidden=17)).to_dict()["gains"]
    assert (row["gain_us"], row["verdict"]) == (-13, "within_noise")


def test_time_that_matched_no_node_is_not_called_a_gain():
    capture = make([100, 30, 20, 100, 50])
    for replicate in capture.replicates:
        profile = replicate.profiles["all"]
        profile.unmapped_us, profile.host_us[1], profile.calls[1] = profile.host_us[1], 0, 0
        replicate.latency_us["all"] = [250 + 90 * (-1) ** capture.replicates.index(replicate)]
    assert list(Explanation.of(capture).gains.verdict) == ["within_noise"]


def test_tiny_nodes_are_calibrated_on_their_unprofiled_time():
    """The probe overstates the profiler's cost on these nodes by more than they take."""
    capture = make([100, 0.4, 0.4, 100, 0.3])
    for replicate in capture.replicates:
        for profile in replicate.profiles.values():
            profile.host_us = [time - 1 for time in profile.host_us]
    capture.ablated = True
    result = Explanation.of(capture).to_dict()
    (row,), (site,), (check,) = result["gains"], result["rewrites"], result["ablation"]
    assert (row["gain_us"], row["verdict"]) == (pytest.approx(0.5), "faster")
    assert site["gain_us"] == row["before_us"] - row["after_us"] == row["gain_us"]
    assert check["profile"]["gain_us"] == 0  # The cross-check does not see its own answer.


def test_the_profilers_cost_follows_the_speed_of_its_session():
    capture = make([100, 10, 20, 100, 30])
    for replicate in capture.replicates:
        replicate.overhead_us, replicate.pause_us = OVERHEAD / 2, 3.0
        for profile in replicate.profiles.values():
            profile.pause_us = 6.0
    (row,) = Explanation.of(capture).to_dict()["gains"]
    assert (row["before_us"], row["after_us"]) == (30, 30)


def test_a_long_node_that_waited_for_a_core_is_not_called_slower():
    capture = make([100, 900, 900, 100, 1700])
    for index, replicate in enumerate(capture.replicates):
        profile = replicate.profiles["all"]
        profile.host_us[1], profile.waited = 3400, 0.5
        replicate.latency_us["all"] = [1900 + 1800 * (-1) ** index]
    assert list(Explanation.of(capture).gains.verdict) == ["within_noise"]


def test_every_breakdown_adds_up_to_the_total():
    result = Explanation.of(make([100, 30, 10, 200, 20], hidden=25)).to_dict()
    outside = [result["outside_clusters"]]
    for rows in (result["by_optimizer"], result["by_level"], result["clusters"] + outside):
        assert sum(row["gain_us"] for row in rows) + result["remainder_us"] == pytest.approx(45)
    assert [row["gain_us"] for row in result["clusters"]] == pytest.approx([15, 5])
    assert result["by_level"][0]["end_to_end"]["gain_us"] == 45


def test_the_ceiling_is_what_is_not_matmul():
    result = Explanation.of(make([40, 30, 10, 44, 16])).to_dict()
    assert (result["ceiling"]["share"], result["ceiling"]["at_most_us"]) == (0.84, 16)
    assert result["op_times"][0] == {
        "op": "MatMul",
        "before_us": 84,
        "after_us": 84,
        "count_before": 2,
        "count_after": 2,
    }


def test_a_harmful_fusion_is_slower_and_comes_with_its_switch():
    (row,) = Explanation.of(make([100, 10, 20, 100, 90])).to_dict()["gains"]
    assert (row["verdict"], row["switch"]) == ("slower", ["Fusion"])
    assert row["disable"].endswith('disable_specified_optimizers", "Fusion")')


def test_a_biased_control_widens_the_total():
    result = Explanation.of(make([100, 10, 20, 100, 25], control=8))
    assert (result.total.gain_us, result.total.verdict) == (5, "within_noise")
    assert "identical sessions differed" in result.warnings[0]


def test_a_fused_node_is_shared_among_the_clusters_it_came_from():
    clusters = Explanation.of(make([100, 30, 10, 200, 20])).clusters
    assert list(clusters.before_us) == [130, 210]
    assert list(clusters.after_us) == pytest.approx([115, 205])


@pytest.mark.parametrize(
    ("host", "kernels", "gain", "bound"),
    [
        ([10, 10, 10, 10, 12], [1, 1, 1, 1, 1], 8, "launches"),
        ([10, 10, 10, 10, 12], [500, 100, 100, 500, 120], 80, "kernels"),
    ],
)
def test_on_a_device_only_the_bottleneck_counts(host, kernels, gain, bound):
    result = Explanation.of(make(host, kernels))
    row = result.gains.iloc[0]
    assert (row.gain_us, result.total.gain_us, result.levels.bound.iloc[-1]) == (gain, gain, bound)
    assert (row.launches_before, row.launches_after) == (2, 1)
    assert (row.kernel_before_us, row.kernel_after_us) == (kernels[1] + kernels[2], kernels[4])


def test_launch_times_calibrate_what_the_probe_misses():
    capture = make([10, 10, 10, 10, 20], [1, 1, 1, 1, 1])
    for replicate in capture.replicates:
        replicate.overhead_us, replicate.launch_us = 1.0, {"disable": [40], "all": [40]}
    assert Explanation.of(capture).gains.gain_us[0] == 0


def test_without_node_times_gains_come_from_ablation():
    capture = make([100, 30, 20, 100, 10], hidden=25)
    capture.executions, capture.ablated = {}, True
    result = Explanation.of(capture)
    assert (result.to_dict()["method"], result.gains.gain_us[0]) == ("ablation", 65)
    assert result.gains.before_us.isna().all() and result.clusters.after_us.isna().all()


def test_gpu_readings_warn_and_missing_ones_stay_missing():
    capture = make([1] * 5)
    capture.gpu_samples = [
        GpuSample(utilization_percent=40, throttled=["power cap"], other_processes=2)
    ]
    result = Explanation.of(capture)
    assert (
        result.to_dict()["gpu"]["mean_utilization_percent"],
        result.to_dict()["gpu"]["mean_power_w"],
    ) == (40, None)
    assert [warning.split()[0] for warning in result.warnings] == ["Other", "The"]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50), st.booleans()), min_size=1))
def test_the_critical_path_is_as_long_as_a_simulated_queue(nodes):
    clock = done = 0
    for host, device, waits in nodes:
        clock += host
        done = max(done, clock) + device
        clock = done if waits else clock
    host, device, waits = (np.array(column) for column in zip(*nodes, strict=True))
    on_host, on_device = critical_path(host[None].astype(float), device[None].astype(float), waits)
    assert (on_host * host + on_device * device).sum() == done


def test_intervals_cover_the_truth_95_times_in_100():
    samples = np.random.default_rng(0).normal(size=(4000, 4))
    assert np.mean([estimate(row).verdict != "within_noise" for row in samples]) == pytest.approx(
        0.05, abs=0.01
    )


def test_typical_ignores_an_interruption():
    assert typical([10, 900, 12]) == 11
    assert typical([100, 101, 102, 103, 400, 410, 420, 430, 440]) == 101.5


@pytest.mark.parametrize(
    ("want", "got", "same"),
    [
        (np.float32([1, np.nan, np.inf]), np.float32([1.0005, np.nan, np.inf]), True),
        (np.float32([1]), np.float32([1.01]), False),
        (np.float16([1]), np.float16([1.01]), True),
        (np.float32([1]), np.float32([np.nan]), False),
        (np.float32([np.inf]), np.float32([-np.inf]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.float32([1, 1]), np.float32([[1, 1]]), False),
        (np.float32([]), np.float32([]), True),
        (np.array(["a"], object), np.array(["b"], object), False),
        ([{1: 0.5}], [{1: 0.50001}], True),
        ([{1: 0.5}], [{2: 0.5}], False),
        (None, None, True),
    ],
)
def test_output_comparison(want, got, same):
    assert compare_outputs("all", {"y": want}, {"y": got})[0].same is same


def with_consumer(gains_us, drift=1.0):
    """y reads the fused node, and takes that much less in each replicate. A reads nothing new."""
    capture = make([100, 30, 20, 100, 10])
    for replicate, gain_us in zip(capture.replicates, gains_us, strict=True):
        times = np.array([100, 10, 100 - gain_us]) * drift
        replicate.profiles["all"].host_us = (times + OVERHEAD).tolist()
        replicate.latency_us["all"] = [210 - gain_us]
    return Explanation.of(capture).to_dict()


@pytest.mark.parametrize(
    ("change", "verdict", "words"),
    [(30, "faster", "30.0 µs less"), (-90, "slower", "90.0 µs more")],
)
def test_what_a_rewrite_does_to_its_consumers_is_its_own(change, verdict, words):
    result = with_consumer([change - 1, change + 1] * 4)
    (row,), (site,) = result["gains"], result["rewrites"]
    assert (row["gain_us"], row["readers_us"], row["verdict"]) == (40 + change, change, verdict)
    assert (site["gain_us"], site["readers_us"], result["remainder_us"]) == (40 + change, change, 0)
    assert (row["before_us"], row["after_us"]) == (50, 10)
    assert words in row["why"] and (row["mechanism"]["cause"] == "readers") == (change < 0)


@pytest.mark.parametrize(
    ("gains_us", "drift"),
    [([10] * 8, 1.0), ([70, -10] * 4, 1.0), ([0] * 8, 0.7), ([30] * 8, 1 / 0.7)],
    ids=["small", "noisy", "every node is faster", "only against the drift"],
)
def test_an_uncertain_change_in_a_consumer_stays_in_the_remainder(gains_us, drift):
    assert with_consumer(gains_us, drift)["gains"][0]["readers_us"] == 0


def test_remainders_of_two_levels_do_not_cancel():
    """The second rewrite saves 10 in its own node, but the model is 30 slower for it."""
    capture = make([100, 30, 20, 100, 10], hidden=40)
    capture.levels[1].name = "basic"
    graph = graph_of("g (float x) => (float y) { A = MatMul(x, x) b = Fused(A, x) y = Gemm(b, x) }")
    capture.levels.append(Level("all", graph, {"y": ["Other"]}, {}, [Rung(["Other"], [])]))
    capture.executions["basic"] = capture.executions["all"]
    for replicate in capture.replicates:
        replicate.profiles["basic"] = replicate.profiles["all"]
        replicate.profiles["all"] = Profile([t + OVERHEAD for t in (100, 10, 90)], [1.0] * 3, 0)
        replicate.latency_us |= {"basic": [210], "all": [240]}
    result = Explanation.of(capture)
    assert result.remainder.gain_us == 0
    assert list(result.gains.gain_us) == [40, 10]
    assert list(result.gains.verdict) == ["faster", "within_noise"]


def test_writing_its_childrens_events_is_not_a_parents_time():
    graph = graph_of("""g (bool c, float x) => (float y) {
        y = If(c) <then_branch = t () => (float b) { a = Neg(x) b = Abs(a) },
                   else_branch = e () => (float d) { d = Relu(x) }> }""")
    true = {"y": 5.0, "a": 10.0, "b": 20.0, "d": 0.0}
    seen = {"y": 5 + OVERHEAD + 2 * 3, "a": 10 + OVERHEAD, "b": 20 + OVERHEAD, "d": 0}
    names = [node.outputs[0][0] for node in graph.nodes]
    capture = make([1] * 5)
    for replicate in capture.replicates:
        replicate.pause_us = 3.0
        calls = [float(name != "d") for name in names]
        replicate.profiles["all"] = Profile([seen[name] for name in names], calls, 0)
    capture.executions["all"] = Execution([])
    assert dict(zip(names, node_times(capture, "all", graph).host[0], strict=True)) == true


def with_profiles(factors):
    """A, which reads no rewrite, is large. The profiles before are slower by these factors."""
    capture = make([9000, 300, 200, 100, 100])
    for replicate, factor in zip(capture.replicates, factors, strict=True):
        profile = replicate.profiles["disable"]
        profile.host_us = [(time - OVERHEAD) * factor + OVERHEAD for time in profile.host_us]
    return capture


def test_a_profile_that_is_slow_throughout_is_no_gain():
    result = Explanation.of(with_profiles([1.2] * 8))
    assert result.gains.gain_us[0] == pytest.approx(400, abs=3)


def test_no_verdict_rests_on_the_drift_of_other_nodes():
    """Only A is slow in the profile, and the total is too noisy to show a remainder."""
    capture = make([9000, 300, 200, 100, 500])
    for index, replicate in enumerate(capture.replicates):
        replicate.profiles["disable"].host_us[0] += 1800
        replicate.latency_us["all"] = [9600 + 300 * (-1) ** index]
    row = Explanation.of(capture).gains.iloc[0]
    assert row.gain_us < -50 and row.verdict == "within_noise"


def test_drift_between_profiles_does_not_widen_a_row():
    row = Explanation.of(with_profiles([0.8, 1.2] * 4)).gains.iloc[0]
    assert 390 < row.low_us < 400 < row.high_us < 410


def test_a_distant_node_that_is_really_faster_takes_nothing_from_a_row():
    capture = make([9000, 300, 200, 100, 100], hidden=900)
    for replicate in capture.replicates:
        replicate.profiles["disable"].host_us[0] += 900
    result = Explanation.of(capture)
    assert (result.gains.gain_us[0], result.remainder.gain_us) == (400, 900)


def test_noisy_profiles_of_tiny_nodes_give_way_to_a_steady_ablation_step():
    capture = make([100, 1, 1, 100, 0.5])
    for replicate, error_us in zip(capture.replicates, [-0.9] * 7 + [20], strict=True):
        replicate.profiles["disable"].host_us[1] += error_us
    row = Explanation.of(capture).gains.iloc[0]
    assert (row.gain_us, row.verdict) == (pytest.approx(1.5, abs=0.05), "faster")


def test_an_interval_can_say_why_it_is_wide():
    capture = make([100, 30, 20, 100, 10], hidden=25)
    for replicate in capture.replicates:
        replicate.profiles["all"].unmapped_us = 7.0
    capture.replicates[0].profiles["all"].calls[1] = 0
    capture.replicates[0].profiles["all"].host_us[1] = 10
    (row,) = Analysis(capture).account.gains
    parts = {source: ends for source, ends in row.uncertainty.parts.items() if max(ends) > 0.5}
    assert parts.keys() == {Source.PROFILER_COST, Source.UNMAPPED_TIME, Source.REMAINDER}
    assert (parts[Source.UNMAPPED_TIME], parts[Source.REMAINDER]) == ((7, 0), (0, 25))
    below_us, above_us = np.sum(list(row.uncertainty.parts.values()), axis=0)
    assert (row.estimate.low_us, row.estimate.high_us) == (40 - below_us, 40 + above_us)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_result_in_use_gives_the_same_rows(duplicate):
    capture = make([100, 30, 10, 200, 20])
    result = Explanation.of(capture)
    assert list(result.gains.gain_us) == [20]
    other = duplicate(result)
    assert other == result and other.to_dict() == result.to_dict()
