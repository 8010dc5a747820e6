"""Time and memory of `otxgraph.trace` on a profile of a million events, beside `json.load`.

    python benchmarks/trace.py [EVENTS]

Exits 1 if it is slower, or takes more than a quarter of the memory. It needs about 5 GiB.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions

# Each prints the events that it found. The baseline is spared the freeing of its objects.
READERS = {
    "json.load": "import json; found = json.load(open(path)); "
    "events = sum(event['cat'] != 'Session' for event in found)",
    "trace": "import otxgraph; found = otxgraph.trace(path).to_dict(); "
    "events = sum(node['calls'] for node in found['nodes']) + found['kernels']",
}
CHILD = """import os, resource, sys
path = sys.argv[1]
{}
print([events, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss], flush=True)
os._exit(0)
"""
KERNEL = (
    '{{"cat" : "Kernel","pid" :-1,"tid" :-1,"dur" :3,"ts" :{ts},"ph" : "X","name" :"void '
    "onnxruntime::cuda::_ElementWise<float, onnxruntime::cuda::OP_{op}<float>, 256, 4>(float "
    'const*, float*, int)","args" : {{"block_x" : "256","block_y" : "1","block_z" : "1","grid_x" '
    ': "8","grid_y" : "1","grid_z" : "1","stream" : "7","op_name" : "{op}","parent_name" : '
    '"{name}"}}}}'
)


def one_inference() -> list[str]:
    """ORT's own lines for one run of the example encoder."""
    with open_runner("example:encoder", RunOptions("cpu", threads=1)) as runner:
        spec = runner.spec("disable", profile_prefix=str(runner.folder / "profile"))
        with runner.open(spec, make_feed(runner.model, InputOptions()).values) as session:
            session.time(2)
            text = session.end_profile_file()[0].read_text()
    lines = [line.rstrip(",") for line in text.splitlines()]
    ends = [number for number, line in enumerate(lines) if '"model_run"' in line]
    return lines[ends[-2] + 1 : ends[-1] + 1]


def with_kernels(lines: list[str]) -> list[str]:
    """As a CUDA profiling build writes them: a Kernel event after each node."""
    found = []
    for line, event in zip(lines, map(json.loads, lines), strict=True):
        found.append(line)
        if event["cat"] == "Node":
            op = event["args"]["op_name"]
            found.append(KERNEL.format(ts=event["ts"], op=op, name=event["name"]))
    return found


def write_profile(path: Path, lines: list[str], events: int) -> None:
    parts = [re.split(r'(?<="ts" :)(\d+)', line, maxsplit=1) for line in lines]
    period = json.loads(lines[-1])["dur"] + 10
    with path.open("w") as file:
        for number in range(events):
            run, index = divmod(number, len(parts))
            head, start, tail = parts[index]
            file.write(f"{',' if number else '['}\n{head}{int(start) + run * period}{tail}")
        file.write("\n]\n")


def measure(reader: str, path: Path) -> tuple[int, float, float]:
    """Events found, seconds and peak GiB of a fresh process, its imports included."""
    start = time.monotonic()
    output = subprocess.check_output([sys.executable, "-c", CHILD.format(READERS[reader]), path])
    seconds, (events, peak) = time.monotonic() - start, json.loads(output)
    return events, seconds, peak / (2**30 if sys.platform == "darwin" else 2**20)


if __name__ == "__main__":
    count, lines, passed = int(sys.argv[1]) if sys.argv[1:] else 1_000_000, one_inference(), True
    for label, run in (("nodes", lines), ("nodes and kernels", with_kernels(lines))):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "profile.json")
            write_profile(path, run, count)
            plain, ours = measure("json.load", path), measure("trace", path)
            print(f"{count:,} events, {label}, {path.stat().st_size / 1e6:.0f} MB")
        for unit, value, baseline in zip(("s", "GiB"), ours[1:], plain[1:], strict=True):
            print(f"  {value:.2f} {unit}: {value / baseline:.2f} times json.load's {baseline:.2f}")
        passed &= ours[0] == plain[0] and ours[1] <= plain[1] and ours[2] <= plain[2] / 4
    sys.exit(not passed)
