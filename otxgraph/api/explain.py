"""``explain``, ``open_capture`` and their result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

from msgspec.structs import replace

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.pair_rows import LayerRow
from otxgraph.analysis.attribution.rows import (
    ExplanationResult,
    HotSpotRow,
    KernelRow,
    ModuleRow,
    OutputsVerdict,
)
from otxgraph.analysis.statistics import Estimate
from otxgraph.api.diff import Diff
from otxgraph.capture.file import read_capture
from otxgraph.capture.records import Capture
from otxgraph.capture.source import without_source
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.model.forms import AnyModel
from otxgraph.report.explanation import explanation_result, explanation_warnings
from otxgraph.report.frames import (
    ESTIMATE_COLUMNS,
    DataFrame,
    OptionalFrame,
    dataset_frame,
    frame,
)
from otxgraph.report.page.view import View
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S
from otxgraph.runtime.deployed import SessionArguments
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.explain.run import run_explain, write_files
from otxgraph.workflows.job import job_for
from otxgraph.workflows.pair.jobs import is_twice, options_for_both
from otxgraph.workflows.pair.run import run_pair

_TIMES = (
    f"{ESTIMATE_COLUMNS} before_us after_us kernel_before_us kernel_after_us launches_before "
    "launches_after idle_before_us idle_after_us"
)


@dataclass(frozen=True)
class Explanation(Diff):
    """A :class:`Diff` with what each change gained. Times are microseconds per inference."""

    _analysis: Analysis = field(repr=False)

    @classmethod
    def of(cls, source: Capture | Analysis) -> "Explanation":
        analysis = Analysis(source) if isinstance(source, Capture) else source
        capture, warnings = analysis.capture, explanation_warnings(analysis)
        about = capture.model, capture.file_nodes, capture.environment, capture.failure
        other = capture.pair.model if capture.pair else None
        return cls(*about, warnings, analysis.history, analysis, other=other)

    @cached_property
    def _result(self) -> ExplanationResult:
        return replace(explanation_result(self._analysis), warnings=self.warnings)

    @property
    def _measured(self) -> Analysis:
        return self._analysis

    @property
    def total(self) -> Estimate:
        """The unprofiled gain from ``disable`` to the deployed level, or the last that works."""
        return self._analysis.account.total

    @property
    def remainder(self) -> Estimate:
        """The part of the total that no row of :attr:`gains` explains."""
        return self._analysis.account.remainder

    @property
    def outputs_verdict(self) -> OutputsVerdict:
        """Whether every level gave the baseline's outputs."""
        return self._analysis.outputs_verdict

    @property
    def levels(self) -> DataFrame:
        """One row per level, with its latency."""
        columns = "kernel_us launches unattributed_us idle_us bound percentiles_us"
        return frame(self._result.levels, f"level nodes latency_us {columns}")

    @property
    def gains(self) -> DataFrame:
        """One row per kind of rewrite, the largest effect first."""
        columns = f"level kind optimizers sites {_TIMES} readers_us why mechanism switch disable"
        return frame(self._result.gains, f"{columns} method")

    @property
    def by_optimizer(self) -> DataFrame:
        """The rows of :attr:`gains`, summed by their optimizers."""
        return frame(self._result.by_optimizer, f"optimizers sites {ESTIMATE_COLUMNS}")

    @property
    def by_level(self) -> DataFrame:
        """The rows of :attr:`gains`, summed by level."""
        return frame(self._result.by_level, f"level sites {ESTIMATE_COLUMNS} end_to_end")

    @property
    def what_if(self) -> DataFrame:
        """One row per item of ``disable``, with its gain over the last level."""
        columns = "latency_us changed nodes sites lost instead same_outputs failure disable"
        return frame(self._result.what_if, f"optimizers {ESTIMATE_COLUMNS} {columns}")

    @property
    def rewrites(self) -> DataFrame:
        """One row per place that changed, with its own gain."""
        columns = f"level kind optimizers scope before after gain_row {_TIMES} readers_us"
        return frame(
            self._result.rewrites, f"{columns} module_class source method own_sqnr_db total_sqnr_db"
        )

    @property
    def keep_in_float32(self) -> DataFrame:
        """For a quantized or float16 ``other``: the layers to keep, the best trade first."""
        pair = self._result.pair
        return frame(pair.keep_in_float32 if pair else [], LayerRow)

    @property
    def clusters(self) -> DataFrame:
        """One row per cluster of the baseline, with its gain and its time before and after."""
        columns = f"anchor op scope nodes elementwise {_TIMES} unfused_us unfused_rank"
        return frame(self._result.clusters, f"{columns} module_class source")

    @property
    def hot_spots(self) -> DataFrame:
        """What runs at the last level, slowest first, with the repeats of a layer together."""
        return frame(self._result.hot_spots, HotSpotRow)

    @property
    def modules(self) -> DataFrame:
        """The time of each module's own nodes, before and after."""
        return frame(self._result.modules, ModuleRow)

    @property
    def kernels(self) -> DataFrame:
        """The device work of one inference at each measured level, in launch order."""
        return frame(self._result.kernels, KernelRow)

    @property
    def dataset(self) -> OptionalFrame:
        """For a :class:`otxgraph.Model`: accuracy, agreement, latency and memory per level."""
        return dataset_frame(self._analysis.capture.dataset)

    def _repr_html_(self) -> str:
        from otxgraph.report.notebook import explanation_html

        return explanation_html(View(self._result, self._history))


def open_capture(path: StrPath) -> Explanation:
    """Analyse a saved capture: its file, or the directory that ``explain`` wrote. Needs no ORT.

    Raises:
        OtxgraphError: It is missing, damaged, or from a newer otxgraph.
    """
    return Explanation.of(read_capture(path))


def explain(
    model: AnyModel,
    other: AnyModel | None = None,
    *,
    provider: str | Sequence[str] = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    python: str | Sequence[str | None] | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    budget: float | None = DEFAULT_BUDGET_S,
    ablate: bool = False,
    disable: Sequence[str] = (),
    ncu: bool = False,
    source: bool = True,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
    **session: Unpack[SessionArguments],
) -> Explanation:
    """Measure what ORT's optimization gains on a model, and which rewrites gain it.

    Given ``other``, or two of ``provider``, ``python`` or ``session_options``, explain what that
    change does to the time and to the outputs. The levels are then ``before`` and ``after``.

    Args:
        model: A path, ``hf://OWNER/REPO/FILE``, ``example:NAME``, a ``ModelProto``, its bytes or
            an ``onnx_ir.Model``. A :class:`otxgraph.Model` is timed on its first sample, and its
            dataset is scored at every level.
        other: A second model, which is given the first one's inputs.
        provider: ``auto`` (CUDA if it starts, else the CPU), ``cpu``, ``cuda``, ``webgpu`` or
            ORT's own name for one.
        device_id: The GPU, as CUDA numbers it.
        provider_options: Passed to the provider.
        threads: Intra-op threads; ORT's default if None.
        dims: Sizes of symbolic dimensions.
        shapes: Whole shapes of inputs.
        inputs: A file or a folder as for ``--inputs``, or values by name: an array, a list for a
            sequence, a dict for a map. Inputs that it lacks are generated.
        seed: For generated inputs and the order of runs.
        python: The interpreter whose ONNX Runtime is measured.
        custom_ops: Shared libraries of custom operators that the model uses.
        timeout: Seconds after which a silent worker counts as hung.
        budget: The most seconds to spend on timing; it stops sooner once the gains are settled.
            None fits it to the model, as the command does.
        ablate: Also time the optimizers one by one, as a check on the profiles.
        disable: Optimizers to try the model without, one item at a time. An item may join several
            with commas.
        ncu: Also read each kernel's hardware counters with Nsight Compute.
        source: Whether to keep the classes, files and lines of code that the model records.
        output_dir: Where to write ``report.html`` and the capture. Nothing is written if None.
        progress: Called with the current stage and the fraction done.
        **session: The session that you deploy, if it is not ORT's default. ``level`` is the last
            one looked at, ``session_config`` has configuration entries, ``without`` optimizers
            to disable, ``fix_dim`` sizes for ORT to take as fixed, and ``provider_library``
            plugin providers. ``session_options`` is a ``session_options.json``, a dict with its
            keys, or an ``onnxruntime.SessionOptions``; the other arguments override it.

    Raises:
        OtxgraphError: The model or an argument is unusable, or the baseline does not run.
    """
    options = RunOptions(
        "auto", device_id, provider_options or {}, threads, None, timeout, custom_ops
    )
    first, second = options_for_both(options, provider, python, **session)
    wanted = InputOptions(dims or {}, shapes or {}, inputs, seed)
    job = job_for(model, first, wanted)
    if other is None and not any(map(is_twice, (provider, python, session.get("session_options")))):
        analysis = run_explain(
            job, budget, progress, ablate=ablate, disable=disable, ncu=ncu, directory=output_dir
        )
    elif ablate or disable or ncu:
        raise OtxgraphError(
            "--ablate, --disable and --ncu explain one model's levels. Drop them, or the second "
            "model or options."
        )
    else:
        jobs = job, job_for(model if other is None else other, second, wanted)
        analysis = run_pair(jobs, budget, progress, output_dir)
    if not source:
        analysis = Analysis(without_source(analysis.capture))
    explanation = Explanation.of(analysis)
    if output_dir is not None:
        view = View(explanation._result, analysis.history)
        explanation.warnings.extend(write_files(analysis.capture, view, output_dir))
    return explanation
