"""How right and how fast `advise` is, and what `--apply` gains.

    python benchmarks/advise.py [--cases DIR] [--budget SECONDS] [MODEL ...]

MiniLM and its quantized copy come from the Hub; further models are given as arguments. Every
gain is against ORT's default in the same run, on one CPU thread. Exits 1 if a target is missed.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import CASES, CPU, MINILM

import otxgraph
from otxgraph.common.units import duration, interval
from otxgraph.model.sources import open_source

QUANTIZED = "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"


def report(line, met):
    print(f"{'ok    ' if met else 'MISSED'} {line}", flush=True)
    return met


def apply(model, budget):
    with tempfile.TemporaryDirectory() as folder:
        return otxgraph.advise(model, apply=True, budget=budget, output_dir=folder, **CPU)


def samples(folder):
    right, missed, false, fired, met = 0, 0, 0, 0, True
    for path in sorted(folder.glob("*/case.json")):
        case, model = json.loads(path.read_text()), path.with_name("model.onnx")
        if case["kind"] == "slower":
            speedup = apply(model, 5).applied.speedup
            met &= report(f"{path.parent.name}: {speedup:.2f}x (target 1.3)", speedup >= 1.3)
        elif case["kind"] in ("missed", "fires"):
            found = otxgraph.advise(model, timing=False, **CPU).missed
            codes = set(found[found.optimizer == case["optimizer"]].code)
            if case["kind"] == "missed":
                missed, right = missed + 1, right + (codes == {case["blocker"]})
            else:
                fired, false = fired + 1, false + bool(codes)
    met &= report(
        f"right blocker: {right} of {missed} (target 27 of 29)", 29 * right >= 27 * missed
    )
    return met & report(f"false misses: {false} of {fired} (target 0)", not false)


def minilm():
    open_source(MINILM)  # The download is not part of the time.
    start = time.monotonic()
    result = otxgraph.advise(MINILM, **CPU)
    seconds = time.monotonic() - start
    for row in result.remedies.itertuples():
        figures = f"{duration(row.gain_us, '+')} ({interval(row.low_us, row.high_us)})"
        print(f"       {row.remedy} {figures if row.gain_us == row.gain_us else ''} {row.outcome}")
    confirmed = set(result.missed[result.missed.status == "confirmed"].optimizer)
    wanted = {"AttentionFusion", "SkipLayerNormFusion", "MatMulAddFusion"}
    line = f"MiniLM: {len(wanted & confirmed)} of 3 confirmed in {seconds:.0f} s (target 120)"
    return report(line, wanted <= confirmed and seconds < 120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--cases", type=Path, default=CASES)
    parser.add_argument("--budget", type=float, default=40, help="For --apply on each model.")
    arguments = parser.parse_args()
    met = samples(arguments.cases) if arguments.cases.is_dir() else True
    met &= minilm()
    print("\n| Model | Default | Gain on fresh samples (95%) | Result |\n|---|---|---|---|")
    for model in (MINILM, QUANTIZED, *arguments.models):
        result = apply(model, arguments.budget)
        applied, gain = result.applied, result.applied.gain
        spread = gain and f"{duration(gain.gain_us, '+')} ({interval(gain.low_us, gain.high_us)})"
        words = (
            f"{applied.speedup:.2f}x. {applied.remedy.remedy}"
            if applied.remedy
            else applied.message
        )
        default = duration(applied.default_us or result.default_us)
        print(f"| {Path(model).stem} | {default} | {spread or '-'} | {words} |", flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
