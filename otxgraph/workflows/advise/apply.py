"""``advise --apply``: search, confirm the best against the default, and write it."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from otxgraph.analysis.advice import AppliedRow, SecondSizeRow, baseline_name
from otxgraph.analysis.choice import REMEDY, Change
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.remedies import DEFAULT, Remedy
from otxgraph.analysis.rows import UNMEASURED, InputRow, optional_figures
from otxgraph.analysis.statistics import Estimate, estimate
from otxgraph.analysis.verdict import LEAST_GAIN, Doubt, change_rows, doubt_about, needed_budget_s
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.progress import Progress, within
from otxgraph.fusions.remedies import interface_changes
from otxgraph.fusions.rewrites import Match
from otxgraph.fusions.site import FIX_SHAPES, Fix
from otxgraph.report.words import advise as words
from otxgraph.runtime.benchmark import Schedule, benchmark
from otxgraph.runtime.outside import OutsideTools
from otxgraph.runtime.trials import patience
from otxgraph.workflows.advise.cases import OTHER_SIZES, SECOND_SIZE, Case
from otxgraph.workflows.advise.plan import Plan
from otxgraph.workflows.advise.search import Search
from otxgraph.workflows.advise.trials import LEAST_S, Trials
from otxgraph.workflows.advise.writing import (
    DATA_NAME,
    MODEL_NAME,
    OPTIONS_NAME,
    python_for,
    write_winner,
)

_MIN_SQNR_DB = 30.0
_CONFIRMING_SHARE = 0.15  # Of the budget, at the least.
_MOST_RESERVED = 0.4  # For all that follows the search.
_SECOND_SIZE_SHARE = 0.06
_START_S = 0.4  # Of a worker.
_SECOND_SIZE = Schedule(fewest=3)


@dataclass(frozen=True)
class Allowed:
    """What a user accepts beyond a faster model with the same interface and outputs."""

    interface_change: bool = False
    lossy: bool = False
    min_sqnr_db: float = _MIN_SQNR_DB

    @classmethod
    def of(cls, interface_change: bool, lossy: bool, min_sqnr: float | None) -> "Allowed":
        if min_sqnr is None:
            return cls(interface_change, lossy)
        if not lossy:
            raise OtxgraphError("--min-sqnr: is for lossy changes. Add --allow-lossy.")
        if not math.isfinite(min_sqnr):
            raise OtxgraphError(f"--min-sqnr {min_sqnr}: must be a number of decibels, such as 30.")
        return cls(interface_change, lossy, min_sqnr)


class Application:
    """One run of ``--apply``, which ends by ``end`` on the monotonic clock if the model allows.

    Attributes:
        remedies: The record of each that was proposed.
        default_us: The default's latency, if anything was timed.
    """

    def __init__(
        self, trials: Trials, allowed: Allowed, budget: float, end: float, progress: Progress
    ) -> None:
        self._trials, self._allowed, self._budget, self._end = trials, allowed, budget, end
        self._progress = progress
        self._baseline = baseline_name(trials.runner.deployed)
        self.remedies: list[Remedy] = []
        self.default_us: float | None = None

    def run(
        self,
        proposals: Mapping[tuple[Fix, ...], list[int]],
        tools: OutsideTools,
        directory: Path,
        staging: Path,
    ) -> AppliedRow:
        """Writes into ``staging`` the files that the caller then moves to ``directory``."""
        trials, allowed = self._trials, self._allowed
        reserve_s = min(self._confirming_s + self._finishing_s, _MOST_RESERVED * self._budget)
        end = max(self._end - reserve_s, time.monotonic() + LEAST_S)
        settings = allowed.interface_change, allowed.min_sqnr_db, tools.paused
        search = Search(trials, end, *settings, within(self._progress, 0, 0.75))
        plan = Plan(search, proposals, tools)
        hung_s = min(patience(self._session_s(4)), trials.runner.options.timeout)
        with trials.runner.time_limit(hung_s):
            plan.run(allowed.interface_change, allowed.lossy)
        tools.stop()
        self.default_us = search.default_us
        records = {change: search.record_of(change) for change in plan.singles}
        self.remedies = [r for r in records.values() if r.misses or r.outcome != "no_effect"]
        others = [r for c, r in search.remedies.items() if c not in records and r.gain]
        changes, rejected = change_rows(
            search.notes, search.best.candidate.changes, trials.runner.model.graph
        )
        row = AppliedRow(
            *UNMEASURED,
            message="",
            combinations=[record.row() for record in (*search.combinations, *others)],
            rejected=rejected,
            tools=plan.tools,
            lossy=plan.lossy,
            original_bytes=trials.runner.model.weight_bytes,
        )
        barred = (
            () if allowed.interface_change else [c for c, r in search.remedies.items() if r.narrows]
        )
        notes = {change: note for change, note in search.notes.items() if change not in barred}
        waiting = [c for c in search.remedies if c not in search.notes and c not in barred]
        doubt = doubt_about(notes, len(waiting) + plan.unsearched, search.default_us or 0)
        if not changes:
            return self._without_winner(search, row, doubt)
        winner = self._confirm(search)
        assert winner.gain and self.default_us
        row = structs.replace(row, default_us=self.default_us, **_figures(winner.gain))
        if winner.outcome != "faster" or winner.gain_us < LEAST_GAIN * self.default_us:
            not_applied = [structs.replace(each, applied=False) for each in row.lossy]
            row = structs.replace(row, rejected=changes + rejected, lossy=not_applied)
            if winner.gain.high_us >= LEAST_GAIN * self.default_us:
                doubt = doubt._replace(widest=winner.gain)
            return self._without_winner(search, row, doubt)
        row = structs.replace(row, changes=changes, remedy=winner.row())
        return self._with_winner(search, row, winner, directory, staging)

    def _session_s(self, runs: float) -> float:
        return self._trials.opening_s + runs * self._trials.latency_s

    @property
    def _confirming_s(self) -> float:
        return max(_CONFIRMING_SHARE * self._budget, 4 * (_START_S + 3 * self._session_s(4)))

    @property
    def _finishing_s(self) -> float:
        """Roughly what writing, checking the file and timing the second size take."""
        writing_s = _START_S + 2 * self._session_s(8)
        return writing_s + 3 * (_START_S + 2 * self._session_s(7)) * bool(self._second_case)

    @property
    def _second_case(self) -> Case | None:
        cases = {case.where: case for case in self._trials.validator.cases}
        return cases.get(SECOND_SIZE) or cases.get(OTHER_SIZES)

    def _confirm(self, search: Search) -> Remedy:
        """Whatever won among many has had luck on its side, so only new samples count."""
        trials, best = self._trials, search.best.candidate
        executed = search.best.record
        winner = Remedy(
            best.key, best.fixes, ops=executed.ops, fired=executed.fired, validated=True
        )
        winner.compare_with(trials.default)
        winner.interface = interface_changes(trials.editor.model, best.model)
        records = [search.remedies[change] for change in best.changes if change.by == REMEDY]
        winner.corrects = any(record.corrects for record in records)
        winner.misses = sorted({miss for record in records for miss in record.misses})
        trials.specs[best.key] = best.spec
        seconds = max(self._end - self._finishing_s - time.monotonic(), 0)
        latencies = trials.time([winner], seconds, within(self._progress, 0.75, 0.92))
        trials.runner.warnings += latencies.warnings(DEFAULT)
        self.default_us = latencies.latency_us(DEFAULT)
        return winner

    def _without_winner(self, search: Search, row: AppliedRow, doubt: Doubt) -> AppliedRow:
        latency_us = self.default_us or 0
        needed_s = needed_budget_s(doubt, latency_us, max(self._budget, LEAST_S), search.trial_s)
        message = words.no_winner(self._baseline, doubt, row.gain, needed_s)
        barred = any(r.narrows and r.outcome == "faster" for r in self.remedies)
        if barred and not self._allowed.interface_change:
            message += " One that changes the interface was faster; see --allow-interface-change."
        return structs.replace(
            row, message=message, conclusive=needed_s is None, needed_budget_s=needed_s
        )

    def _with_winner(
        self, search: Search, row: AppliedRow, winner: Remedy, directory: Path, staging: Path
    ) -> AppliedRow:
        trials, best = self._trials, search.best.candidate
        assert row.default_us
        self._progress("Writing the model", 0.92)
        write_winner(search, staging)
        fixed_shapes = FIX_SHAPES in best.fixes
        case = None if fixed_shapes else self._second_case
        second = self._time_at(case, winner) if case else None
        if second and second.speedup < 1:
            trials.runner.warnings.append(words.loss_at_second_size(second))
        names = [n for n in (MODEL_NAME, OPTIONS_NAME, DATA_NAME) if (staging / n).exists()]
        files = [str(directory / name) for name in names]
        return structs.replace(
            row,
            message=words.winner(self._baseline, row.default_us, winner.gain_us),
            improved=True,
            speedup=row.default_us / (row.default_us - winner.gain_us),
            files=files,
            python=python_for(files[0], best.spec),
            needs=words.needs(trials.editor.model, best.model, _in_nchwc(best.changes), best.fixes),
            validated_on=[
                words.case(each.where) for each in trials.validator.cases_for(fixed_shapes)
            ],
            second_size=second,
            sqnr_db=trials.validator.sqnr_db(best.spec, fixed_shapes) if best.is_lossy else None,
            size_bytes=sum((staging / n).stat().st_size for n in names if n != OPTIONS_NAME),
        )

    def _time_at(self, case: Case, winner: Remedy) -> SecondSizeRow:
        trials = self._trials
        sessions = [
            replace(
                trials.runner.configuration(key, trials.specs[key], case.feed),
                latency_us=2e6 * trials.latency_s,
            )
            for key in (DEFAULT, winner.key)
        ]
        seconds = max(min(self._end - time.monotonic(), _SECOND_SIZE_SHARE * self._budget), 0)
        progress = within(self._progress, 0.95, 1)
        timings = benchmark(
            sessions,
            seconds,
            lambda _: True,
            progress=progress,
            counts=trials.counts,
            schedule=_SECOND_SIZE,
        )
        before, after = map(Latencies(timings.replicates).latencies, (DEFAULT, winner.key))
        return SecondSizeRow(
            *optional_figures(estimate(before - after)),
            inputs=list(map(InputRow.of, case.feed.inputs)),
            default_us=float(before.mean()),
            speedup=float(before.mean() / after.mean()),
        )


def _figures(gain: Estimate) -> dict[str, object]:
    return dict(
        zip(("gain_us", "low_us", "high_us", "verdict"), optional_figures(gain), strict=True)
    )


def _in_nchwc(changes: Sequence[Change]) -> bool:
    return any(isinstance(each.edit, Match) and "nchwc" in each.edit.needs for each in changes)
