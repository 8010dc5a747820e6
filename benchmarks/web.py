"""`otxgraph web` on MiniLM: how much of wasm's node time is mapped, and how long the command takes.

    python benchmarks/web.py

Exits 1 if less than 99% of node time maps to the model's nodes at any level, or if the table
lacks MiniLM's 25 fusions.
"""

import sys
import time

from harness import MINILM

import otxgraph

if __name__ == "__main__":
    start = time.monotonic()
    result = otxgraph.web(MINILM, threads=1)
    seconds = time.monotonic() - start
    native = otxgraph.bench(MINILM, provider="cpu", threads=1, budget=5).levels.latency_us.iloc[-1]
    print(result.explanation.gains[["kind", "sites", "gain_us", "low_us", "high_us"]].round())
    in_wasm = result.cells.latency_us.iloc[-1]
    print(f"{in_wasm / 1000:.0f} ms per run, {in_wasm / native:.1f} times native ORT's")
    print(f"The command took {seconds:.0f} s")
    agreement = result.to_dict()["backends"][0]["agreement"]
    for level in agreement:
        print(f"{level['level']}: {level['mapped']:.2%} of node time mapped")
    fusions = result.explanation.gains.query("level == 'extended'").sites.sum()
    sys.exit(bool(min(level["mapped"] for level in agreement) < 0.99 or fusions != 25))
