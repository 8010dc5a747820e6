"""Latencies of made-up runs, whose true values are known."""

import numpy as np
import pytest

from otxgraph.analysis.latencies import Latencies, drift_factors
from otxgraph.capture.records import Replicate


def crowded(serial):
    """`a` just overruns a time slice in every run, and `b`, which is slower, never does."""
    runs = {"a": [7000.0] * 5, "b": [3100.0] * 5, "control": [7000.0] * 5}
    waits = {"a": [4000.0] * 5, "control": [4000.0] * 5}
    return Latencies(
        [Replicate(runs, waited_us=waits, serial=list(runs) if serial else [])] * 6, "a"
    )


def test_one_threads_waits_are_taken_off():
    timed = crowded(serial=True)
    assert (timed.latency_us("a"), timed.gain("a", "b").gain_us) == (3000, -100)
    assert "waited for a core" in timed.warnings("b")[-1]


def test_a_pools_waits_widen_the_interval():
    gain = crowded(serial=False).gain("a", "b")
    assert (gain.low_us, gain.verdict) == (-100, "within_noise")


def test_runs_that_did_not_wait_are_preferred():
    runs, waits = [1300.0] * 9 + [1000.0] * 3, [300.0] * 9 + [0.0] * 3
    timed = Latencies([Replicate({"a": runs}, waited_us={"a": waits})] * 2, "a")
    assert (timed.latency_us("a"), timed.inflation_us("a")) == (1000, 0)
    assert timed.percentiles_us("a")["50"] == 1300


@pytest.mark.parametrize("serial", [[], ["a"]])
def test_one_thread_is_advised_only_to_those_with_more(serial):
    runs = [{"a": [1000.0], "b": [time], "control": [1000.0]} for time in (500.0, 1500.0) * 2]
    (warning,) = Latencies([Replicate(each, serial=serial) for each in runs], "a").warnings("b")
    assert "noisy" in warning and ("--threads 1" in warning) == (not serial)


def in_rounds(paces, true_us, seed=0, noise=0.0, runs=2):
    """A replicate on a machine whose speed changes from round to round."""
    random = np.random.default_rng(seed)
    pace = np.repeat(paces, runs)
    times = {k: us * pace * random.lognormal(0, noise, len(pace)) for k, us in true_us.items()}
    return Replicate({key: each.tolist() for key, each in times.items()}, rounds=len(paces))


def test_a_rounds_pace_is_found_whatever_one_session_does():
    paces = [1.0, 1.3, 0.9, 1.0, 1.0]
    replicate = in_rounds(paces, {"a": 1000, "b": 50, "control": 1000})
    replicate.latency_us["a"][0:2] = [1200, 1200]
    assert drift_factors(replicate) == pytest.approx(paces, rel=0.01)


@pytest.mark.parametrize("cause", ["interrupted", "waited"])
def test_a_round_in_which_most_sessions_lost_their_core_has_no_pace(cause):
    replicate = in_rounds([1.0] * 5, {"a": 1000, "b": 900, "control": 1000}, runs=1)
    for key in ("a", "control"):
        replicate.latency_us[key][2] = 2000 if cause == "interrupted" else 1300
        replicate.waited_us[key] = [0, 0, 300 * (cause == "waited"), 0, 0]
    assert list(drift_factors(replicate)) == [1] * 5
    assert Latencies([replicate] * 2, "a").gain("a", "b").gain_us == 100


def test_a_session_that_is_always_waiting_does_not_set_the_pace():
    replicate = in_rounds([1.0, 1.2, 1.0], {"a": 1000, "b": 900}, runs=1)
    replicate.waited_us["a"] = [500] * 3
    assert list(drift_factors(replicate)) == [1] * 3


@pytest.mark.slow
def test_comparing_within_rounds_narrows_intervals_and_keeps_their_cover():
    random, true_us = np.random.default_rng(0), {"a": 1000, "b": 950, "control": 1000, "c": 1000}
    paired, pooled, alarms = [], [], []
    for _ in range(100):
        replicates = [
            in_rounds(random.uniform(0.8, 1.3, 7), true_us, random.integers(2**32), 0.02, runs=1)
            for _ in range(5)
        ]
        for replicate in replicates:  # One turn of each session meets a burst of other work.
            for runs in replicate.latency_us.values():
                runs[random.integers(7)] *= 2
        apart = [Replicate(replicate.latency_us) for replicate in replicates]
        paired.append(Latencies(replicates, "a").gain("a", "b").gain_us)
        pooled.append(Latencies(apart, "a").gain("a", "b").gain_us)
        alarms.append(Latencies(replicates, "a").gain("a", "c").verdict != "within_noise")
    assert np.mean(paired) == pytest.approx(50 * 1.05, rel=0.05)
    assert np.std(paired) < np.std(pooled) / 2
    assert np.mean(alarms) < 0.1


def test_a_gain_is_no_surer_than_identical_sessions_agree():
    controls = 4000, 6000, 4200, 5800
    replicates = [Replicate({"a": [5000.0], "b": [4550.0], "control": [us]}) for us in controls]
    gain = Latencies(replicates, "a").gain("a", "b")
    assert (gain.gain_us, gain.verdict) == (450, "within_noise")
