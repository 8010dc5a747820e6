"""``trace`` and its result."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from otxgraph.analysis.trace import rows
from otxgraph.analysis.trace.totals import Totals
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.common.rows import Row, as_json
from otxgraph.report.frames import DataFrame, PublicResult, frame
from otxgraph.workflows.trace.run import run_trace

Paths = StrPath | Iterable[StrPath]

_GAIN_COLUMNS = (
    "kind optimizers certain sites gain_us low_us high_us verdict before_us after_us "
    "host_before_us host_after_us launches_before launches_after"
)

if TYPE_CHECKING:
    from otxgraph.model.forms import AnyModel


@dataclass(frozen=True)
class Trace(PublicResult):
    """What some recordings hold. Times are summed over each file.

    Attributes:
        attribution: The gains from the first ORT profile to the second, given their graphs.
        warnings: What to know before relying on the result.
    """

    attribution: dict[str, Any] | None = field(repr=False)
    warnings: list[str]
    _result: rows.TraceResult = field(repr=False)

    @property
    def format(self) -> str:
        """``ort``, ``ncu``, ``nsys`` or ``tensorrt``; several are joined by ``+``."""
        return self._result.format

    @property
    def kernel_us(self) -> float | None:
        """The time of all kernels, copies and memsets; None if none was timed."""
        return self._result.kernel_us

    @property
    def recordings(self) -> DataFrame:
        """One row per recording. The other tables' ``recording`` is its index."""
        return _frame(self._result.recordings, rows.RecordingRow)

    @property
    def nodes(self) -> DataFrame:
        """One row per graph node."""
        return _frame(self._result.nodes, rows.NodeTotal)

    @property
    def kernels(self) -> DataFrame:
        """One row per kernel and the node that launched it."""
        return _frame(self._result.by_kernel, rows.KernelTotal)

    @property
    def ranges(self) -> DataFrame:
        """One row per API function, NVTX range or step of loading a session."""
        return _frame(self._result.ranges, rows.RangeTotal)

    @property
    def gains(self) -> DataFrame:
        """One row per kind of rewrite; empty without an attribution."""
        attribution = self._result.attribution
        return frame(attribution.gains if attribution else [], _GAIN_COLUMNS)


def trace(
    *files: Paths,
    model: "AnyModel | Iterable[AnyModel] | None" = None,
    python: str | None = None,
    progress: Progress = silent,
) -> Trace:
    """Read recordings of ORT, Nsight Compute, Nsight Systems or TensorRT. No model is run.

    Args:
        files: Each format is recognised by content. Files of one run are joined.
        model: The model that was profiled, or the saved graph of each profile in turn. With two
            ORT profiles, their difference is attributed to the rewrites between them.
        python: A Python whose ONNX Runtime optimizes ``model`` as the profiled one did.
        progress: Called with a stage and the share of it that is done.

    Raises:
        OtxgraphError: A file is unusable, or does not belong with the others.
    """
    paths = [path for each in files for path in _listed(each)]
    models = []
    if model is not None:  # A profile by itself is read without onnx, which is slow to import.
        from otxgraph.model.forms import as_sources

        models = as_sources(model)
    result = run_trace(paths, models, python, progress, _sum_engines)
    return Trace(as_json(result.attribution), result.warnings, result)


def _listed(paths: Paths) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _sum_engines(paths: list[Path], model: StrPath | None) -> list[Totals]:
    from otxgraph.trt.workflows.engines import sum_engines  # Slow to import, and seldom needed.

    return sum_engines(paths, model)


def _frame(found: Sequence[Row], kind: type[Row]) -> DataFrame:
    table = frame(found, " ".join(kind.__struct_fields__))
    figures = [name for name in table.columns if name.endswith(("_percent", "_bytes"))]
    return table.astype(dict.fromkeys(figures, "float64"))
