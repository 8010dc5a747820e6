"""A process of truth.py: sessions of plain ORT, timed for a few rounds whenever it is asked.

It imports little and is not forked, since tiny nodes cost more on a heap that has been used.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pickle
import random
import sys
import time

import numpy as np
import onnxruntime as ort

ROUNDS = 3
LEAD_IN, LEAD_IN_S = 8, 0.004  # Until a session has the caches to itself again: runs, or seconds.


def session(path: str, without: list[str] | None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.use_per_session_threads, options.log_severity_level = False, 3
    if without is None:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = ["CPUExecutionProvider"]
    return ort.InferenceSession(path, options, providers, disabled_optimizers={*(without or ())})


def turn(timed: ort.InferenceSession, feed: dict) -> float:
    times = []
    while len(times) < 2 or (len(times) < 2 * LEAD_IN and sum(times) < 2 * LEAD_IN_S):
        start = time.perf_counter()
        timed.run(None, feed)
        times.append(time.perf_counter() - start)
    return np.median(times[len(times) // 2 :])


def serve(path: str, threads: int, disabled: list[list[str] | None], feed: dict | None) -> None:
    """Answer each line with rounds, of every session's microseconds."""
    # With a pool each, idle sessions would spin on the cores of the one being timed.
    ort.set_global_thread_pool_sizes(threads, 1)
    order = random.sample(range(len(disabled)), len(disabled))
    sessions = {index: session(path, disabled[index]) for index in order}
    normal = np.random.default_rng(0).standard_normal
    feed = feed or {port.name: normal(port.shape, np.float32) for port in sessions[0].get_inputs()}
    while sys.stdin.buffer.readline():
        times = np.zeros((ROUNDS, len(order)))
        for row in times:
            for index in random.sample(order, len(order)):
                row[index] = turn(sessions[index], feed)
        pickle.dump(1e6 * times, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    serve(*pickle.load(sys.stdin.buffer))
