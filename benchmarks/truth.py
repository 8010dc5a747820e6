"""The true gains of planted branches, timed with plain ORT and no profiler."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import multiprocessing
import random
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnxruntime as ort
from planted import MODELS, model_of

BY_ITSELF, IN_TURN = WAYS = "by itself", "in turn"
WHOLE = "whole model"
LEAD_IN = 8  # Runs until a session has the caches to itself again.
LEVELS = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_ALL

_turns: list[tuple] = []  # In the timing process only.


def session(branches, level, threads, stem=None):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = level, threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if stem:
        options.enable_profiling, options.profile_file_prefix = True, stem
        options.optimized_model_filepath = f"{stem}.onnx"
    model = model_of(branches).SerializeToString()
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def feed(branches):
    normal = np.random.default_rng(0).standard_normal
    return {branch.input: normal(branch.shape, np.float32) for branch in branches}


def _open(model: str, threads: int) -> None:
    branches = MODELS[model]
    for side, level in enumerate(LEVELS):
        apart = [(b.name, session([b], level, threads), feed([b])) for b in branches]
        whole = WHOLE, session(branches, level, threads), feed(branches)
        _turns.append((IN_TURN, side, apart))
        _turns.extend((BY_ITSELF, side, [s]) for s in (*apart, whole) if s[0] != "ballast")


def _round(seed: float) -> list[tuple[tuple, float]]:
    runs = []
    for way, side, sessions in random.Random(seed).sample(_turns, len(_turns)):
        laps, counted_us = 0, 0.0
        while laps < LEAD_IN + 2 or counted_us < 3000:
            laps += 1
            for name, alone, values in sessions:
                start = time.perf_counter()
                alone.run(None, values)
                run_us = 1e6 * (time.perf_counter() - start)
                if laps > LEAD_IN:
                    runs.append(((way, name, side), run_us))
                    counted_us += run_us
    return runs


class Truth:
    """Times each branch as a model of its own whenever `explain` pauses to report progress.

    A machine's speed drifts by more than the target, so the two must share their minutes.
    :meth:`clock` stands still meanwhile, so that explain has the whole of its default budget.
    Each of explain's processes is matched by a fresh one: on a heap that earlier sessions have
    fragmented, tiny nodes cost a tenth to a third more.
    """

    def __init__(self, model: str, threads: int) -> None:
        self._opening = model, threads
        self._order, self._stage, self._spent = random.Random(0), "", 0.0
        self._process, self._runs = None, []

    def __call__(self, stage: str, done: float) -> None:
        start = time.perf_counter()
        if stage.startswith("Timing"):
            if stage != self._stage:
                self.close()
                spawn = multiprocessing.get_context("spawn")
                self._stage = stage
                self._process = ProcessPoolExecutor(1, spawn, _open, self._opening)
                self._runs.append(defaultdict(list))
            for key, run_us in self._process.submit(_round, self._order.random()).result():
                self._runs[-1][key].append(run_us)
        self._spent += time.perf_counter() - start

    def close(self) -> None:
        if self._process:
            self._process.shutdown()

    def clock(self) -> float:
        return time.perf_counter() - self._spent

    def gain_us(self, way: str, name: str) -> float:
        return np.mean(
            [np.median(r[way, name, 0]) - np.median(r[way, name, 1]) for r in self._runs]
        )
