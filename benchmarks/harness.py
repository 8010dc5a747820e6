"""What the benchmarks share: their models, and measuring a whole Python process."""

import argparse
import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SHARED = Path(__file__).resolve().parents[2] / "shared"
CASES = SHARED / "cases"
MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
CPU = {"provider": "cpu", "threads": 1}

_WATCH_S = 0.02

# As pip does. Under PYTHONDONTWRITEBYTECODE a checkout would be compiled in every timed process.
compileall.compile_dir(Path(__file__).resolve().parents[1] / "otxgraph", quiet=1)


class Run(NamedTuple):
    """``peak_bytes`` is what the process and its children had resident together."""

    seconds: float
    peak_bytes: int
    output: str


def report(line: str, met: bool) -> bool:
    print(f"{'ok    ' if met else 'MISSED'} {line}", flush=True)
    return bool(met)


def minilm_file() -> str:
    """For the plain scripts. Fetching it first also keeps the download out of any time."""
    from huggingface_hub import hf_hub_download

    owner, name, file = MINILM.removeprefix("hf://").split("/", 2)
    return hf_hub_download(f"{owner}/{name}", file)


def measure(*arguments: object, watch: bool = True, allowed: tuple[int, ...] = (0,)) -> Run:
    """Run Python in a temporary folder. The benchmark ends if its status is not ``allowed``.

    Args:
        watch: Whether to sample its memory, which takes a little time from it.
    """
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            stdout=output,
        )
        while watch and process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                main = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_info().rss for p in (main, *main.children(True))))
            time.sleep(_WATCH_S)
        if process.wait() not in allowed:
            sys.exit(process.returncode)
        seconds = time.perf_counter() - start
        output.seek(0)
        return Run(seconds, peak, output.read())


def run_parts(description: str, *parts: Callable[[Path, Path], bool]) -> None:
    """Run the parts that the command line names, each with the models' folder and an empty one."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--models", type=lambda text: Path(text).resolve(), default=Path.cwd())
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = [by_name[name](arguments.models, Path(folder)) for name in arguments.parts or by_name]
    sys.exit(not all(met))
