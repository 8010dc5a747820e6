"""How much of MiniLM's total gain the rows leave unexplained, and the `slower_` cases' verdicts.

    python benchmarks/remainder.py [SLOWER.onnx ...]

Exits 1 if a remainder is over 20% of its total and beyond noise, or if a model is not called
slower: those given, or else the `slower_` samples.
"""

import sys

from harness import CASES, MINILM

import otxgraph


def shown(gain: otxgraph.Estimate) -> str:
    return f"{gain.gain_us:.0f} [{gain.low_us:.0f}, {gain.high_us:.0f}] us"


if __name__ == "__main__":
    passed = True
    for tokens in (4, 16, 128):
        result = otxgraph.explain(MINILM, provider="cpu", dims={"sequence_length": tokens})
        share = abs(result.remainder.gain_us / result.total.gain_us)
        total, remainder = shown(result.total), shown(result.remainder)
        print(f"{tokens} tokens: total {total}, remainder {remainder}, {share:.0%}")
        passed &= share < 0.2 or result.remainder.verdict == "within_noise"
    for model in sys.argv[1:] or sorted(CASES.glob("slower_*/model.onnx")):
        result = otxgraph.explain(model, provider="cpu")
        worst = result.gains.iloc[0]
        print(f"{model}: total {shown(result.total)}; {worst.kind} is {worst.verdict}")
        passed &= result.total.verdict == worst.verdict == "slower"
    sys.exit(not passed)
