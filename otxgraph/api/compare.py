"""``compare``, its baselines and its result."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from otxgraph.analysis.compare.gates import parse_gates
from otxgraph.analysis.compare.rows import CompareResult
from otxgraph.analysis.statistics import Estimate
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.model.forms import AnyModel, as_source
from otxgraph.report.frames import ESTIMATE_COLUMNS, DataFrame, PublicResult, frame
from otxgraph.report.words.compare import failure_text
from otxgraph.runtime.benchmark import DEFAULT_BUDGET_S
from otxgraph.runtime.deployed import SessionArguments, run_options
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.compare import run as workflow
from otxgraph.workflows.job import Job

_FUSION = f"kind sites optimizers instead blocker remedy places {ESTIMATE_COLUMNS}"


@dataclass(frozen=True)
class Comparison(PublicResult):
    """B against A. Times are microseconds per inference, and a gain is time that B saves."""

    _result: CompareResult = field(repr=False)

    @property
    def passed(self) -> bool:
        """Whether no gate failed."""
        return all(gate.status != "fail" for gate in self._result.gates)

    @property
    def total(self) -> Estimate | None:
        """The unprofiled gain, or None if the sides are not comparable in time."""
        total = self._result.total
        return Estimate(total.gain_us, total.low_us, total.high_us) if total else None

    @property
    def lost(self) -> DataFrame:
        """One row per kind of fusion that only A has, and per blocker in B."""
        return frame(self._result.lost, _FUSION)

    @property
    def gained(self) -> DataFrame:
        """One row per kind of fusion that only B has, and per blocker in A."""
        return frame(self._result.gained, _FUSION)

    @property
    def gains(self) -> DataFrame:
        """Every node's time, by cause and kind. With the remainder, it adds up to the total."""
        columns = f"cause kind nodes_a nodes_b before_us after_us {ESTIMATE_COLUMNS}"
        return frame(self._result.gains, columns)

    @property
    def gates(self) -> DataFrame:
        """One row per gate."""
        return frame(self._result.gates, "gate status message")

    @property
    def warnings(self) -> list[str]:
        """What to know before relying on the result."""
        return list(self._result.warnings)


def compare(
    a: AnyModel,
    b: AnyModel | None = None,
    *,
    fail_on: str | Sequence[str] = (),
    provider: str | Sequence[str] = "auto",
    python: str | Sequence[str | None] | None = None,
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    budget: float = DEFAULT_BUDGET_S,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
    **session: Unpack[SessionArguments],
) -> Comparison:
    """Find the fusions that B lost and gained against A, and what that did to its latency.

    A model that is compared with a capture or a baseline takes its shapes, threads and seed from
    it, unless they are given. Arguments not listed are those of :func:`otxgraph.explain`.

    Args:
        a: A model, a capture or a baseline.
        b: Likewise. If None it is ``a`` again, and a single ``python`` is B's alone.
        fail_on: Gates: ``lost-fusion``, ``slower=5%``, ``outputs``.
        provider: One for both sides, or A's and B's.
        python: Likewise. None is the Python that runs otxgraph.
        output_dir: Where to write the result as HTML, Markdown and JSON.
        **session: For both sides, but ``session_options`` may be A's and B's, like ``python``.

    Raises:
        OtxgraphError: A side or an argument is unusable.
    """
    options = RunOptions(
        "auto", device_id, provider_options or {}, threads, None, timeout, custom_ops
    )
    job = Job(as_source(a), options, InputOptions(dims or {}, shapes or {}, inputs, seed or 0))
    other = None if b is None else as_source(b)
    gates, jobs = parse_gates(fail_on), workflow.jobs_for(job, other, provider, python, **session)
    return Comparison(workflow.compare(jobs, gates, seed is not None, budget, output_dir, progress))


def save_baseline(
    model: AnyModel,
    path: StrPath,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    budget: float = DEFAULT_BUDGET_S,
    progress: Progress = silent,
    **options: Any,
) -> list[str]:
    """Write a small file of a model's or a capture's fusions, times and outputs.

    The arguments are those of :func:`otxgraph.explain`.

    Returns:
        Warnings about the recording.

    Raises:
        OtxgraphError: The model or an argument is unusable, or ``path`` is some other file.
    """
    job = Job(
        as_source(model),
        run_options(**options),
        InputOptions(dims or {}, shapes or {}, inputs, seed),
    )
    return workflow.save_baseline(job, Path(path), budget, progress)


def assert_no_regression(
    before: AnyModel,
    after: AnyModel,
    fail_on: str | Sequence[str] = ("lost-fusion", "outputs"),
    **options: Any,
) -> Comparison:
    """For tests: :func:`compare`, which raises if a gate fails and warns if one cannot judge.

    Without a gate on time, the least possible time is spent on timing.

    Raises:
        AssertionError: A gate failed. The message has each lost fusion's node and blocker.
    """
    __tracebackhide__ = True
    gates = parse_gates(fail_on)
    if not gates:
        raise OtxgraphError("fail_on: is empty, so nothing could fail. Name a gate.")
    if all(gate.name != "slower" for gate in gates):
        options.setdefault("budget", 0)
    result = compare(before, after, fail_on=fail_on, **options)
    if not result.passed:
        raise AssertionError(failure_text(result._result))
    for gate in result._result.gates:
        if gate.status == "unknown":
            warnings.warn(f"{gate.gate} was not judged. {gate.message}", stacklevel=2)
    return result
