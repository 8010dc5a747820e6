"""``web``: onnxruntime-web in headless Chromium, as one more place to measure."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.rows import EnvironmentRow, InputRow
from otxgraph.browser import packages
from otxgraph.browser.backend import Backend, WebJob
from otxgraph.browser.chromium import Browser
from otxgraph.browser.config import BACKENDS, DEFAULT_FILE, ORT, RunConfig, read_config
from otxgraph.browser.model_under_test import ModelUnderTest
from otxgraph.browser.rows import WebResult
from otxgraph.browser.server import Server
from otxgraph.browser.session import PageHost
from otxgraph.browser.spans import chrome_trace
from otxgraph.capture.file import FILE_NAME
from otxgraph.common.errors import MachineError, OtxgraphError
from otxgraph.common.files import StrPath, earlier_files, make_directory, staged, write_atomically
from otxgraph.common.progress import Progress, within
from otxgraph.common.rows import as_json
from otxgraph.report.page.view import View
from otxgraph.report.templating import REPORT_FILE
from otxgraph.runtime.benchmark import check_budget
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.machine import describe_machine
from otxgraph.runtime.runner import open_runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.explain.run import write_files

RESULT_FILE, TRACE_FILE = "web.json", "trace.json"
DEFAULT_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class WebOptions:
    """The arguments of :func:`otxgraph.web`. ``native`` runs the model outside the browser."""

    native: RunOptions
    inputs: InputOptions
    backends: str | Sequence[str]
    run_config: StrPath | None
    ort_web: StrPath
    chromium: str | Browser | None
    timeout: float
    budget: float
    ablate: bool

    def __post_init__(self) -> None:
        RunOptions(timeout=self.timeout)  # Only to check it: the limit is for pages.
        check_budget(self.budget)
        for library in self.native.session.provider_libraries:
            raise OtxgraphError(f"--provider-library {library}: a browser takes no plugins.")


def run_web(
    source: StrPath | None, options: WebOptions, output_dir: StrPath | None, progress: Progress
) -> tuple[WebResult, Analysis | None]:
    """Measure every backend. The analysis is wasm's, if its gains could be attributed."""
    warnings: list[str] = []
    config = _configure(source, options, warnings)
    given, wanted = options.chromium, options.inputs
    if unused := options.native.session.changed_attributes():
        warnings.append(f"The browser's sessions were not given {', '.join(unused)}.")
    browser = given if isinstance(given, Browser) else Browser(given)
    with ExitStack() as stack:
        server = stack.enter_context(Server())
        model: ModelUnderTest | str = "ortweb.path is not set. Name an ONNX model there"
        build = runner = None
        if ORT in config.frameworks_to_test and config.ortweb.path:
            progress("Running the model natively", 0)
            shapes = {**config.ortweb.shape, **wanted.shapes}
            try:
                runner = stack.enter_context(open_runner(config.ortweb.path, options.native))
                model = ModelUnderTest(runner, server, replace(wanted, shapes=shapes))
                warnings += runner.warnings
            except OtxgraphError as error:
                if source is not None or isinstance(error, MachineError):
                    raise
                model, runner = " ".join(str(error).split()), None
        if isinstance(model, ModelUnderTest):
            progress(f"Getting onnxruntime-web {options.ort_web}", 0.03)
            build = packages.ort_web(options.ort_web)
            warnings += config.retired_options(build)
        directory = None if output_dir is None else make_directory(output_dir)
        if browser is not given:
            stack.enter_context(browser)
        host = PageHost(browser, server, options.timeout, runner)
        job = WebJob(config, model, build, host, options.budget, wanted.seed, options.ablate)
        names = list(dict.fromkeys(config.backends_to_test))
        share = 0.9 / len(names)
        backends = [
            Backend(job, name, within(progress, 0.05 + i * share, 0.05 + (i + 1) * share))
            for i, name in enumerate(names)
        ]
        for backend in backends:
            backend.run()
    feed = model.feed if isinstance(model, ModelUnderTest) else None
    result = WebResult(
        model=config.benchmark_name or config.ortweb.path or config.tfjs.path or "",
        browser=browser.name,
        environment=EnvironmentRow.of(
            structs.replace(describe_machine(), session=options.native.session)
        ),
        inputs=list(map(InputRow.of, feed.inputs)) if feed else [],
        assumed=feed.assumed if feed else {},
        cells=[cell for backend in backends for cell in backend.cell_rows()],
        backends=[backend.row() for backend in backends],
        warnings=warnings + [warning for backend in backends for warning in backend.warnings()],
    )
    if directory:
        progress("Writing the report", 0.97)
        _write_files(directory, result, backends)
    return result, next((backend.analysis for backend in backends if backend.analysis), None)


def _write_files(directory: Path, result: WebResult, backends: Sequence[Backend]) -> None:
    """Write all of them or none. Warnings about them are added to ``result``."""
    with staged(directory) as staging:
        for backend, row in zip(backends, result.backends, strict=True):
            if backend.analysis and row.explanation:
                view = View(row.explanation, backend.analysis.history)
                result.warnings.extend(write_files(backend.analysis.capture, view, staging))
        result.warnings.extend(earlier_files(directory, staging, [FILE_NAME, REPORT_FILE]))
        spans = {title: each for backend in backends for title, each in backend.spans.items()}
        write_atomically(staging / TRACE_FILE, chrome_trace(spans))
        write_atomically(staging / RESULT_FILE, json.dumps(as_json(result)))


def _configure(model: StrPath | None, options: WebOptions, warnings: list[str]) -> RunConfig:
    """The run configuration, with the arguments in place of what it says."""
    file, backends, threads = options.run_config, options.backends, options.native.threads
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
