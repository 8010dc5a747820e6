"""``web``: onnxruntime-web in headless Chromium, as one more place to measure."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from otxgraph.browser import packages
from otxgraph.browser.backend import Backend, Job
from otxgraph.browser.chrome_trace import chrome_trace
from otxgraph.browser.chromium import Browser
from otxgraph.browser.config import BACKENDS, DEFAULT_FILE, ORT, RunConfig, read_config
from otxgraph.browser.model import Subject, load_subject
from otxgraph.browser.results import Web
from otxgraph.browser.server import Server
from otxgraph.capture import file as capture_file
from otxgraph.common.errors import MachineError, OtxgraphError
from otxgraph.common.files import (
    StrPath,
    earlier_files,
    make_directory,
    staged,
    temporary_folder,
    write_atomically,
)
from otxgraph.report.page.html import write_report
from otxgraph.report.templating import REPORT_FILE
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S, check_budget, within
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.runner import Progress, describe_machine, open_runner, silent
from otxgraph.runtime.specs import RunOptions

RESULT_FILE, TRACE_FILE = "web.json", "trace.json"
DEFAULT_TIMEOUT_S = 120.0


def web(
    model: StrPath | None = None,
    *,
    backends: str | Sequence[str] = (),
    run_config: StrPath | None = None,
    ort_web: StrPath = packages.ORT_WEB_VERSION,
    chromium: str | Browser | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    python: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
    budget: float = DEFAULT_BUDGET_S,
    ablate: bool = False,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Web:
    """Time a model in the browser at each level, and check its outputs against native ORT.

    A backend, level or framework that fails is a row of the result, not an exception. Arguments
    override the run configuration, and those not listed are as for :func:`otxgraph.explain`.

    Args:
        backends: Of ``wasm`` (the default), ``webgl`` and ``webgpu``.
        run_config: A configuration of onnxruntime-web-benchmark. With no model either,
            ``run_config.json`` is read.
        ort_web: A version or tag of onnxruntime-web on npm, or the folder of a local build.
        chromium: The browser's program. By default ``OTXGRAPH_CHROMIUM``, or one on PATH.
        python: The interpreter whose ONNX Runtime gives the reference outputs and the graphs.
        timeout: Seconds after which a silent page counts as hung.
        budget: Seconds of timing per backend.
        output_dir: Where to write ``web.json``, ``trace.json``, and for wasm ``report.html`` and
            the capture.

    Raises:
        OtxgraphError: ``model`` or another argument is unusable, or the browser does not start.
    """
    native = RunOptions("cpu", threads=threads, python=python)
    RunOptions(timeout=timeout)  # Only to check it: the limit is for pages.
    check_budget(budget)
    warnings: list[str] = []
    config = _configure(model, run_config, backends, threads, warnings)
    browser = chromium if isinstance(chromium, Browser) else Browser(chromium)
    with ExitStack() as stack:
        server = stack.enter_context(Server())
        subject: Subject | str = "ortweb.path is not set. Name an ONNX model there"
        build = None
        if ORT in config.frameworks_to_test and config.ortweb.path:
            progress("Running the model natively", 0)
            wanted = InputOptions(
                dims or {}, {**config.ortweb.shape, **(shapes or {})}, inputs, seed
            )
            try:
                runner = stack.enter_context(open_runner(config.ortweb.path, native))
                subject = load_subject(runner, server, wanted)
                warnings += runner.warnings
            except OtxgraphError as error:
                if model is not None or isinstance(error, MachineError):
                    raise
                subject = " ".join(str(error).split())
        if isinstance(subject, Subject):
            progress(f"Getting onnxruntime-web {ort_web}", 0.03)
            build = packages.ort_web(ort_web)
            warnings += _retired(config, build)
        directory = None if output_dir is None else make_directory(output_dir)
        if browser is not chromium:
            stack.enter_context(browser)
        job = Job(
            config=config,
            subject=subject,
            build=build,
            server=server,
            new_page=partial(browser.page, server, timeout),
            browser=f"Chromium {browser.version}",
            folder=stack.enter_context(temporary_folder()),
            budget=budget,
            seed=seed,
            ablate=ablate,
            warnings=warnings,
        )
        names = list(dict.fromkeys(config.backends_to_test))
        share = 0.9 / len(names)
        runs = [
            Backend(job, name, within(progress, 0.05 + i * share, 0.05 + (i + 1) * share))
            for i, name in enumerate(names)
        ]
        for run in runs:
            run.run()
    feed = subject.feed if isinstance(subject, Subject) else None
    result = Web(
        config.benchmark_name or config.ortweb.path or config.tfjs.path or "",
        job.browser,
        describe_machine(),
        warnings,
        feed.inputs if feed else [],
        feed.assumed if feed else {},
        [run.result for run in runs],
    )
    if directory:
        progress("Writing the report", 0.97)
        with staged(directory) as staging:
            for run in runs:
                if run.capture and run.result.explanation:
                    capture_file.save_capture(run.capture, staging / capture_file.FILE_NAME)
                    warnings += write_report(run.result.explanation, staging)
            warnings += earlier_files(directory, staging, [capture_file.FILE_NAME, REPORT_FILE])
            write_atomically(staging / TRACE_FILE, chrome_trace(job.spans))
            write_atomically(staging / RESULT_FILE, json.dumps(result.to_dict()))
    return result


def _configure(
    model: StrPath | None,
    file: StrPath | None,
    backends: str | Sequence[str],
    threads: int | None,
    warnings: list[str],
) -> RunConfig:
    if model is None and file is None:
        if not os.path.exists(DEFAULT_FILE):
            raise OtxgraphError(
                f"{DEFAULT_FILE}: no such file. Give a MODEL, or --run_config FILE."
            )
        file = DEFAULT_FILE
    config = RunConfig() if file is None else read_config(file, warnings)
    if model is not None:
        config.ortweb.path, config.benchmark_name = os.fspath(model), None
        config.frameworks_to_test.append(ORT)
    given = [backends] if isinstance(backends, str) else backends
    for name in (names := [name.strip() for each in given for name in each.split(",")]):
        if name not in BACKENDS:
            raise OtxgraphError(f"--backend {name}: must be one of {', '.join(BACKENDS)}.")
    config.backends_to_test = names or config.backends_to_test
    if threads is not None:
        config.ortweb.wasm.num_threads = config.tfjs.wasm.num_threads = threads
    return config


def _retired(config: RunConfig, build: Path) -> list[str]:
    """Options that the file may set, but this build has lost."""
    chooses = isinstance(config.ortweb.wasm.simd, bool) and "wasm" in config.backends_to_test
    if chooses and all("simd" in file.name for file in build.glob("*.wasm")):
        return [
            "ortweb.wasm.simd no longer chooses a build: since 1.19 there is only one, with SIMD."
        ]
    return []
