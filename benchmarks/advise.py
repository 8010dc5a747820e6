"""How right and how fast `advise` is, and what `--apply` gains.

    python benchmarks/advise.py [--cases DIR]
    python benchmarks/advise.py [--keep DIR] FOLDER | MODEL ...

The first checks the diagnosis, on the samples and on MiniLM from the Hub. The second runs `--apply`
on models, or on the eleven that export_models.py has written into a folder: one CPU thread, batch
1, 32 tokens. plain_timing.py then times each result beside the original and beside what the outside
optimizers make of it. Exits 1 if a target is missed.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from harness import CASES, CPU, MINILM, measure, report

import otxgraph
from otxgraph.analysis.statistics import estimate
from otxgraph.common.units import duration, interval
from otxgraph.model.sources import open_source

ELEVEN = """minilm minilm_int8 minilm_script minilm_dynamo minilm_opset23 t5_encoder smollm2
resnet50 convnext segformer piper""".split()
HERE = Path(__file__).parent
TOKENS, PROCESSES, FINALISTS = 32, 6, 2
MOST_ERROR = 1e-3  # As a share of an output's largest value.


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


def open_sizes(model):
    """Batch 1 and 32 tokens, by the names of the model's dimensions."""
    graph = onnx.load(model, load_external_data=False).graph
    dims = {d.dim_param for v in graph.input for d in v.type.tensor_type.shape.dim if d.dim_param}
    return {name: 1 if "batch" in name else TOKENS for name in dims}, graph.input


def write_inputs(model, folder):
    """The timed inputs first. Then, if there is a mask, others under each kind of padding."""
    sizes, inputs = open_sizes(model)
    random = np.random.default_rng(1)

    def feed(batch, tokens, padded):
        found = {}
        for value in inputs:
            dims = value.type.tensor_type.shape.dim
            shape = [d.dim_value or (batch if sizes[d.dim_param] == 1 else tokens) for d in dims]
            if value.name == "scales":  # Piper's noise is switched off, so that runs are equal.
                found[value.name] = np.float32([0, 1, 0])
            elif value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                found[value.name] = random.standard_normal(shape, np.float32)
            elif "mask" in value.name:
                found[value.name] = np.ones(shape, np.int64)
                found[value.name][-1, padded] = 0
            else:
                low, high = (tokens, tokens + 1) if "length" in value.name else (1, 100)
                found[value.name] = random.integers(low, high, shape) * ("type" not in value.name)
        return found

    cases = [(1, TOKENS, slice(0)), (2, 19, slice(14, None))]
    if any("mask" in value.name for value in inputs):
        cases += [(1, TOKENS, slice(9)), (3, 41, slice(5)), (2, TOKENS, slice(None))]
    paths = [folder / f"inputs-{number}.npz" for number in range(len(cases))]
    for path, case in zip(paths, cases, strict=True):
        np.savez(path, **feed(*case))
    return paths


def plain(task, inputs, models):
    """What plain_timing.py finds for each model, in one fresh process."""
    arguments = task, "--inputs", *inputs, "--models", *models
    return json.loads(measure(HERE / "plain_timing.py", *arguments, watch=False).output)


def outside_models(model, inputs, folder):
    """By tool: the distinct results of the outside optimizers that keep the timed outputs."""
    listing = folder / "outside.json"
    if not listing.exists():
        measure(HERE / "outside_optimizers.py", model, folder, watch=False)
        found, seen = {}, []
        for path in sorted(folder.glob("*.onnx"), key=lambda path: (len(path.name), path.name)):
            ops = Counter(node.op_type for node in onnx.load(path).graph.node)
            if ops not in seen and plain("errors", inputs[:1], [model, path])[1] <= MOST_ERROR:
                found[path.stem] = str(path)
            else:
                path.unlink()
            seen.append(ops)
        listing.write_text(json.dumps(found))
    return json.loads(listing.read_text())


class Outcome(NamedTuple):
    name: str
    seconds: float
    speedup: float
    error: float
    is_slower: bool
    is_behind: bool


def try_model(model, folder):
    """Print the model's row."""
    folder.mkdir(parents=True, exist_ok=True)
    inputs, out = write_inputs(model, folder), folder / "advised"
    others = outside_models(model, inputs, folder)
    dims = (f"--dim={name}={size}" for name, size in open_sizes(model)[0].items())
    flags = "--apply", "-o", out, "--provider=cpu", "--threads=1", *dims
    run = measure("-m", "otxgraph", "advise", model, *flags, watch=False)
    (folder / "advice.txt").write_text(run.output)
    applied = json.loads((out / "advice.json").read_text())["applied"]
    ours = out / "session_options.json" if applied["improved"] else model
    error = plain("errors", inputs, [model, ours])[1]
    if len(others) > FINALISTS:
        first = dict(zip(others, plain("times", inputs[:1], others.values()), strict=True))
        others = {tool: others[tool] for tool in sorted(first, key=first.get)[:FINALISTS]}
    models = [model, ours, *others.values()]
    default, own, *rest = np.transpose(
        [plain("times", inputs[:1], models) for _ in range(PROCESSES)]
    )
    tool, best = min(zip(others, rest, strict=True), key=lambda p: p[1].mean(), default=("", own))
    ratio = estimate(default / own)
    speedup = ratio.gain_us if applied["improved"] else 1.0
    changes = (f"{row['change']} {duration(row['gain_us'], '+')}" for row in applied["changes"])
    cells = [
        model.stem,
        duration(default.mean()),
        f"{speedup:.2f}" + f" ({ratio.low_us:.2f} to {ratio.high_us:.2f})" * applied["improved"],
        f"{(default / best).mean():.2f}, {re.sub('[-_]', ' ', tool)}" if tool else "-",
        f"{error:.0e}",
        f"{run.seconds:.0f} s",
        "; ".join(changes) or applied["message"],
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    is_slower = applied["improved"] and estimate(default - own).gain_us < 0
    is_behind = estimate(best - own).verdict == "slower"
    return Outcome(model.stem, run.seconds, speedup, error, is_slower, is_behind)


def speedups(models, folder):
    print("| Model | Default | Speedup (95%) | Best outside | Error | Time | Changes |")
    print("|---|---|---|---|---|---|---|", flush=True)
    found = [try_model(model.absolute(), folder.absolute() / model.stem) for model in models]
    faults = {
        "slower": [each.name for each in found if each.is_slower],
        "other outputs": [each.name for each in found if not each.error <= MOST_ERROR],
        "behind an outside optimizer": [each.name for each in found if each.is_behind],
        "over 90 s, or 240 s for smollm2": [
            each.name for each in found if each.seconds > (240 if each.name == "smollm2" else 90)
        ],
    }
    met = [report(f"{fault}: {', '.join(of) or 'none'}", not of) for fault, of in faults.items()]
    by_name = {each.name: each.speedup for each in found}
    if by_name.keys() == set(ELEVEN):
        wins, median = sum(s >= 1.05 for s in by_name.values()), statistics.median(by_name.values())
        met += [
            report(f"1.05x or more: {wins} of 11 (target 7)", wins >= 7),
            report(f"median: {median:.3f}x (target 1.08)", median >= 1.08),
            report(
                f"SegFormer: {by_name['segformer']:.2f}x (target 1.8)", by_name["segformer"] >= 1.8
            ),
        ]
    return all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--cases", type=Path, default=CASES)
    parser.add_argument("--keep", type=Path, help="For the results. Outside ones there are reused.")
    arguments = parser.parse_args()
    if not (models := arguments.models):
        met = samples(arguments.cases) if arguments.cases.is_dir() else True
        return 0 if met & minilm() else 1
    if models[0].is_dir():
        models = [models[0] / f"{name}.onnx" for name in ELEVEN]
    with tempfile.TemporaryDirectory() as folder:
        return 0 if speedups(models, arguments.keep or Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
