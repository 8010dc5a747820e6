"""What the search tries, and in which order: the likeliest gains first, as time may run out."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import ModelProto

from otxgraph.analysis.advice import LossyRow, ToolRow
from otxgraph.analysis.choice import REMEDY, Change, without_rivals
from otxgraph.analysis.verdict import Note
from otxgraph.common.groups import grouped
from otxgraph.fusions.replacements import find_replacements
from otxgraph.fusions.rewrites import STAGES
from otxgraph.fusions.site import FIX_SHAPES, OFFLINE, UNLIST, Fix, disable, worth_disabling
from otxgraph.report.words import advise as words
from otxgraph.runtime.outside import OutsideTools
from otxgraph.workflows.advise.lossy import QUANTIZERS, lossy_offers, try_lossy
from otxgraph.workflows.advise.search import Search

_OFTEN_FASTER = (disable("SkipLayerNormFusion"),)
_FIRST_RIVALS, _FIRST_OUTSIDE_SETS = 2, 3
_FIRST_REMEDIES = 3
_FOR_OUTSIDE = 3  # The trials' worth of time that is kept for the outside optimizers' sites.
# Of the search's time: for the timing of one round, and for waiting until outside tools finish.
_ROUND_SHARE, _WAITING_SHARE = 0.12, 0.2


class Plan:
    """The rounds of one search.

    Args:
        proposals: Remedies, the most promising first, each with the misses that it is for.

    Attributes:
        singles: The change of each of those.
    """

    def __init__(
        self, search: Search, proposals: Mapping[tuple[Fix, ...], list[int]], tools: OutsideTools
    ) -> None:
        self._search, self._tools = search, tools
        self._seconds = search.left_s
        # The offline optimizer is tried site by site, with the other outside ones.
        self.singles = [_remedy(fixes) for fixes in proposals if OFFLINE not in fixes]
        for change in self.singles:
            search.record_of(change).misses = proposals[change.fixes]
        self._waiting = deque(self.singles)
        self._later: list[list[Change]] = []
        self._offered = set(self.singles)
        self._stages_left = len(STAGES)
        self._failed_stages = 0
        self.lossy: list[LossyRow] = []
        self.tools: list[ToolRow] = []

    def run(self, any_interface: bool, lossy: bool) -> None:
        search = self._search
        # These decide what any other change can match.
        self._first([UNLIST, FIX_SHAPES] if any_interface else [UNLIST])
        if lossy:
            quantizers = self._tools.runs[: len(QUANTIZERS)]
            self._tools.wait(search.left_s / 3, quantizers)
            self.lossy = try_lossy(search, lossy_offers(search, quantizers), self._round_s)
        while self._stages_left and search.room() > 0:
            self._catalogue(len(STAGES) - self._stages_left)
            self._stages_left -= 1
        self._queue((fix,) for fix in worth_disabling(search.best.record.fired))
        self._waiting = deque(sorted(self._waiting, key=lambda c: self._turn(c, any_interface)))
        if not search.has_timed:  # Whatever the budget, it tries a few.
            self._remedies(_FIRST_REMEDIES)
        with search.keeping_back(_FOR_OUTSIDE):
            if search.has_timed and search.room() > 0:
                self._remedies(min(search.room(), _FIRST_REMEDIES))
            while self._waiting and self._tools.is_busy and search.room() > _FOR_OUTSIDE:
                self._remedies(search.room() - _FOR_OUTSIDE)
        self._outside()
        while self._waiting and (room := search.room()) > 0:
            self._remedies(room)
        while self._later and (room := search.room()) > 0:
            sets, self._later = self._later, []
            self._sets(sets, room, "Trying other rewrites")

    @property
    def unsearched(self) -> int:
        """The stages of the catalogue that made no offers, and one if outside tools were late."""
        late = any(not run.is_done for run in self._tools.runs)
        return self._stages_left + self._failed_stages + late

    @property
    def _round_s(self) -> float:
        return max(min(_ROUND_SHARE * self._seconds, self._search.left_s / 3), 0)

    def _turn(self, remedy: Change, any_interface: bool) -> int:
        record = self._search.record_of(remedy)
        if record.narrows and not any_interface:  # It is timed only to tell the user.
            return 2
        return 0 if remedy.fixes == _OFTEN_FASTER else 1

    def _queue(self, remedies: Iterable[tuple[Fix, ...]]) -> None:
        new = [change for change in map(_remedy, remedies) if change not in self._offered]
        self._offered.update(new)
        self._waiting += new
        for change in new:
            self._search.record_of(change)

    def _first(self, fixes: Sequence[Fix]) -> None:
        changes = [change for change in self._waiting if change.edit in [(f,) for f in fixes]]
        if changes and self._search.room() > 0:
            self._waiting = deque(change for change in self._waiting if change not in changes)
            self._search.round(([c] for c in changes), len(changes), 0, "Trying remedies")

    def _catalogue(self, stage: int) -> None:
        search = self._search
        try:
            offers = search.candidates.offers(search.best.candidate.changes, stage)
        except Exception as error:  # What the search has found so far is worth more than this part.
            search.trials.runner.warnings.append(f"The search for rewrites failed ({error!r}).")
            self._failed_stages += 1
            return
        for change in offers:
            assumption = getattr(change.edit, "assumption", "")
            search.notes[change] = Note("assumes", assumption) if assumption else Note("untimed")
        usable = (change for change in offers if search.notes[change].outcome == "untimed")
        # No later stage must go without a trial.
        most = max(search.room() - (len(STAGES) - 1 - stage), 1)
        self._sets(without_rivals(usable), min(most, _FIRST_RIVALS), "Trying rewrites")

    def _sets(self, sets: Iterable[list[Change]], most: int, stage: str) -> None:
        """One round of the first few. The others wait until all else has had its turn."""
        if not self._search.timer.in_place:  # Each set is then taken or left as a whole.
            kinds = (grouped(each, lambda change: (change.name, change.by)) for each in sets)
            sets, most = [own for each in kinds for own in each.values()], self._search.room()
        offers = iter(sets)
        if self._search.room() > 0:
            self._search.round(offers, most, self._round_s, stage)
        self._later += offers

    def _remedies(self, most: int) -> None:
        search, taken = self._search, list[Change]()

        def offers() -> Iterator[list[Change]]:
            while self._waiting:
                taken.append(self._waiting.popleft())
                yield taken[-1:]

        before = search.best
        search.round(offers(), most, self._round_s / 2, "Trying remedies")
        for change in taken:
            record = search.record_of(change)
            if change in search.best.candidate.changes:
                self._queue((fix,) for fix in worth_disabling(record.fires))
            elif search.notes[change].outcome == "displaced" and search.best is not before:
                self._waiting.appendleft(change)  # It may still gain beside what overlapped it.
            elif change in self.singles and record.validated and len(record.fires) > 1:
                # It may lose by one of the fusions that it lets fire, and gain by another.
                self._queue((*change.fixes, fix) for fix in worth_disabling(record.fires))

    def _outside(self) -> None:
        search = self._search
        search.report("Waiting for outside optimizers")
        kept_s = _FOR_OUTSIDE * search.trial_s
        seconds = search.left_s - (kept_s if search.has_timed else min(kept_s, search.left_s / 4))
        has_work = self._waiting or self._later or search.best.candidate.changes
        self._tools.wait(min(seconds, _WAITING_SHARE * self._seconds) if has_work else seconds)
        self._tools.stop()
        offers: dict[Change, None] = {}
        for run in (run for run in self._tools.runs if run.tool not in QUANTIZERS):
            if not run.result:
                self.tools.append(ToolRow(run.tool, None, words.no_result(run.error)))
                continue
            result = ModelProto.FromString(run.result.read_bytes())
            sites = find_replacements(search.trials.editor.model, result)
            self.tools.append(ToolRow(run.tool, len(sites)))
            for site in sites:
                name = words.replacement(site.old_ops, site.new_ops)
                offers.setdefault(Change(site, name, run.tool, frozenset(site.nodes)))
        search.notes |= dict.fromkeys(offers, Note("untimed"))
        # A site that the catalogue has left alone is likelier to add something.
        taken = {node for change in search.best.candidate.changes for node in change.nodes}
        sets = without_rivals(sorted(offers, key=lambda c: not taken.isdisjoint(c.nodes)))
        self._sets(
            sets, min(search.room(), _FIRST_OUTSIDE_SETS), "Trying outside optimizers' sites"
        )


def _remedy(fixes: tuple[Fix, ...]) -> Change:
    return Change(fixes, words.remedy(fixes), REMEDY)
