"""``web`` and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

from msgspec.structs import astuple

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.api.explain import Explanation
from otxgraph.browser import packages
from otxgraph.browser.chromium import Browser
from otxgraph.browser.rows import WebResult
from otxgraph.browser.run import DEFAULT_TIMEOUT_S, WebOptions, run_web
from otxgraph.capture.records import Environment
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.model.forms import AnyModel, as_source
from otxgraph.report.frames import ESTIMATE_COLUMNS, DataFrame, PublicResult, frame
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S
from otxgraph.runtime.deployed import SessionArguments, deployed
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import RunOptions

_CELL_COLUMNS = (
    "framework backend level status message version threads nodes same_as latency_us "
    f"{ESTIMATE_COLUMNS} runs outputs"
)


@dataclass(frozen=True)
class Web(PublicResult):
    """A model's times in the browser, in microseconds per inference."""

    model: str
    browser: str
    environment: Environment = field(repr=False)
    warnings: list[str]
    _result: WebResult = field(repr=False)
    _analysis: Analysis | None = field(repr=False, compare=False)

    @property
    def cells(self) -> DataFrame:
        """One row per framework, backend and level, with its latency or why it has none."""
        return frame(self._result.cells, _CELL_COLUMNS)

    @cached_property
    def explanation(self) -> Explanation | None:
        """The gains of ORT's rewrites on wasm, as :func:`otxgraph.explain` gives them."""
        return Explanation.of(self._analysis) if self._analysis else None


def web(
    model: AnyModel | None = None,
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
    **session: Unpack[SessionArguments],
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
    options = WebOptions(
        deployed(RunOptions("cpu", threads=threads, python=python), **session),
        InputOptions(dims or {}, shapes or {}, inputs, seed),
        backends,
        run_config,
        ort_web,
        chromium,
        timeout,
        budget,
        ablate,
    )
    found, analysis = run_web(
        None if model is None else as_source(model), options, output_dir, progress
    )
    environment = Environment(*astuple(found.environment))
    return Web(found.model, found.browser, environment, found.warnings, found, analysis)
