"""``explain A B``: run both, match their tensors, and time what differs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.compare.outputs import compare_paired
from otxgraph.analysis.diff.saved import saved_step
from otxgraph.analysis.outputs import precisions
from otxgraph.capture.pair import AFTER, BEFORE, PairSite
from otxgraph.capture.records import Capture, Level, OutputDifference, Pair
from otxgraph.common.errors import WorkerError
from otxgraph.common.files import StrPath, make_directory
from otxgraph.common.progress import Progress, within
from otxgraph.runtime.benchmark import check_budget
from otxgraph.runtime.ceilings import measure_ceilings
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.job import Job
from otxgraph.workflows.pair.errors import decibels
from otxgraph.workflows.pair.inputs import share_feed
from otxgraph.workflows.pair.matching import record_matching
from otxgraph.workflows.pair.sides import Side
from otxgraph.workflows.pair.timing import have_same_kernels, time_pair
from otxgraph.workflows.recording import add_input_shapes, record_outputs, start_capture
from otxgraph.workflows.timing.in_place import Profiled, profile_once
from otxgraph.workflows.timing.measure import narrow_types

_NO_INPUTS = (
    "B takes none of A's inputs, in any order or type, so no tensor can be compared. "
    "Each was timed on inputs of its own."
)


@dataclass
class MatchedPair:
    """Two sides whose runners are still open.

    Attributes:
        profiled: None where their graphs could not be matched.
        inputs: B's name for each input of A whose values it was given.
    """

    capture: Capture
    sides: list[Side]
    profiled: list[Profiled] | None
    inputs: dict[str, str]

    def time(self, budget: float | None, progress: Progress) -> Analysis:
        capture, (a, b) = self.capture, self.sides
        assert capture.pair
        step = saved_step(capture.pair, a.graph, b.graph)
        with a.runner.timing_failures():
            time_pair(capture, self.sides, self.profiled, step, budget, progress)
        if capture.executions:
            capture.ceilings = measure_ceilings(b.runner, narrow_types(capture))
        self.gather_warnings()
        return Analysis(capture)

    def gather_warnings(self) -> None:
        first, second = (side.runner.warnings for side in self.sides)
        own = [*first, *(f"B: {warning}" for warning in second if warning not in first)]
        for label, side in zip("AB", self.sides, strict=True):
            if failure := side.capture.failure:
                own.append(
                    f"{label} fails at level {failure.level} ({failure.message}), so its level "
                    f"{side.level} was measured."
                )
        self.capture.warnings[:] = dict.fromkeys([*self.capture.warnings, *own])


def run_pair(
    jobs: Sequence[Job], budget: float | None, progress: Progress, directory: StrPath | None = None
) -> Analysis:
    """Record a capture whose levels are A's executed graph and B's."""
    check_budget(budget)
    if directory is not None:
        make_directory(directory)
    with matched_pair(jobs, within(progress, 0, 0.4)) as matched:
        analysis = matched.time(budget, within(progress, 0.4, 0.95))
    progress("Writing the report", 0.97)
    return analysis


@contextmanager
def matched_pair(
    jobs: Sequence[Job], progress: Progress, weigh_layers: bool = True
) -> Iterator[MatchedPair]:
    """Run both jobs on A's inputs, and match their executed graphs."""
    with ExitStack() as stack:
        progress("Reading the models", 0)
        first, second = (stack.enter_context(job.open()) for job in jobs)
        seed = jobs[0].inputs.seed
        a = _side(first, jobs[0].feed(first), seed, within(progress, 0, 0.15))
        feed, inputs = share_feed(second, jobs[1].inputs, a.feed, a.outputs)
        b = _side(second, feed, seed, within(progress, 0.15, 0.3))
        matched = MatchedPair(_capture(a, b), [a, b], None, inputs)
        pair = matched.capture.pair
        assert pair
        if a.feed.values and not inputs:
            pair.problem = _NO_INPUTS
        else:
            _match(matched, pair, within(progress, 0.3, 1), weigh_layers)
        if pair.problem:
            matched.profiled, pair.kept, pair.matches = None, {}, []
            pair.sites = [PairSite("the whole model", [*a.graph.by_name], [*b.graph.by_name])]
        if pair.problem != _NO_INPUTS:
            _record_outputs(matched.capture, pair, a, b)
        for side in (a, b):
            add_input_shapes(side.graph, side.feed.inputs)
        yield matched


def _side(runner: ModelRunner, feed: Feed, seed: int, progress: Progress) -> Side:
    capture = start_capture(runner, feed, seed, progress)
    return Side(runner, capture, feed, record_outputs(runner, capture, feed))


def _capture(a: Side, b: Side) -> Capture:
    own, other = a.capture, b.capture
    pair = Pair(other.model, other.environment, other.inputs, precision=b.precision_below(a))
    return Capture(
        model=own.model,
        file_nodes=own.file_nodes,
        environment=own.environment,
        levels=[Level(BEFORE, a.graph), Level(AFTER, b.graph)],
        inputs=own.inputs,
        assumed=own.assumed,
        seed=own.seed,
        deterministic=own.deterministic and other.deterministic,
        pair=pair,
    )


def _match(matched: MatchedPair, pair: Pair, progress: Progress, weigh_layers: bool) -> None:
    sides = matched.sides
    try:
        matched.profiled = [
            profile_once(side.runner, key, side.runner.spec(side.level), side.feed, side.graph)
            for key, side in zip((BEFORE, AFTER), sides, strict=True)
        ]
        same = have_same_kernels(*sides)
        record_matching(pair, sides, matched.profiled, matched.inputs, same, progress, weigh_layers)
    except WorkerError as error:
        pair.problem = f"The graphs could not be run in parts: {str(error).rstrip('.')}."


def _record_outputs(capture: Capture, pair: Pair, a: Side, b: Side) -> None:
    if not capture.deterministic:
        return
    was, now = (precisions(side.runner.model.graph) for side in (a, b))
    found = compare_paired(a.outputs, b.outputs, was, now, capture.warnings)
    sqnrs = []
    for name in a.outputs:
        other, result = found.get(name, (None, None))
        if other is None or result is None:
            capture.outputs.append(OutputDifference(AFTER, name, False, None, "B does not have it"))
            continue
        capture.outputs.append(
            OutputDifference(AFTER, name, result.same, result.max_abs, result.detail)
        )
        want, got = a.outputs[name], b.outputs[other]
        if hasattr(want, "dtype") and hasattr(got, "dtype") and "float" in want.dtype.name:
            sqnrs.append(decibels(want, got))
    pair.output_sqnr_db = min((db for db in sqnrs if db is not None), default=None)
