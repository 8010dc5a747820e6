"""Gains from a default `explain`, and from subtracting two profiles, against true gains.

    python benchmarks/accuracy.py [--threads N] [--keep DIR] [MODEL ...]

A branch's true gain is timed on a session of that branch alone, with plain ORT and no profiler, in
two ways: by itself, run after run, and in turn with the sessions of the other branches, which share
the caches. The target is held against the first; the second shows how far a gain depends on what
else runs. Exits 1 if on any model the summed error is over 15% of the summed true gains, or a
verdict has the wrong sign.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import contextlib
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime as ort
from planted import MODELS, Branch, model_of

import otxgraph

TARGET = 0.15
BY_ITSELF, IN_TURN = WAYS = "by itself", "in turn"
LEAD_IN = 8  # Runs until a session has the caches to itself again.
LEVELS = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_ALL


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


class Truth:
    """Times each branch as a model of its own whenever `explain` pauses to report progress.

    A machine's speed drifts by more than the target, so the two must share their minutes.
    :meth:`clock` stands still meanwhile, so that explain has the whole of its default budget.
    """

    def __init__(self, branches: list[Branch], threads: int) -> None:
        self._branches, self._threads = branches, threads
        self._order, self._stage, self._spent = random.Random(0), "", 0.0
        self._processes = []

    def __call__(self, stage: str, done: float) -> None:
        start = time.perf_counter()
        if stage.startswith("Timing"):
            if stage != self._stage:  # Fresh sessions for each of explain's processes.
                self._stage, self._turns = stage, self._open()
                self._processes.append(defaultdict(list))
            for turn in self._order.sample(self._turns, len(self._turns)):
                self._take(*turn)
        self._spent += time.perf_counter() - start

    def clock(self) -> float:
        return time.perf_counter() - self._spent

    def _open(self) -> list[tuple]:
        turns = []
        for level in LEVELS:
            apart = [
                (b.name, session([b], level, self._threads), feed([b])) for b in self._branches
            ]
            turns.append((IN_TURN, level, apart))
            turns += [(BY_ITSELF, level, [each]) for each in apart if each[0] != "ballast"]
        return turns

    def _take(self, way: str, level, sessions: list[tuple]) -> None:
        laps, counted_us = 0, 0.0
        while laps < LEAD_IN + 2 or counted_us < 3000:
            laps += 1
            for name, alone, values in sessions:
                start = time.perf_counter()
                alone.run(None, values)
                run_us = 1e6 * (time.perf_counter() - start)
                if laps > LEAD_IN:
                    self._processes[-1][way, name, level].append(run_us)
                    counted_us += run_us

    def gain_us(self, way: str, name: str) -> float:
        medians = [[np.median(p[way, name, level]) for level in LEVELS] for p in self._processes]
        return np.mean([slow - fast for slow, fast in medians])


def subtracted_profiles(branches: list[Branch], threads: int, folder: str) -> Counter[str]:
    """Each branch's node times at `disable` less those at `all`, after warm-up."""
    gains, values, runs = Counter(), feed(branches), 30
    for sign, level in zip((1, -1), LEVELS, strict=True):
        profiled = session(branches, level, threads, f"{folder}/plain")
        for _ in range(5 + runs):
            profiled.run(None, values)
        events = json.loads(Path(profiled.end_profiling()).read_text())
        warm = [event["ts"] for event in events if event["name"] == "model_run"][5]
        owners = {branch.nodes[-1].output[0]: branch.name for branch in branches}
        for node in reversed(onnx.load(f"{folder}/plain.onnx").graph.node):
            names = [*node.input, f"{node.name}_kernel_time"]
            owners |= dict.fromkeys(names, owners[node.output[0]])
        for event in events:
            if event["cat"] == "Node" and event["ts"] >= warm:
                gains[owners[event["name"]]] += sign * event["dur"] / runs
    return gains


def by_branch(result: dict) -> dict[str, list[dict]]:
    """Its rows of gains, or where two branches share a row, its own sites in that row."""
    rows, found = {}, {}
    for site in result["rewrites"]:
        branch = site["before"][0]["name"].partition("/")[0] if site["before"] else ""
        rows.setdefault(site["gain_row"], {}).setdefault(branch, []).append(site)
    for row, branches in rows.items():
        for branch, sites in branches.items():
            found.setdefault(branch, []).extend(
                sites if len(branches) > 1 else [result["gains"][row]]
            )
    return found


@contextlib.contextmanager
def confined(cores: int):
    """Virtual cores differ in speed, so explain's worker and the true timings get the same."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def judge(name: str, threads: int, keep: Path | None) -> np.ndarray:
    """For each way: the summed true gains, our error, the baseline's, and wrong signs."""
    branches = MODELS[name]
    alone = Truth(branches, threads)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model_of(branches), f"{folder}/model.onnx")
        kept = keep and keep / f"{name}-{threads}".replace(" ", "-")
        with confined(threads), mock.patch("time.monotonic", alone.clock):
            result = otxgraph.explain(
                f"{folder}/model.onnx",
                provider="cpu",
                threads=threads,
                output_dir=kept,
                progress=alone,
            ).to_dict()
        plain = subtracted_profiles(branches, threads, folder)
    rows, sums = by_branch(result), np.zeros((len(WAYS), 4))
    planted = [branch.name for branch in branches if branch.name != "ballast"]
    truths = np.array([[alone.gain_us(way, branch) for way in WAYS] for branch in planted])
    for branch, truth in zip(planted, truths, strict=True):
        own, baseline = rows.pop(branch, []), plain[branch]
        ours, low, high = (sum(r[key] for r in own) for key in ("gain_us", "low_us", "high_us"))
        wrong = (low > 0) & (truth < 0) | (high < 0) & (truth > 0)
        sums += np.transpose([abs(truth), abs(ours - truth), abs(baseline - truth), wrong])
        show(
            branch,
            truth,
            ours,
            low,
            high,
            f"subtraction {baseline:6.0f}" + " WRONG SIGN" * int(wrong.any()),
        )
    show(
        "whole model",
        truths.sum(axis=0),
        *(result["total"][key] for key in ("gain_us", "low_us", "high_us")),
    )
    sums[:, 1] += sum(abs(row["gain_us"]) for stray in rows.values() for row in stray)
    print(f"{name}, {threads} thread(s), {result['replicates']} replicates: {errors(sums)}")
    return sums


def show(name: str, truth, ours: float, low: float, high: float, note: str = "") -> None:
    true = "  ".join(f"{way} {gain:6.0f}" for way, gain in zip(WAYS, truth, strict=True))
    print(f"    {name:14} {true}  explain {ours:6.0f} [{low:6.0f}, {high:6.0f}]  {note}")


def errors(sums) -> str:
    return "; ".join(
        f"{way}, explain is off by {ours / true:.1%} and subtraction by {baseline / true:.1%}"
        for way, (true, ours, baseline, _) in zip(WAYS, sums, strict=True)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, action="append")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the captures here.")
    arguments = parser.parse_args()
    results = [
        judge(name, threads, arguments.keep)
        for name in arguments.models or MODELS
        for threads in arguments.threads or (1, 2)
    ]
    print(f"In all: {errors(np.sum(results, axis=0))}")
    sys.exit(any(error > TARGET * truth or wrong for (truth, error, _, wrong), _ in results))
