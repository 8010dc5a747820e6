"""How narrow the intervals of `otxgraph explain` are on real exports.

    python benchmarks/sharpness.py [--threads N] [--budget S] [MODEL ...]

Exits 1 if the rows worth 1% of the latency have a median half-width over 15% of their gain. Also
if, on MiniLM at 16 tokens, one of three fusions gets no verdict, or the rows' sum is over 20% from
the whole model timed in pairs with plain ORT.
"""

import argparse
import statistics
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from harness import minilm_file, report
from truth import Truth

import otxgraph

FUSIONS = "LayerNormalization", "BiasGelu", "FusedMatMul"


def half_widths(model: str, threads: int | None, budget: float | None) -> list[float]:
    result = otxgraph.explain(model, provider="cpu", threads=threads, budget=budget)
    rows = result.gains[result.gains.gain_us.abs() >= 0.01 * result.levels.latency_us.iloc[-1]]
    found = ((rows.high_us - rows.low_us) / 2 / rows.gain_us.abs()).tolist()
    listed = ", ".join(f"{kind} ±{width:.0%}" for kind, width in zip(rows.kind, found, strict=True))
    print(f"{Path(model).stem}: {listed or 'no row is worth 1%'}", flush=True)
    return found


def short_minilm() -> bool:
    path = minilm_file()
    feed = dict.fromkeys(
        ("input_ids", "attention_mask", "token_type_ids"), np.ones((1, 16), "int64")
    )
    truth = Truth(path, 1, [], feed)
    with mock.patch("time.monotonic", truth.clock):
        result = otxgraph.explain(
            path, provider="cpu", threads=1, inputs=feed, budget=None, progress=truth
        )
    verdicts = dict(zip(result.gains.kind, result.gains.verdict, strict=True))
    settled = all(verdicts[kind] != "within_noise" for kind in FUSIONS)
    rows_us, true_us, error_us = result.gains.gain_us.sum(), truth.gains_us[0], truth.errors_us[0]
    return report(f"MiniLM, 16 tokens: {[verdicts[kind] for kind in FUSIONS]}", settled) & report(
        f"its rows sum to {rows_us:.0f} µs, and the whole gains {true_us:.0f} ± {error_us:.0f}",
        abs(rows_us - true_us) <= 0.2 * true_us,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--budget", type=float, help="by default, that of the command")
    arguments, met = parser.parse_args(), short_minilm()
    options = arguments.threads, arguments.budget
    if widths := [width for model in arguments.models for width in half_widths(model, *options)]:
        median = statistics.median(widths)
        met &= report(f"median half-width of {len(widths)} rows: {median:.0%}", median <= 0.15)
    sys.exit(not met)
