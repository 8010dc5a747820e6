"""Whether a changed model gives the outputs of the original."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from otxgraph.analysis.determinism import random_nodes
from otxgraph.analysis.outputs import Mismatch, Tolerance, compare_all
from otxgraph.capture.pair import NOT_FINITE_DB
from otxgraph.common.errors import WorkerError
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.session import Values
from otxgraph.runtime.specs import SessionSpec
from otxgraph.workflows.advise.cases import Case, validation_cases
from otxgraph.workflows.pair.errors import decibels

# How many times the default's error a remedy may have on a quantized model.
_FURTHER = 2
# The same for an error that is far too small to be anything but rounding.
_ROUNDING = 8


class OutputValidator:
    """Holds the original's outputs on the timed inputs, and on others that it runs on.

    Every session runs the cases in the same order, so that seeded ops draw the same numbers.

    Args:
        longer: As for :func:`validation_cases`.

    Attributes:
        cases: The timed inputs first, and those of other sizes last.

    Raises:
        WorkerError: The default session does not run on the timed inputs.
    """

    def __init__(
        self, runner: ModelRunner, default: SessionSpec, feed: Feed, seed: int, longer: int
    ) -> None:
        self._runner, self._default, self._graph = runner, default, runner.model.graph
        self.cases = [Case(feed, ""), *validation_cases(runner, feed, seed, longer)]
        draws = bool(random_nodes(self._graph))
        self._wanted: list[Values] = []
        while len(self._wanted) < len(self.cases):
            done = self._wanted = [] if draws else self._wanted
            try:
                done.extend(self._outputs(default, self.cases[len(done) :]))
            except WorkerError:
                if not done:
                    raise
                del self.cases[len(done)]  # Made-up values may be invalid, and prove nothing.
        self.deterministic = not self._differs(self._wanted[0], self._run_timed(default))

    def objection(self, spec: SessionSpec, fixed_shapes: bool, timed_only: bool = False) -> str:
        """How a session's outputs differ from both the default's and the unoptimized model's.

        Raises:
            WorkerError: It does not run.
        """
        cases = self.cases[:1] if timed_only else self.cases_for(fixed_shapes)
        with closing(self._outputs(spec, cases)) as runs:
            for number, outputs in enumerate(runs):
                if problem := self.objection_to(outputs, number):
                    return " ".join(filter(None, [problem, cases[number].where]))
        return ""

    def objection_to(self, outputs: Values, case: int = 0) -> str:
        """The same for some outputs of one case."""
        wanted = self._wanted[case]
        problem = self._differs(wanted, outputs)
        if problem and case < len(self._plain):
            plain = self._plain[case]
            if not self._differs(plain, outputs) or self._is_rounding(wanted, plain, outputs):
                return ""
        return problem

    def _is_rounding(self, wanted: Values, plain: Values, outputs: Values) -> bool:
        """Some models magnify float rounding past the tolerance, as ORT's own levels then show."""
        kept = {name: value for name, value in wanted.items() if name in outputs}
        usual, own = (compare_all(kept, other, self._graph) for other in (plain, outputs))
        lenient = compare_all(kept, outputs, self._graph, Tolerance(lenient=True))
        return all(
            found.same
            or (
                lenient[name].same
                and (found.max_abs or 0) <= _ROUNDING * (usual[name].max_abs or 0)
            )
            for name, found in own.items()
        )

    def sqnr_db(self, spec: SessionSpec, fixed_shapes: bool) -> float | None:
        """That of a session's worst output in any case. None if all are exact.

        Raises:
            WorkerError: It does not run.
        """
        runs = self._outputs(spec, self.cases_for(fixed_shapes))
        found = []
        for outputs, wanted in zip(runs, self._wanted, strict=False):
            for name, got in outputs.items():
                want = wanted[name]
                is_numeric = isinstance(want, np.ndarray) and want.dtype.kind in "fiu"
                if is_numeric and want.shape == got.shape:
                    found.append(decibels(want, got))
                elif self._differs({name: want}, outputs):
                    found.append(NOT_FINITE_DB)
        return min((db for db in found if db is not None), default=None)

    def cases_for(self, fixed_shapes: bool) -> list[Case]:
        return [case for case in self.cases if not (case.resized and fixed_shapes)]

    def default_objection(self) -> str:
        """How ORT's default differs from the unoptimized model."""
        plain = self._plain_timed
        return self._differs(plain, self._wanted[0]) if plain and self.deterministic else ""

    def no_worse(self, spec: SessionSpec) -> str:
        """For a quantized model whose default changes the outputs: that a session does likewise.

        Every quantized kernel rounds in its own way, so no such change can be called equal. Empty
        if the model is not such, or if the session is much further off than the default.
        """
        quantized = any(node.op.endswith("QuantizeLinear") for node in self._graph.nodes)
        plain = self._plain_timed if quantized and self.default_objection() else None
        if plain is None:
            return ""
        usual, own = (
            compare_all({name: plain[name] for name in outputs}, outputs, self._graph)
            for outputs in (self._wanted[0], self._run_timed(spec))
        )
        for name, found in own.items():
            near = 0 < (found.max_abs or 0) <= _FURTHER * (usual[name].max_abs or 0)
            if not found.same and not (found.kind is Mismatch.MAGNITUDE and near):
                return ""
        worst = [max(each.max_abs or 0 for each in side.values()) for side in (own, usual)]
        return (
            f"Outputs are off the unoptimized model's by up to {worst[0]:.3g}, and the default's "
            f"by {worst[1]:.3g}. Judge a quantized model by its accuracy on real data."
        )

    def same_unoptimized(self, spec: SessionSpec) -> bool:
        """Whether a session's model gives the original's outputs while neither is optimized."""
        plain = self._plain_timed
        edited = replace(spec, level="disable")
        return plain is not None and not self._differs(plain, self._run_timed(edited))

    def corrects(self, spec: SessionSpec) -> bool:
        """Whether a session gives the unoptimized model's outputs, where the default does not."""
        plain = self._plain_timed if self.default_objection() else None
        return plain is not None and not self._differs(plain, self._run_timed(spec))

    @cached_property
    def _plain(self) -> list[Values]:
        """The unoptimized model's outputs, in as many of the cases as it runs."""
        found: list[Values] = []
        with suppress(WorkerError):
            found.extend(self._outputs(replace(self._default, level="disable"), self.cases))
        return found

    @cached_property
    def _plain_timed(self) -> Values | None:
        with suppress(WorkerError):
            return self._run_timed(replace(self._default, level="disable"))
        return None

    def _differs(self, wanted: Values, outputs: Values) -> str:
        kept = {name: value for name, value in wanted.items() if name in outputs}
        found = compare_all(kept, outputs, self._graph).items()
        return next((f"'{name}' is {each.detail}" for name, each in found if not each.same), "")

    def _comparing(self, spec: SessionSpec) -> SessionSpec:
        return replace(spec, provider_options=self._runner.provider.options_for(Purpose.COMPARING))

    def _run_timed(self, spec: SessionSpec) -> Values:
        return self._runner.run(self._comparing(spec), self.cases[0].feed.values)[0]

    def _outputs(self, spec: SessionSpec, cases: Sequence[Case]) -> Generator[Values, None, None]:
        with self._runner.open(self._comparing(spec)) as session:
            for case in cases:
                yield session.run(case.feed.values)
