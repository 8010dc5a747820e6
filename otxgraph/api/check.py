"""``check`` and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Unpack

import msgspec

from otxgraph.analysis.check.rows import CheckResult, Reproducer, Verdict, Workaround
from otxgraph.analysis.outputs import ComparisonRow, Tolerance
from otxgraph.capture.records import Environment, Failure, Input
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.common.rows import as_json
from otxgraph.model.forms import AnyModel
from otxgraph.model.graph import SourceLine
from otxgraph.report.frames import DataFrame, OptionalFrame, PublicResult, dataset_frame, frame
from otxgraph.runtime.deployed import SessionArguments, deployed
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.check.run import run_check
from otxgraph.workflows.job import job_for


@dataclass
class Check(PublicResult):
    """Whether optimization changes what a model computes, and if so who does it and where.

    Attributes:
        model: The model as it was named.
        verdict: That of the first level with a fault; else ``same`` or ``nondeterministic``.
        first_level: The first level with a fault.
        culprits: A minimal set of optimizers whose disabling repairs the workaround's level.
        alternatives: Optimizers that can be disabled in a culprit's place.
        first_tensor: The first tensor that differs on the way to a wrong output.
        failure: Why ``first_level`` does not run, if it does not.
        unstable: Outputs that vary from run to run without optimization, and were not compared.
        random_nodes: The nodes that draw random numbers.
        found_with: If the fault showed only at other sizes or in another branch, what was changed.
        source: The line of Python behind the fault, if the export has stack traces.
        warnings: What to know before relying on the result.
    """

    model: str
    verdict: Verdict
    environment: Environment = field(repr=False)
    inputs: list[Input] = field(repr=False)
    assumed: dict[str, int] = field(repr=False)
    first_level: str | None
    culprits: list[str]
    alternatives: dict[str, list[str]]
    workaround: Workaround | None = field(repr=False)
    first_tensor: str | None
    failure: Failure | None
    reproducer: Reproducer[dict[str, str]] | None = field(repr=False)
    unstable: list[str]
    random_nodes: list[dict[str, str]] = field(repr=False)
    warnings: list[str]
    found_with: str | None = field(default=None, repr=False, kw_only=True)
    source: SourceLine | None = field(default=None, repr=False, kw_only=True)
    _result: CheckResult = field(repr=False)

    @property
    def dataset(self) -> OptionalFrame:
        """For an :class:`otxgraph.Model`, one row per level with its scores over the dataset."""
        return dataset_frame(self._result.dataset)

    @property
    def outputs(self) -> DataFrame:
        """One row per level and output."""
        rows = (
            as_json(found) | {"level": level.level, "output": name}
            for level in self._result.levels
            for name, found in level.outputs.items()
        )
        table = frame(rows, " ".join(["level", "output", *ComparisonRow.__struct_fields__]))
        for name in ("shape", "baseline_shape"):
            table[name] = table[name].map(tuple, na_action="ignore")
        return table

    @property
    def places(self) -> DataFrame:
        """One row per place that makes or passes on the error, in the order they are computed."""
        rows = (
            as_json(place)
            | {
                "optimizers": place.optimizers,
                "max_abs": place.total.max_abs,
                "own_max_abs": place.own_max_abs,
                "right": place.reference.right if place.reference else None,
            }
            for place in self._result.places
        )
        columns = "tensor level origin optimizers max_abs own_max_abs right before after"
        return frame(rows, f"{columns} scope module_class source")


def check(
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
    timeout: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    int_atol: int = 0,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
    **session: Unpack[SessionArguments],
) -> Check:
    """Compare every level with ``disable``, and trace any fault to its optimizers and its place.

    Arguments not listed here are those of :func:`otxgraph.explain`.

    Args:
        model: With an :class:`otxgraph.Model`, its whole dataset runs at every level, and the
            search is about the sample that fails or differs most.
        timeout: Seconds after which a session counts as hung. If None, 300 for the baseline, and
            for the others 50 times what the baseline took, but at least 20.
        rtol: Relative tolerance of floats. If None, it suits the dtype.
        atol: Absolute tolerance of floats. If None, it suits the dtype and the tensor's scale.
        int_atol: By how much integers may be off.
        output_dir: Where to write ``check.json`` and a reproducer. Nothing is written if None.

    Raises:
        OtxgraphError: The model or an argument is unusable, or the baseline does not run.
    """
    limit = DEFAULT_TIMEOUT_S if timeout is None else timeout
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, limit, custom_ops
    )
    options = deployed(options, **session)
    job = job_for(model, options, InputOptions(dims or {}, shapes or {}, inputs, seed))
    tolerance = Tolerance(rtol, atol, int_atol)
    return _public(run_check(job, tolerance, timeout is not None, output_dir, progress))


def _public(result: CheckResult) -> Check:
    """A :class:`Check` of the result's fields, each converted to the type that it declares."""
    types = {each.name: each.type for each in fields(Check) if each.name != "_result"}
    record = as_json(result)
    return Check(
        **{n: msgspec.convert(record[n], kind) for n, kind in types.items()}, _result=result
    )
