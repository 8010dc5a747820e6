"""Size and time of the page for MiniLM and Piper, beside Graphviz drawing the whole model plainly.

    python benchmarks/report.py [MINILM_CAPTURE PIPER_CAPTURE]
    python benchmarks/report.py --exports MODEL...

Without captures it makes them first. ``--exports`` takes PyTorch exports with stack traces instead,
and gives each page's size and the share of the nodes' time that has a source line. Exits 1 if a
target is missed.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import MINILM
from playwright.sync_api import sync_playwright

import otxgraph
from otxgraph.report.drawing import dot
from otxgraph.report.drawing.scene import Member, neighbourhood
from otxgraph.report.page import html
from otxgraph.report.page.view import View
from otxgraph.report.templating import REPORT_FILE

PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Name, model, sizes, and the most megabytes and seconds allowed.
MODELS = [
    ("MiniLM", MINILM, {"sequence_length": 32}, 1, 3),
    ("Piper", PIPER, {"phonemes": 16}, 3, 10),
]
PLAIN_LIMIT_S = 30
EXPORT_MB, WITH_SOURCE = 3, 0.95


def write_s(capture: Path, folder: Path) -> float:
    """From the capture's file to the page's, the analysis included."""
    start = time.perf_counter()
    explanation = otxgraph.open_capture(capture)
    html.write_report(View(explanation._result, explanation._history), folder)
    return time.perf_counter() - start


def load_s(page: Path) -> float:
    """Until Chromium has run the script and painted a frame."""
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.goto(page.as_uri())
        painted = "new Promise(r => requestAnimationFrame(() => setTimeout(r)))"
        return tab.evaluate(f"{painted}.then(() => performance.now())") / 1e3


def plain_s(capture: Path) -> float:
    """One Graphviz drawing of the unoptimized graph, stopped at ``PLAIN_LIMIT_S``."""
    graph = otxgraph.open_capture(capture).graph("disable")
    members = [Member(name, op) for name, op in graph.nodes(data="op")]
    source = dot.source("", [("", neighbourhood(graph, members))]).encode()
    start = time.perf_counter()
    try:
        subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, timeout=PLAIN_LIMIT_S)
    except subprocess.TimeoutExpired:
        return PLAIN_LIMIT_S
    return time.perf_counter() - start


def main(captures: list[str]) -> bool:
    missed = False
    for index, (name, model, dims, most_mb, most_s) in enumerate(MODELS):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            capture = Path(captures[index]) if captures else folder
            if not captures:
                otxgraph.explain(
                    model, provider="cpu", threads=1, dims=dims, budget=0, output_dir=folder
                )
            plain = plain_s(capture)
            written, page = write_s(capture, folder), folder / REPORT_FILE
            megabytes, loaded = page.stat().st_size / 1e6, load_s(page)
        stopped = ", stopped unfinished" if plain == PLAIN_LIMIT_S else ""
        print(
            f"{name}: {megabytes:.2f} MB, written in {written:.2f} s, loaded in {loaded:.2f} s. "
            f"Writing takes {written / plain:.2f} times plain Graphviz's {plain:.1f} s{stopped}."
        )
        missed |= megabytes >= most_mb or written + loaded >= most_s
    return missed


def exports(models: list[str]) -> bool:
    missed = False
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            result = otxgraph.explain(model, provider="cpu", threads=1, budget=0, output_dir=folder)
            megabytes = (Path(folder) / REPORT_FILE).stat().st_size / 1e6
        spots = result.hot_spots
        share = spots["time_us"][spots["source"].notna()].sum() / spots["time_us"].sum()
        print(f"{model}: {megabytes:.2f} MB; {share:.2%} of the nodes' time has a source line.")
        missed |= megabytes >= EXPORT_MB or share < WITH_SOURCE
    return missed


if __name__ == "__main__":
    sys.exit(exports(sys.argv[2:]) if sys.argv[1:2] == ["--exports"] else main(sys.argv[1:]))
