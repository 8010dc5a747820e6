"""The search of ``advise --apply``: add changes to the best so far, and keep those that pay."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeVar

from otxgraph.analysis.choice import (
    CATALOGUE,
    REMEDY,
    Change,
    TimedSite,
    best_compatible,
    paying,
    total_gain,
)
from otxgraph.analysis.remedies import DEFAULT, Remedy
from otxgraph.analysis.verdict import Note
from otxgraph.common.errors import WorkerError
from otxgraph.common.groups import grouped
from otxgraph.common.progress import Progress
from otxgraph.fusions.remedies import interface_changes
from otxgraph.fusions.site import FIX_SHAPES
from otxgraph.runtime.timers import ConfigurationError
from otxgraph.workflows.advise.candidates import Candidate, Candidates, fixes_of
from otxgraph.workflows.advise.sites import Executed, SiteTimer, Trial
from otxgraph.workflows.advise.trials import NO_EFFECT, Trials

_T = TypeVar("_T")
_PREPARATIONS = 3.5  # Timing and validating a trial take a few times as long as preparing it.
_MOST_TRIALS = 6  # Of one round. Each holds its own copy of the weights that it changes.


class Search:
    """In each round, some sets of changes are timed against the best so far.

    Args:
        end: On the monotonic clock. No round is begun that would be likely to outlast it.
        min_sqnr_db: What the outputs must reach once a lossy change has been made.

    Attributes:
        best: Its outputs are validated. At first it is the default.
        notes: Of every change that was offered.
        remedies: The record of each remedy, whose gain is over the best when it was tried.
        combinations: The same for each other set of changes that was timed.
    """

    def __init__(
        self,
        trials: Trials,
        end: float,
        any_interface: bool,
        min_sqnr_db: float,
        quiet: Callable[[], AbstractContextManager[object]],
        progress: Progress,
    ) -> None:
        self.trials, self.end, self.min_sqnr_db = trials, end, min_sqnr_db
        self._any_interface, self._start, self._progress = any_interface, time.monotonic(), progress
        self._seconds = max(self.left_s, 1e-9)
        self.candidates = Candidates(trials.editor, trials.feed)
        self.timer = SiteTimer(trials, self.candidates, quiet)
        default = Candidate(DEFAULT, (), trials.editor.model, trials.specs[DEFAULT])
        self.best = Executed(trials.runner, trials.feed, default, trials.graph, trials.default)
        self.notes: dict[Change, Note] = {}
        self.remedies: dict[Change, Remedy] = {}
        self.combinations: list[Remedy] = []
        self.default_us: float | None = None
        # What one more trial in a round costs: a guess, and then what the last round showed.
        self.trial_s = 1 + 7 * trials.opening_s + 25 * trials.latency_s

    @property
    def left_s(self) -> float:
        return self.end - time.monotonic()

    def room(self) -> int:
        """How many trials a round can still have. A round as such costs about one more."""
        room = min(int(self.left_s / self.trial_s) - 1, _MOST_TRIALS)
        return room if self.has_timed else max(room, 1)

    @property
    def has_timed(self) -> bool:
        return self.default_us is not None

    @contextmanager
    def keeping_back(self, trials: int) -> Iterator[None]:
        """In the block, the search ends earlier by the time of that many."""
        end = self.end
        self.end -= trials * self.trial_s
        try:
            yield
        finally:
            self.end = end

    def report(self, stage: str) -> None:
        spent = time.monotonic() - self._start
        self._progress(stage, min(spent / self._seconds, 1))

    def record_of(self, change: Change) -> Remedy:
        if change not in self.remedies:
            self.remedies[change] = self.trials.untried(change.fixes)
        return self.remedies[change]

    def round(
        self, offers: Iterator[Sequence[Change]], most: int, seconds: float, stage: str
    ) -> None:
        """Try up to that many sets of changes, and time them for about that long."""
        start = time.monotonic()
        if tried := self.prepare(offers, most, stage):
            self.time(tried, seconds, stage)
            sites = [
                site for trial in tried for site in self.paying(trial) if self._may_apply(site)
            ]
            self.keep(best_compatible(sites), tried)
            self.trial_s = (time.monotonic() - start - self.timer.spare_s) / (len(tried) + 1)

    def prepare(self, offers: Iterator[Sequence[Change]], most: int, stage: str) -> list[Trial]:
        """The next offers that run and change something."""
        tried: list[Trial] = []
        start = time.monotonic()
        while len(tried) < most and (changes := next(offers, None)) is not None:
            self.report(stage)
            is_remedy = changes[0].by == REMEDY
            tried += filter(None, [self._remedy(changes[0]) if is_remedy else self._sites(changes)])
            if tried and not self.has_timed:  # The guess may be far too low for a large graph.
                each_s = (time.monotonic() - start) / len(tried)
                self.trial_s = max(self.trial_s, _PREPARATIONS * each_s)
            if (tried or self.has_timed) and self.left_s < (len(tried) + 1) * self.trial_s:
                break
        return tried

    def time(self, tried: list[Trial], seconds: float, stage: str) -> None:
        """One that fails while it is timed is taken out of the list."""
        while tried:
            try:
                self.timer.time(self.best, tried, seconds, lambda *_: self.report(stage))
                break
            except ConfigurationError as error:
                failed = next((t for t in tried if t.executed.candidate.key == error.key), None)
                if failed is None:
                    raise
                self._failed(failed.new, failed.executed.record, error)
                tried.remove(failed)
        if tried and self.default_us is None:
            self.default_us = self.timer.latency_us
        for trial in tried:
            record = trial.executed.record
            self.notes |= dict.fromkeys(trial.new, Note("no_effect"))
            gaining = self.paying(trial)
            for site in trial.sites:
                note = Note(site.gain.verdict, "", site)
                if site in gaining and self._may_apply(site):
                    note = note._replace(outcome="displaced")  # Unless it is then kept.
                elif site not in gaining and note.outcome == "faster":
                    note = note._replace(detail="The gain is too small to be worth a change.")
                self.notes |= dict.fromkeys(site.changes, note)
            if trial.sites:
                record.gain = total_gain(trial.sites)
                if record.validated or record.gain.verdict == "slower":
                    record.outcome = record.gain.verdict
            elif record.validated:
                record.outcome = "no_effect"
            self.combinations += [record] if trial.new[0].by != REMEDY else []

    def keep(self, sites: Sequence[TimedSite], tried: Sequence[Trial]) -> None:
        """Add to the best those kinds of site with which its outputs hold."""
        start = best = self.best
        accepted: list[TimedSite] = []

        def objection(more: Sequence[TimedSite]) -> Remedy | None:
            nonlocal best
            new = [change for site in (*accepted, *more) for change in site.changes]
            same = next((trial.executed for trial in tried if set(trial.new) == set(new)), None)
            record = same.record if same else self._record(new)
            with self.trials.noting_failure(record):
                found = same or self._execute(new, record)
                is_judged = same and new[0].by == REMEDY and not new[0].lossy
                if is_judged or self.holds(found.candidate, record):
                    best = found
                    accepted.extend(more)
                    return None
            return record

        kinds = grouped(sorted(sites, key=lambda site: -site.merit_us), lambda site: site.kind)
        for refused, record in self._bisect(list(kinds.values()), objection):
            for site in refused:
                self.notes |= dict.fromkeys(site.changes, Note(record.outcome, record.detail, site))
        self.best = best
        applied = set(best.candidate.changes)
        for site in accepted:
            self.notes |= dict.fromkeys(
                applied.intersection(site.changes), Note("faster", "", site)
            )
        self._hand_on_gains(set(start.candidate.changes) - applied, accepted)
        for other in (start, *(trial.executed for trial in tried)):
            if other is not best:
                other.remove_files()

    def _hand_on_gains(self, undone: set[Change], sites: Sequence[TimedSite]) -> None:
        """A site was timed against the changes that it undoes, and so gains what they did too."""
        for old in dict.fromkeys(self.notes[change].site for change in undone):
            assert old
            nodes = {node for change in old.changes for node in change.nodes}
            heirs = [s for s in sites if any(not nodes.isdisjoint(c.nodes) for c in s.changes)]
            for site in (heirs or sites) if undone.issuperset(old.changes) else ():
                site.displaced_us += (old.gain.gain_us + old.displaced_us) / len(heirs or sites)
            self.notes |= dict.fromkeys(
                undone.intersection(old.changes), Note("displaced", "", old)
            )

    def _bisect(
        self, kinds: list[list[_T]], objection: Callable[[list[_T]], Remedy | None]
    ) -> Iterator[tuple[list[_T], Remedy]]:
        """The kinds to which there is an objection, found by halving while there is time."""
        items = [item for kind in kinds for item in kind]
        if items and (record := objection(items)):
            if len(kinds) == 1:
                yield items, record
            elif self.left_s < 0:
                yield items, self.trials.untried(())
            else:
                yield from self._bisect(kinds[: len(kinds) // 2], objection)
                yield from self._bisect(kinds[len(kinds) // 2 :], objection)

    def paying(self, trial: Trial) -> list[TimedSite]:
        return paying(trial.sites, self.timer.latency_us)

    def _may_apply(self, site: TimedSite) -> bool:
        record = self.remedies.get(site.changes[0])
        return not record or (record.validated and (self._any_interface or not record.narrows))

    def _record(self, changes: Sequence[Change]) -> Remedy:
        return Remedy("", fixes_of(changes))

    def _execute(self, new: Sequence[Change], record: Remedy) -> Executed:
        trials = self.trials
        candidate = self.candidates.build(self.best.candidate.changes, new)
        graph = trials.optimize(record, candidate.model, candidate.spec, self.best.record)
        record.interface = interface_changes(self.best.candidate.model, candidate.model)
        return Executed(trials.runner, trials.feed, candidate, graph, record)

    def holds(self, candidate: Candidate, record: Remedy, timed_only: bool = False) -> bool:
        """Whether its outputs are good enough. If not, the record says how they differ."""
        validator, fixed_shapes = self.trials.validator, FIX_SHAPES in candidate.fixes
        problem = ""
        if not candidate.is_lossy:
            problem = validator.objection(candidate.spec, fixed_shapes, timed_only)
        elif timed_only:
            self.trials.runner.try_running(candidate.spec, self.trials.feed)
        elif (db := validator.sqnr_db(candidate.spec, fixed_shapes)) is not None:
            problem = f"SQNR falls to {db:.1f} dB" if db < self.min_sqnr_db else ""
        if problem:
            record.outcome, record.detail = "changes_results", f"Output {problem}."
        return not problem

    def _failed(self, changes: Sequence[Change], record: Remedy, error: WorkerError) -> None:
        with self.trials.noting_failure(record):
            raise error
        self.notes |= dict.fromkeys(changes, Note(record.outcome, record.detail))

    def _remedy(self, change: Change) -> Trial | None:
        record, base = self.record_of(change), self.best.record
        record.outcome, record.detail, record.validated = "untimed", "", False
        with self.trials.noting_failure(record):
            executed = self._execute([change], record)
            if record.ops == base.ops:
                record.outcome, record.detail = "no_effect", NO_EFFECT
                is_worth_timing = False
            elif executed.candidate.is_lossy:
                record.validated = change.lossy or self.holds(executed.candidate, record)
                is_worth_timing = record.validated
            else:
                so_far = Remedy("", self.best.candidate.fixes, ops=base.ops)
                is_worth_timing = self.trials.judge(record, executed.candidate.spec, so_far)
            if is_worth_timing:
                return Trial((change,), executed)
        self.notes[change] = Note(record.outcome, record.detail)
        return None

    def _sites(self, changes: Sequence[Change]) -> Trial | None:
        """A wrong site would spoil the matching of all after it, so those are left out first."""
        if trial := self._trial(changes):
            return trial
        good: list[Change] = []

        def runs(more: Sequence[Change]) -> Remedy | None:
            record = self._record(more)
            with self.trials.noting_failure(record):
                candidate = self.candidates.build(self.best.candidate.changes, more)
                if self.holds(candidate, record, timed_only=True):
                    good.extend(more)
                    return None
            return record

        kinds = grouped(changes, lambda change: (change.name, change.by))
        for refused, record in self._bisect(list(kinds.values()), runs):
            self.notes |= dict.fromkeys(refused, Note(record.outcome, record.detail))
        return self._trial(good) if 0 < len(good) < len(changes) else None

    def _trial(self, changes: Sequence[Change]) -> Trial | None:
        record = self._record(changes)
        with self.trials.noting_failure(record):
            executed = self._execute(changes, record)
            new = tuple(change for change in executed.candidate.changes if change in set(changes))
            self.notes |= dict.fromkeys(set(changes) - set(new), Note("displaced"))
            if record.ops == self.best.record.ops and changes[0].by != CATALOGUE:
                self.notes |= dict.fromkeys(new, Note("no_effect"))
                return None
            if self._seems_right(executed):
                record.validated = True
                return Trial(new, executed) if new else None
            executed.remove_files()
        self.notes |= dict.fromkeys(changes, Note(record.outcome, record.detail))
        return None

    def _seems_right(self, executed: Executed) -> bool:
        """On the timed inputs alone. The other cases wait until it has shown a gain."""
        if self.timer.in_place:
            with suppress(WorkerError):  # It may only be that the graph cannot be run in parts.
                flow = executed.flow
                outputs = {
                    name: flow.tensors[name] for name in flow.outputs if name in flow.tensors
                }
                if executed.candidate.is_lossy or not self.trials.validator.objection_to(outputs):
                    return True
        return self.holds(executed.candidate, executed.record, timed_only=True)
