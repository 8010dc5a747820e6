"""On an NVIDIA GPU: gains from profiles against gains from ablation, in the same run.

    python benchmarks/gpu.py [--record DIR]

Exits 1 if any pair of intervals is disjoint. --record also writes the test fixtures.
"""

import argparse
import gzip
import json
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

import otxgraph
from otxgraph.runtime.gpu.ncu import count_kernels, find_ncu
from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions

CASES = [
    ("example:encoder", {"batch": 1, "sequence": 128}),
    ("example:encoder", {"batch": 64, "sequence": 256}),
    ("example:encoder", {"batch": 256, "sequence": 512}),
    ("example:cnn", {"batch": 1}),
    ("example:cnn", {"batch": 512}),
]


def compare() -> bool:
    agree = True
    for model, dims in CASES:
        result = otxgraph.explain(model, provider="cuda", dims=dims, ablate=True).to_dict()
        first, last = result["levels"][0], result["levels"][-1]
        checks = result["ablation"]
        error = sum(abs(check["profile"]["gain_us"] - check["gain_us"]) for check in checks)
        print(
            f"{model} {dims} on {result['environment']['gpu']}: {first['latency_us']:.0f} to "
            f"{last['latency_us']:.0f} us, bound by {last['bound']}, remainder "
            f"{result['remainder_us']:.0f} us, unattributed {last['unattributed_us']:.1f} us, "
            f"error {error:.0f} us of {sum(abs(check['gain_us']) for check in checks):.0f}"
        )
        for check in checks:
            profile, ablation = (
                "{gain_us:.0f} [{low_us:.0f}, {high_us:.0f}]".format(**row)
                for row in (check["profile"], check)
            )
            mark = "" if check["agree"] else "  DISAGREE"
            print(f"  {check['kind']}: profile {profile}, ablation {ablation}{mark}")
            agree &= check["agree"]
    return agree


def record(folder: Path) -> None:
    """A whole capture, and the raw profile, CUPTI records and ncu output of the small CNN."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        otxgraph.explain("example:encoder", provider="cuda", budget=0, ncu=True, output_dir=scratch)
        shutil.copy(Path(scratch, "capture.json.gz"), folder / "encoder-cuda.capture.json.gz")
    with open_runner("example:cnn", RunOptions("cuda", threads=1)) as runner:
        feed = make_feed(runner.model, InputOptions()).values
        spec = runner.spec("all", profile_prefix=str(runner.folder / "profile"))
        with runner.open(spec, feed) as session:
            session.time(1)
            activity = msgspec.to_builtins(session.trace(2))
            profile, start_ns = session.end_profile_file()
        count_kernels(find_ncu(), runner.options, runner.folder, runner.spec("all"), feed)
        table = (runner.folder / "ncu-all.csv").read_bytes()
        files = {
            "profile.json": profile.read_bytes(),
            "cupti.json": json.dumps(activity | {"profile_start_ns": start_ns}).encode(),
            "ncu.csv": table[table.index(b'"ID"') :],  # ncu's messages name local paths.
        }
    for name, content in files.items():
        (folder / f"cnn-cuda.{name}.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    passed = compare()
    if arguments.record:
        record(arguments.record)
    sys.exit(not passed)
