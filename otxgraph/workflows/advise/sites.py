"""Timing candidates against the best so far: site by site where that works, or else whole."""

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count

import numpy as np

from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.attribution.piece_times import PieceTimes
from otxgraph.analysis.attribution.settling import is_settled
from otxgraph.analysis.attribution.uncertainty import Sampling
from otxgraph.analysis.choice import Change, TimedPiece, TimedSite, timed_sites
from otxgraph.analysis.diff.matching import match
from otxgraph.analysis.diff.saved import saved_step
from otxgraph.analysis.pair.flow import Flow, Role
from otxgraph.analysis.pair.matching import Matcher
from otxgraph.analysis.pair.sites import Cutter, Site, nodes_of
from otxgraph.analysis.remedies import Remedy
from otxgraph.capture.pair import PairSite
from otxgraph.capture.records import Capture, Pair, PiecePair
from otxgraph.common.errors import WorkerError
from otxgraph.common.groups import grouped
from otxgraph.common.progress import Progress
from otxgraph.model.graph import Graph
from otxgraph.runtime.inputs.feed import Feed
from otxgraph.runtime.runner import ModelRunner
from otxgraph.workflows.advise.candidates import Candidate, Candidates
from otxgraph.workflows.advise.trials import Trials
from otxgraph.workflows.pair.errors import from_given_values
from otxgraph.workflows.pair.matching import flow_of
from otxgraph.workflows.timing.in_place import (
    InPlaceTiming,
    Profiled,
    can_time_in_place,
    profile_once,
)

_FEWEST_REPLICATES = 4


@dataclass(eq=False)
class Executed:
    """A candidate with the graph that ORT runs for it, and what is known of it as a remedy.

    Reading ``profiled`` or ``flow`` runs it, and may raise WorkerError.
    """

    runner: ModelRunner
    feed: Feed
    candidate: Candidate
    graph: Graph
    record: Remedy

    @cached_property
    def profiled(self) -> Profiled:
        own = self.candidate
        return profile_once(self.runner, own.key, own.spec, self.feed, self.graph)

    @cached_property
    def flow(self) -> Flow:
        return flow_of(self.profiled, f"executed-{self.candidate.key}/tensors")

    def remove_files(self) -> None:
        """They are as large as the weights, and a search has dozens of candidates."""
        shutil.rmtree(self.runner.folder / f"executed-{self.candidate.key}", ignore_errors=True)
        for name in ("profiled", "flow"):
            vars(self).pop(name, None)


@dataclass(eq=False)
class Trial:
    """The best so far with some ``new`` changes.

    Attributes:
        places: Where it was timed in place: the changes behind each site of the executed graphs.
    """

    new: tuple[Change, ...]
    executed: Executed
    sites: list[TimedSite] = field(default_factory=list)
    matcher: Matcher | None = None
    places: dict[Site, frozenset[Change]] = field(default_factory=dict)


class SiteTimer:
    """Times the trials of a round.

    Args:
        quiet: Entered while anything is timed.

    Attributes:
        latency_us: Of the latest candidate that others were timed against.
        spare_s: How much longer than it had to the latest timing took.
    """

    def __init__(
        self,
        trials: Trials,
        candidates: Candidates,
        quiet: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self._trials, self._runner = trials, trials.runner
        self._candidates, self._quiet = candidates, quiet
        self._benchmarks, self._has_failed = count(), False
        self.in_place = can_time_in_place(trials.runner)
        self.latency_us = self.spare_s = 0.0

    def time(
        self, best: Executed, trials: Sequence[Trial], seconds: float, progress: Progress
    ) -> None:
        """Fill in each trial's sites.

        Raises:
            WorkerError: One of them fails as a whole.
        """
        if self.in_place:
            try:
                return self._in_place(best, trials, seconds, progress)
            except WorkerError as error:
                # One failure may be a candidate's own, and a second is likely to be the model's.
                self.in_place, self._has_failed = not self._has_failed, True
                self._runner.warnings.append(
                    f"Some changes could not be timed in place ({self._runner.describe(error)}), "
                    "so they were taken or left as a whole."
                )
            finally:
                for folder in self._runner.folder.glob("pieces-*"):
                    shutil.rmtree(folder, ignore_errors=True)
        return self._whole(best, trials, seconds, progress)

    def _whole(
        self, best: Executed, trials: Sequence[Trial], seconds: float, progress: Progress
    ) -> None:
        number, key = next(self._benchmarks), best.candidate.key
        everyone = (each.candidate for each in (best, *(trial.executed for trial in trials)))
        start = time.monotonic()
        with self._quiet():
            latencies = self._trials.measure({c.key: c.spec for c in everyone}, seconds, progress)
        self.latency_us = latencies.latency_us(key)
        self.spare_s = _spare_s(time.monotonic() - start, len(latencies.replicates))
        for trial in trials:
            own = trial.executed.candidate.key
            gone = frozenset(node.name for node in match(best.graph, trial.executed.graph).removed)
            gains = latencies.latencies(key) - latencies.latencies(own)
            figures = self.latency_us, gains, latencies.gain(key, own), number
            trial.sites = [TimedSite(trial.new, gone, *figures, is_whole=True)]

    def _in_place(
        self, best: Executed, trials: Sequence[Trial], seconds: float, progress: Progress
    ) -> None:
        runner, number = self._runner, next(self._benchmarks)
        capture = Capture(runner.model.label, 0, runner.environment(), [], seed=number)
        timing = InPlaceTiming(runner, capture, len(trials))
        for trial in trials:
            step = saved_step(self._cut(best, trial, capture), best.graph, trial.executed.graph)
            timing.compare(
                trial.executed.candidate.key, best.profiled, trial.executed.profiled, step
            )

        def is_known() -> bool:
            times = PieceTimes(capture)
            for trial in trials:
                key = trial.executed.candidate.key
                self.latency_us = float(times.side_us(key, 0).sum(axis=1).mean())
                pieces = _pieces(best, trial, capture.pieces[key], times)
                trial.sites = timed_sites(trial.new, pieces, number)
            kinds = (grouped(trial.sites, lambda site: site.kind) for trial in trials)
            sums = (np.sum([s.gains for s in own], axis=0) for by in kinds for own in by.values())
            return is_settled([Gain(Sampling.PAIRED, (each,)) for each in sums], self.latency_us)

        warnings = len(runner.warnings)
        with self._quiet():
            timing.run([], {}, seconds, is_known, progress)
        del runner.warnings[warnings:]  # They are about a budget that the user did not give.
        self.spare_s = _spare_s(capture.timing_s or 0, len(capture.replicates))
        is_known()

    def _cut(self, best: Executed, trial: Trial, capture: Capture) -> Pair:
        """Match both executed graphs by their values, and find the changes behind each site."""
        before, after = best.flow, trial.executed.flow
        rerun = partial(from_given_values, trial.executed.profiled, before, after)
        trial.matcher = Matcher(before, after, {name: name for name in before.inputs}, rerun)
        cutter = Cutter(before, after, trial.matcher.matches, ())
        pair = Pair(capture.model, capture.environment, [])
        for old, new in cutter.kept:
            twins = zip(nodes_of([old]), nodes_of([new]), strict=False)
            pair.kept |= {now.name: was.name for was, now in twins}
        owners = _owners(best.candidate, trial)
        remedies = frozenset(change for change in trial.new if not change.nodes)
        sides = best.candidate, trial.executed.candidate
        numbers = {change: number for number, change in enumerate(trial.new)}
        for site in cutter.sites:
            # Shape arithmetic that ORT has merged has the names of any of its users.
            names = (
                name
                for candidate, steps in zip(sides, site.sides, strict=True)
                for step in steps
                if step.node and (step.role is not Role.SHAPES or _is_shape_work(site))
                for name in candidate.nodes_behind(step.node)
            )
            found = (owners.get(origin, ()) for origin in self._candidates.origins(names))
            trial.places[site] = changes = remedies.union(*found)
            kind = str(sorted(map(numbers.__getitem__, changes)))
            old_names, new_names = ([node.name for node in nodes_of(own)] for own in site.sides)
            pair.sites.append(PairSite(kind, old_names, new_names))
        return pair


def _spare_s(seconds: float, replicates: int) -> float:
    return seconds * max(1 - _FEWEST_REPLICATES / replicates, 0)


def _is_shape_work(site: Site) -> bool:
    return all(step.role is Role.SHAPES for steps in site.sides for step in steps)


def _owners(best: Candidate, trial: Trial) -> Mapping[str, set[Change]]:
    """For nodes of the file, the new changes that replace them or undo a change to them."""
    owners: dict[str, set[Change]] = {}
    for change in trial.new:
        for node in change.nodes:
            owners.setdefault(node, set()).add(change)
    for undone in set(best.changes) - set(trial.executed.candidate.changes):
        causes = {change for node in undone.nodes for change in owners.get(node, ())}
        for node in undone.nodes:
            owners.setdefault(node, causes)
    return owners


def _pieces(
    best: Executed, trial: Trial, pairs: Sequence[PiecePair], times: PieceTimes
) -> list[TimedPiece]:
    graphs = best.graph, trial.executed.graph
    holder = {
        (side, graphs[side].nodes[position].name): number
        for number, pair in enumerate(pairs)
        for side, positions in enumerate((pair.before, pair.after))
        for position in positions
    }

    def pair_of(site: Site) -> int:
        return next(
            holder[s, step.node.name] for s in (0, 1) for step in site.sides[s] if step.node
        )

    def likeness(sites: Sequence[Site]) -> str:
        steps = [[step for site in sites for step in site.sides[side]] for side in (0, 1)]
        work = [
            sorted(
                repr((step.op, *map(flow.tensors.describe, step.outputs)))
                for step in own
                if step.role is Role.COMPUTES
            )
            for flow, own in zip((best.flow, trial.executed.flow), steps, strict=True)
        ]
        return repr(work)

    key, held = trial.executed.candidate.key, grouped(trial.places, pair_of)
    alike = {number: likeness(sites) for number, sites in held.items()}
    before_us = times.side_us(key, 0).mean(axis=0).tolist()
    saved_us = times.saved_us(key, grouped(alike, alike.__getitem__).values())
    found = []
    for number, sites in held.items():
        computing = [site for site in sites if not _is_shape_work(site)]
        changes = frozenset[Change]().union(*(trial.places[site] for site in computing or sites))
        steps = [step for site in sites for step in site.sides[0]]
        executed = frozenset(node.name for node in nodes_of(steps) if computing)
        figures = before_us[number], saved_us[:, number]
        found.append(TimedPiece(changes, not computing, executed, alike[number], *figures))
    return found
