"""How well `explain A B` matches real exports, and whether it finds a damaged layer.

    python benchmarks/pairs.py [--models DIR] [PART ...]

The parts are `rows`, `damage` and `keep`. DIR holds what shared/tools/export_models.py writes.
Exits 1 if a target is missed.
"""

import random
import re
import sys
from pathlib import Path

import onnx
from harness import CPU, report, run_parts

import otxgraph

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.workflows.exports import damage as add_noise
from tests.workflows.exports import layers_with_weights, scrambled
from tests.workflows.pairs import matched, to_int8

PAIRS = [
    *(("minilm", f"minilm_{copy}") for copy in ("int8", "int4", "fp16", "offline")),
    *(("minilm_script", f"minilm_{copy}") for copy in ("dynamo", "opset23")),
    ("resnet50", "resnet50_qdq"),
]
LAYER = re.compile(r"(?:stages\.\d+\.)?layers?\.\d+")
TRIALS = 20


def renamed(model, folder, seed=0):
    onnx.save(scrambled(model, seed), folder / "renamed.onnx")
    return folder / "renamed.onnx"


def mixes_layers(result):
    """Whether a site holds matrix products or convolutions of two of A's layers."""
    graph = result.graph("before")
    for members in result.rewrites.before:
        nodes = [graph.nodes[member["name"]] for member in members]
        scopes = [n["scope"] for n in nodes if re.search("MatMul|Gemm|Conv|Attention", n["op"])]
        if len({found[0] for scope in scopes if (found := LAYER.search(scope))}) > 1:
            return True
    return False


def rows(models, folder):
    met = True
    for first, second in PAIRS:
        a, b = models / f"{first}.onnx", models / f"{second}.onnx"
        result = otxgraph.explain(a, b, budget=0, **CPU)
        pair, latencies = result.to_dict()["pair"], list(result.levels.latency_us)
        times = pair["unmatched_before_us"], pair["unmatched_after_us"]
        unmatched = max(time / latency for time, latency in zip(times, latencies, strict=True))
        left = result.total.gain_us - result.gains.gain_us.sum() - result.remainder.gain_us
        sites = sorted((site.kind, site.before) for site in result._analysis.capture.pair.sites)
        again = matched(a, renamed(onnx.load(b), folder)).pair.sites
        same = sites == sorted((site.kind, site.before) for site in again)
        mixed = mixes_layers(result)
        met &= report(
            f"{first} and {second}: {len(result.gains)} rows of {len(sites)} sites, "
            f"{unmatched:.1%} unmatched, {'some mix' if mixed else 'none mixes'} layers, "
            f"{'the same' if same else 'other'} sites when renamed",
            unmatched <= 0.05 and abs(left) < 1e-6 * latencies[0] and same and not mixed,
        )
    return met


def damage(models, folder):
    met = True
    for name, dims in (("minilm", {"sequence_length": 32}), ("resnet50", {})):
        path, found = models / f"{name}.onnx", 0
        history = otxgraph.diff(path, provider="cpu").lineage.set_index("name")
        for seed in range(TRIALS):
            model = onnx.load(path)
            layer = random.Random(seed).choice(layers_with_weights(model))
            executed = set(history.into[layer.name])
            add_noise(model, layer, seed)
            sites = matched(path, renamed(model, folder, seed), dims=dims).pair.sites
            worst = min(sites, key=lambda site: site.own_sqnr_db or float("inf"))
            found += not executed.isdisjoint(worst.before) and len(worst.before) <= 4
        line = f"{name}: the damaged layer has the worst own error in {found} of {TRIALS} trials"
        met &= report(line, found == TRIALS)
    return met


def keep(models, folder):
    (path := folder / "minilm.onnx").symlink_to(models / "minilm.onnx")
    pair = otxgraph.explain(path, to_int8(path), budget=0, **CPU).to_dict()["pair"]
    kept = [row for row in pair["keep_in_float32"] if {*row["nodes"]} <= {*pair["nodes_to_keep"]}]
    better = to_int8(path, "better.onnx", nodes_to_exclude=pair["nodes_to_keep"])
    was, now = pair["output_sqnr_db"], matched(path, better).pair.output_sqnr_db
    return report(
        f"MiniLM in int8 with {len(kept)} layers kept: {was:.1f} to {now:.1f} dB, where "
        f"{kept[-1]['output_sqnr_db']:.1f} dB was estimated",
        now > was,
    )


if __name__ == "__main__":
    run_parts(__doc__, rows, damage, keep)
