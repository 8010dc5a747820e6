"""``bench`` and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from otxgraph.analysis.bench import BenchResult, BenchRow, OptimizerCost
from otxgraph.capture.records import Environment, Failure
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.model.forms import AnyModel
from otxgraph.report.frames import DataFrame, OptionalFrame, PublicResult, dataset_frame, frame
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S
from otxgraph.runtime.deployed import SessionArguments, deployed
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.bench import run_bench
from otxgraph.workflows.job import job_for


@dataclass(frozen=True)
class Bench(PublicResult):
    """Latency, throughput, load time and memory at each level.

    Attributes:
        model: The model as it was named.
        environment: The ORT version, provider and machine.
        failure: The first level that did not work, if any. The results end before it.
        warnings: What to know before relying on the result.
    """

    model: str
    environment: Environment = field(repr=False)
    failure: Failure | None
    warnings: list[str]
    _result: BenchResult = field(repr=False)

    @property
    def levels(self) -> DataFrame:
        """One row per level, with its gain over ``disable``."""
        return frame(self._result.levels, BenchRow)

    @property
    def optimizers(self) -> DataFrame:
        """One row per transformer, with the time that it takes of loading, the slowest first."""
        return frame(self._result.optimizers, OptimizerCost)

    @property
    def dataset(self) -> OptionalFrame:
        """For a :class:`otxgraph.Model`: accuracy, agreement, latency and memory per level."""
        return dataset_frame(self._result.dataset)


def bench(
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
    budget: float = DEFAULT_BUDGET_S,
    progress: Progress = silent,
    **session: Unpack[SessionArguments],
) -> Bench:
    """Time a model at every level, without the profiler, and weigh loading it.

    The arguments are those of :func:`otxgraph.explain`. Loading is not part of ``budget``.

    Raises:
        OtxgraphError: The model or an argument is unusable, or the baseline does not run.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, timeout, custom_ops
    )
    options = deployed(options, **session)
    job = job_for(model, options, InputOptions(dims or {}, shapes or {}, inputs, seed))
    result = run_bench(job, budget, progress)
    return Bench(result.model, result.environment, result.failure, result.warnings, result)
