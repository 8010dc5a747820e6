"""How often identical sessions are called faster or slower, alone and beside a busy process.

    python benchmarks/false_alarms.py

The baseline is Welch's t-test on the pooled runs, as if each run were independent. Exits 1 if our
rate is significantly above 5%.
"""

import contextlib
import subprocess
import sys
import tempfile

import onnx
from planted import FAMILIES
from scipy import stats

from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.timing.latencies import measure_latencies

PAIRS, BUDGET_S = 5, 8


@contextlib.contextmanager
def competitor():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def alarms(path: str, threads: int, seed: int) -> list[tuple[bool, bool]]:
    """For each pair of sessions: whether we, and whether the t-test, see a difference."""
    with open_runner(path, RunOptions("cpu", threads=threads)) as runner:
        feed = make_feed(runner.model, InputOptions())
        copies = [runner.configuration(str(i), runner.spec("all"), feed) for i in range(2 * PAIRS)]
        timed = measure_latencies(copies, BUDGET_S, seed=seed)
    return [
        (
            timed.gain(a.key, b.key).verdict != "within_noise",
            stats.ttest_ind(timed.runs(a.key), timed.runs(b.key), equal_var=False).pvalue < 0.05,
        )
        for a, b in zip(copies[::2], copies[1::2], strict=True)
    ]


if __name__ == "__main__":
    passed = True
    for label, beside in (("Alone", contextlib.nullcontext), ("With a competitor", competitor)):
        found = []
        with tempfile.TemporaryDirectory() as folder, beside():
            for seed, family in enumerate(FAMILIES.values()):
                onnx.save(family.model(), f"{folder}/model.onnx")
                found += [pair for n in (1, 2) for pair in alarms(f"{folder}/model.onnx", n, seed)]
        ours, pooled = map(sum, zip(*found, strict=True))
        print(f"{label}: {ours} of {len(found)} called different; by the t-test, {pooled}")
        passed &= stats.binomtest(ours, len(found), 0.05, alternative="greater").pvalue > 0.05
    sys.exit(not passed)
