"""The gains of `otxgraph explain MODEL` against true gains, on families of planted models.

    python benchmarks/accuracy.py [--threads N] [FAMILY ...]

By default it runs the families that the method was not worked out on.

A true gain is what switching some optimizers on saves in the whole model, timed with plain ORT in
fresh processes that take turns with explain's own. The same gain is timed again in the seconds
after, to show how far the machine moves it. Rows where nothing changed come from explaining a model
against a copy with other weights.

Exits 1 if the summed error is over 8% of the summed true gains, if under 90% of the intervals
cover the truth, or if over 5% of the unchanged rows are called faster or slower.
"""

import argparse
import sys
import tempfile
from collections import Counter
from unittest import mock

import numpy as np
import onnx
from harness import report
from onnxruntime import InferenceSession, SessionOptions
from planted import FAMILIES, HELD_OUT
from truth import Truth

import otxgraph
from otxgraph.analysis.attribution.gains import combined

ERROR, TRUTH, COVERED, FALSE = 0.08, 0.03, 0.9, 0.05
REPEATS = 3


def executed_ops(path: str, groups: list[list[str]]) -> Counter:
    """What plain ORT runs without these groups of optimizers."""
    options = SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = f"{path}.saved", 3
    without = {name for group in groups for name in group}
    InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=without)
    return Counter(node.op_type for node in onnx.load(f"{path}.saved", "protobuf").graph.node)


def require_same_change(path: str, groups: list[list[str]], index: int, rows: list) -> None:
    """Another optimizer may take what a disabled one leaves, and so falsify the truth."""
    before, after = (executed_ops(path, groups[start:]) for start in (index, index + 1))
    for rewrite in (rewrite for row in rows for rewrite in row.changes):
        before.update(node.op for node in rewrite.after)
        after.update(node.op for node in rewrite.before)
    if before != after:
        sys.exit(f"{groups[index]} and their rows differ: {before - after}, {after - before}")


def judge(path: str, name: str, threads: int) -> list[tuple[float, ...]]:
    """By group, as shares of the latency: the truth, its error, later, ours, if covered."""
    groups = FAMILIES[name].groups
    truth = Truth(path, threads, groups)
    with mock.patch("time.monotonic", truth.clock):
        result = otxgraph.explain(
            path, provider="cpu", threads=threads, budget=None, progress=truth
        )
    later = truth.later_gains_us()
    account, found = result._analysis.account, []
    rows, latency_us = list(account.gains), account.latency_us
    for group, true_us, error_us, later_us in reversed(
        list(zip(groups, truth.gains_us, truth.errors_us, later, strict=True))
    ):
        own = [row for row in rows if {*group} & {*row.changes[0].optimizers}]
        rows = [row for row in rows if all(row is not other for other in own)]
        require_same_change(path, groups, groups.index(group), own)
        ours = combined(own).estimate
        covered = ours.low_us <= true_us <= ours.high_us
        shares = np.array([true_us, error_us, later_us, ours.gain_us]) / latency_us
        found.append((*shares, covered))
        print(
            f"{name}, {threads} thread(s), {group[0]}: true {true_us:.0f} ± {error_us:.0f} µs, "
            f"later {later_us:.0f}, explain {ours.gain_us:.0f} ({ours.low_us:.0f} to "
            f"{ours.high_us:.0f}){'' if covered else ' NOT COVERED'}",
            flush=True,
        )
    return found


def verdicts(path: str, other: str, threads: int) -> list[str]:
    result = otxgraph.explain(path, other, provider="cpu", threads=threads, budget=0)
    return list(result.gains.verdict)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--threads", type=int, action="append")
    arguments, met = parser.parse_args(), True
    for threads in arguments.threads or (1, 2):
        rows, unchanged = [], []
        for name in [*(arguments.families or HELD_OUT)] * REPEATS:
            with tempfile.TemporaryDirectory() as folder:
                paths = [f"{folder}/{seed}.onnx" for seed in (0, 1)]
                for seed, path in enumerate(paths):
                    onnx.save(FAMILIES[name].model(seed), path)
                rows += judge(paths[0], name, threads)
                unchanged += verdicts(*paths, threads)
        true, errors, later, ours, covered = np.array(rows).T
        error, known = (part.sum() / abs(true).sum() for part in (abs(ours - true), errors))
        false = sum(verdict != "within_noise" for verdict in unchanged)
        label = f"{threads} thread(s):"
        met &= report(f"{label} summed error {error:.1%}", error <= ERROR)
        moved, stale = (abs(each - later).sum() / abs(later).sum() for each in (true, ours))
        print(f"       {label} against later, truth {moved:.1%} off and explain {stale:.1%}")
        met &= report(f"{label} standard error of the truth {known:.1%}", known <= TRUTH)
        met &= report(
            f"{label} {covered.sum():.0f} of {len(rows)} covered", covered.mean() >= COVERED
        )
        met &= report(
            f"{label} {false} of {len(unchanged)} unchanged rows called different",
            false <= FALSE * len(unchanged),
        )
    return met


if __name__ == "__main__":
    sys.exit(not main())
