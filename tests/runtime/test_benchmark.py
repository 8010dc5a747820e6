"""The benchmark's rules, on a host whose clock and latencies are made up."""

import math
from itertools import groupby

import numpy as np
import pytest

from otxgraph.common.errors import WorkerError
from otxgraph.runtime.benchmark import NOT_INTERLEAVED, Schedule, benchmark
from otxgraph.runtime.session import Runs, Session
from otxgraph.runtime.timers import Configuration, ConfigurationError, Counts, plan_turn
from otxgraph.workflows.timing.latencies import measure_latencies


class SteadySession(Session):
    def __init__(self, latency_us):
        self.latency_us = latency_us

    def time(self, runs):
        self.runs += runs
        return Runs([self.latency_us] * runs)

    run = end_profile = close = lambda self: None


class Machine:
    """Each replicate takes a second, and each session has its own bias."""

    def __init__(self, monkeypatch, spread=0.1, room=True):
        self.now, self.spread, self.room = 0, spread, room
        self.random = np.random.default_rng(0)
        monkeypatch.setattr("otxgraph.runtime.benchmark.time", self)
        monkeypatch.setattr("otxgraph.runtime.timers._MAX_ROUNDS", 15 if spread < 1 else 3)

    def monotonic(self):
        return self.now

    def restart(self):
        self.now += 1

    def wait_until_ready(self):
        pass

    def open(self, spec, feed):
        if spec == "broken":
            raise WorkerError("no kernel")
        return SteadySession(self.random.normal(1000, self.spread))

    def fits(self, weight_bytes):
        return self.room

    def measure(self, budget, specs=("sound", "sound"), **options):
        configurations = [Configuration(k, self, spec) for k, spec in zip("ab", specs, strict=True)]
        return measure_latencies(configurations, budget, **options)


@pytest.mark.parametrize(("spread", "budget", "count"), [(0.1, 30, 8), (99, 30, 29), (0.1, 0, 4)])
def test_it_ends_when_converged_or_out_of_budget(monkeypatch, spread, budget, count):
    assert len(Machine(monkeypatch, spread).measure(budget).replicates) == count


@pytest.mark.slow
def test_stopping_early_does_not_raise_false_alarms(monkeypatch):
    """At this spread the intervals are on the edge of converging, which is the worst case."""
    machine = Machine(monkeypatch, 5)
    alarms = [machine.measure(14).gain("a", "b").verdict != "within_noise" for _ in range(300)]
    assert 0 < np.mean(alarms) < 0.075


@pytest.mark.parametrize("room", [True, False])
def test_sessions_that_do_not_fit_together_have_no_rounds_and_a_warning(monkeypatch, room):
    latencies = Machine(monkeypatch, room=room).measure(0)
    assert {replicate.rounds for replicate in latencies.replicates} == {3 if room else 0}
    assert (NOT_INTERLEAVED in latencies.warnings("b")) != room


@pytest.mark.parametrize(("runs", "rounds"), [(1, 1), (7, 7), (12, 6), (100, 5), (17, 0)])
def test_counted_runs_are_exact_and_in_even_turns_if_they_can_be(monkeypatch, runs, rounds):
    replicates = Machine(monkeypatch).measure(30, counts=Counts(0, runs)).replicates
    assert [(len(each.latency_us["b"]), each.rounds) for each in replicates] == [(runs, rounds)] * 4


def test_counted_runs_go_on_until_they_have_taken_long_enough(monkeypatch):
    (first, *_) = Machine(monkeypatch).measure(0, counts=Counts(1, 5, 0.0195)).replicates
    assert len(first.latency_us["a"]) == 20


def test_a_failure_names_its_configuration(monkeypatch):
    with pytest.raises(ConfigurationError, match="no kernel") as caught:
        Machine(monkeypatch).measure(0, ("sound", "broken"))
    assert caught.value.key == "b"


@pytest.mark.parametrize(
    ("latency_us", "max_runs", "turn"),
    [
        (50, math.inf, (8, 20)),
        (1500, math.inf, (8, 4)),
        (8000, math.inf, (2, 1)),
        (50_000, math.inf, (0, 1)),
        (1500, 18, (4, 2)),
        (1500, 0.3, (1, 1)),
    ],
)
def test_a_turn_first_wins_the_caches_back(latency_us, max_runs, turn):
    assert plan_turn(latency_us, [], max_runs) == turn


def test_sessions_of_like_speed_are_warmed_alike():
    latencies = [21_000, 19_000, 1000]
    assert [plan_turn(us, latencies, math.inf) for us in latencies] == [(1, 1), (1, 1), (8, 6)]


class CountingMachine(Machine):
    """Says when it starts and when its sessions run."""

    def __init__(self, name, events):
        self.name, self.events = name, events

    def restart(self):
        self.events.append(f"start {self.name}")

    def open(self, spec, feed):
        if spec == "broken":
            raise WorkerError("no kernel")
        session = SteadySession(1000)
        session.time = lambda runs: self.events.append(self.name) or Runs([1000] * runs)
        return session

    def fits(self, weight_bytes):
        return weight_bytes <= 100


@pytest.mark.parametrize(
    ("weight_bytes", "expected"),
    [
        (50, ["start a", "start b", "b", "a", "start a", "a"]),
        (51, ["start a", "a"] * 3),
    ],
)
def test_two_replicates_load_side_by_side_if_they_fit_and_never_run_so(weight_bytes, expected):
    events = []
    first, second = (
        [Configuration("model", CountingMachine(name, events), "sound", {}, weight_bytes)]
        for name in "ab"
    )
    timings = benchmark(first, 0, lambda _: False, schedule=Schedule(fewest=3), copies=second)
    assert [event for event, _ in groupby(events)] == expected and len(timings.replicates) == 3


def test_where_two_do_not_load_side_by_side_one_at_a_time_is_tried_first():
    first, second = (
        [Configuration("model", CountingMachine(spec, []), spec)] for spec in ("sound", "broken")
    )
    timings = benchmark(first, 0, lambda _: False, copies=second)
    assert timings.interleaved and len(timings.replicates) == 4
