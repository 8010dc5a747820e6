"""``advise`` and its result."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from otxgraph.analysis.advice import AdviceResult, AppliedRow
from otxgraph.capture.records import Environment
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, temporary_folder
from otxgraph.common.progress import Progress, silent
from otxgraph.model.forms import AnyModel, as_source
from otxgraph.model.sources import ort_format_file
from otxgraph.report.frames import DataFrame, PublicResult, frame
from otxgraph.runtime.deployed import SessionArguments, deployed
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.advise.apply import Allowed
from otxgraph.workflows.advise.run import run_advise
from otxgraph.workflows.job import Job

_REMEDY_COLUMNS = (
    "remedy kinds outcome advice gain_us low_us high_us nodes fires stops interface detail"
)


@dataclass(frozen=True)
class Advice(PublicResult):
    """The fusions that ORT missed, and what became of each remedy.

    Attributes:
        default_us: The latency with ORT's defaults. None if nothing was timed.
    """

    model: str
    environment: Environment = field(repr=False)
    warnings: list[str]
    default_nodes: int | None
    default_us: float | None
    _result: AdviceResult = field(repr=False)

    @property
    def applied(self) -> AppliedRow | None:
        """None without ``apply``."""
        return self._result.applied

    @property
    def missed(self) -> DataFrame:
        """One row per miss, the most time at stake first."""
        misses = self._result.missed
        table = frame(
            misses, "optimizer sites status remedy stake_us nodes scope module_class source hint"
        )
        blockers = frame((miss.blocker for miss in misses), "code node message")
        return table.iloc[:, :3].join([blockers, table.iloc[:, 3:]])

    @property
    def not_searched(self) -> list[str]:
        """The session's optimizers for which there is no miss rule."""
        return self._result.not_searched

    @property
    def remedies(self) -> DataFrame:
        """One row per remedy tried, the largest gain first."""
        return frame(self._result.remedies, _REMEDY_COLUMNS)


def advise(
    model: AnyModel,
    *,
    provider: str = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    timing: bool = True,
    budget: float | None = None,
    apply: bool = False,
    allow_interface_change: bool = False,
    allow_lossy: bool = False,
    min_sqnr: float | None = None,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
    **session: Unpack[SessionArguments],
) -> Advice:
    """Find the fusions that nearly apply to a model, prove what blocks each, and try remedies.

    The other arguments are those of :func:`otxgraph.explain`.

    Args:
        timing: Apply, check and time each remedy. Without it the model is never run.
        budget: Seconds to spend on remedies, by default 45. With ``apply`` it is for the whole
            call, by default 80 and more for a model of over 200 MB.
        apply: Search for a faster model, and write it to ``output_dir`` if there is one.
        allow_interface_change: Let ``apply`` fix the sizes of inputs and drop outputs.
        allow_lossy: Let ``apply`` quantize, and make other changes that move the outputs.
        min_sqnr: What the worst output must then reach, in dB. By default 30.
        output_dir: Where to write ``advice.json``, and the model. Nothing is written if None.

    Raises:
        OtxgraphError: The model or an argument is unusable, or the model does not run.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, timeout, custom_ops
    )
    options = deployed(options, **session)
    job = Job(as_source(model), options, InputOptions(dims or {}, shapes or {}, inputs, seed))
    with temporary_folder() as folder:
        if ort_format_file(job.model, folder):
            raise OtxgraphError(
                f"{os.fspath(job.model)}: is in ORT's own format, which cannot be edited. Give "
                "the .onnx file it was made from."
            )
    allowed = Allowed.of(allow_interface_change, allow_lossy, min_sqnr)
    found = run_advise(job, timing, budget, apply, allowed, output_dir, progress)
    default = found.default_nodes, found.default_us
    return Advice(found.model, found.environment, found.warnings, *default, found)
