"""What optimizers gain inside a whole model, timed with plain ORT and no profiler."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnxruntime as ort
from scipy import stats

SETS, SET_S = 4, 0.25  # Each process times this many fresh sets of sessions, for this long each.
LEAD_IN, LEAD_IN_S = 8, 0.004  # Until a session has the caches to itself again: runs, or seconds.


def feed_of(session) -> dict:
    normal = np.random.default_rng(0).standard_normal
    return {port.name: normal(port.shape, np.float32) for port in session.get_inputs()}


def _turn(session, feed: dict) -> float:
    times = []
    while len(times) < 2 or (len(times) < 2 * LEAD_IN and sum(times) < 2 * LEAD_IN_S):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return np.median(times[len(times) // 2 :])


def _time(path: str, threads: int, disabled: list[list[str] | None], feed: dict | None) -> list:
    """For each set, each configuration's time as a multiple of the last one's."""
    # With a pool each, idle sessions would spin on the cores of the one being timed.
    ort.set_global_thread_pool_sizes(threads, 1)

    def session(without: list[str] | None) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.use_per_session_threads, options.log_severity_level = False, 3
        if without is None:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers = ["CPUExecutionProvider"]
        return ort.InferenceSession(
            path, options, providers, disabled_optimizers={*(without or ())}
        )

    found = []
    for _ in range(SETS):
        order = random.sample(range(len(disabled)), len(disabled))
        sessions = {index: session(disabled[index]) for index in order}
        feed, rounds, end = feed or feed_of(sessions[0]), [], time.perf_counter() + SET_S
        while len(rounds) < 4 or time.perf_counter() < end:
            times = np.zeros(len(sessions))
            for index in random.sample(order, len(order)):
                times[index] = _turn(sessions[index], feed)
            rounds.append(times / times[-1])
        found.append(stats.trim_mean(rounds[1:], 0.25))
    return found


class Truth:
    """The gains of some groups of optimizers, switched on one after another in ORT's order.

    A gain is a share of the latency with all of them on, since the machine's speed drifts. What
    else runs on it changes the shares too, so this is also a progress callback that takes a sample
    before each of `explain`'s processes. :meth:`clock` stands still meanwhile.
    """

    def __init__(self, path: str, threads: int, groups: list[list[str]], feed=None) -> None:
        """Without groups, the one gain is from level ``disable`` to ``all``."""
        disabled = [[n for group in groups[k:] for n in group] for k in range(len(groups) + 1)]
        disabled = disabled if groups else [None, []]
        self._job = path, threads, disabled, feed
        self._samples, self._stage, self._spent = [], "", 0.0

    def sample(self) -> None:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            self._samples += process.submit(_time, *self._job).result()

    def __call__(self, stage: str, done: float) -> None:
        if stage.startswith("Timing") and stage != self._stage:
            start, self._stage = time.perf_counter(), stage
            self.sample()
            self._spent += time.perf_counter() - start

    def clock(self) -> float:
        return time.perf_counter() - self._spent

    @property
    def shares(self) -> np.ndarray:
        return -np.diff(self._samples).mean(axis=0)

    @property
    def errors(self) -> np.ndarray:
        """The standard error of each share."""
        return stats.sem(np.diff(self._samples))
