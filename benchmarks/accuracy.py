"""Gains from a default `explain`, and from subtracting two profiles, against true gains.

    python benchmarks/accuracy.py [--threads N] [--keep DIR] [MODEL ...]

A branch's true gain is timed on a session of that branch alone, with plain ORT and no profiler, in
two ways: by itself, run after run, and in turn with the sessions of the other branches, which share
the caches. The whole model is timed likewise, to check the total.

Exits 1 if a verdict has the wrong sign, or if the summed error is over 15% of the summed true gains
by themselves, on all models together or on any one.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from planted import MODELS, Branch, model_of
from truth import BY_ITSELF, LEVELS, WAYS, WHOLE, Truth, feed, session

import otxgraph

TARGET = 0.15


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
    alone = Truth(name, threads)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(alone):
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
        "all branches",
        truths.sum(axis=0),
        *(result["total"][key] for key in ("gain_us", "low_us", "high_us")),
        f"{WHOLE} {alone.gain_us(BY_ITSELF, WHOLE):6.0f}",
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


def misses(sums) -> bool:
    true, error, _, _ = sums[WAYS.index(BY_ITSELF)]
    return bool(error > TARGET * true or sums[:, -1].any())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, action="append")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the captures here.")
    arguments = parser.parse_args()
    results = {
        f"{name}, {threads} thread(s)": judge(name, threads, arguments.keep)
        for name in arguments.models or MODELS
        for threads in arguments.threads or (1, 2)
    }
    results["in all"] = np.sum(list(results.values()), axis=0)
    print(f"In all: {errors(results['in all'])}")
    missed = [name for name, sums in results.items() if misses(sums)]
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)
