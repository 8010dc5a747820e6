"""Everything that follows from one capture."""

from functools import cached_property
from itertools import repeat

from msgspec.structs import asdict, replace

from otxgraph.analysis.attribution.account import Account
from otxgraph.analysis.attribution.costs import NodeTimes, node_times
from otxgraph.analysis.attribution.device import with_device_work
from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.attribution.in_place import InPlaceStep
from otxgraph.analysis.attribution.mechanism import Mechanism, find_mechanism
from otxgraph.analysis.attribution.rows import (
    Method,
    OutputsVerdict,
    TimedLevelRow,
    TimedNodeRow,
    TimedRewriteRow,
    TimesRow,
)
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.analysis.diff.rows import RewriteRow
from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.rows import UNMEASURED, figures
from otxgraph.capture.records import Capture


class Analysis:
    """Each part is computed when it is first needed, and only once.

    ``history`` follows from the graphs alone, so it can be used while the capture is measured.
    """

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.history = History(capture.levels, capture.file_graph, pair=capture.pair)
        self.latencies = Latencies(capture.replicates, capture.levels[0].name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Analysis) and self.capture == other.capture

    def __reduce__(self) -> tuple[type, tuple[Capture]]:
        """The cached parts know rewrites by ``id``, which a copy would not keep."""
        return Analysis, (self.capture,)

    @cached_property
    def account(self) -> Account:
        return Account(self.capture, self.history.steps, self.latencies)

    @property
    def outputs_verdict(self) -> OutputsVerdict:
        """Whether every level gave the baseline's outputs."""
        if self.capture.failure:
            return "fails"
        if not self.capture.deterministic:
            return "nondeterministic"
        return "same" if all(output.same for output in self.capture.outputs) else "differs"

    @cached_property
    def node_times(self) -> dict[str, NodeTimes]:
        """By measured level. Empty where nodes could not be timed one by one."""
        if self.account.in_place:
            return self.account.in_place.node_times
        graphs = self.history.graphs if self.capture.executions else {}
        return {level: node_times(self.capture, level, graph) for level, graph in graphs.items()}

    @cached_property
    def site_gains(self) -> dict[int, Gain[Rewrite]]:
        """The gain of each rewrite, by its ``id``. Empty where nodes were not timed."""
        return {id(own.sites[0].change): own for row in self.account.gains for own in row.by_site}

    @cached_property
    def levels(self) -> dict[str, TimedLevelRow]:
        found = {}
        for level, measured in self.history.same_as.items():
            nodes = len(self.history.graph(level).nodes)
            timed = self.latencies.latency_us(measured), self.latencies.percentiles_us(measured)
            row = TimedLevelRow(level, nodes, *timed)
            found[level] = with_device_work(row, self.capture, measured)
        return found

    def times(self, gain: Gain[Rewrite]) -> TimesRow:
        """The figures of a row or a site of the account."""
        if profiles := self.account.profiles.get(gain.sites[0].change.level):
            return profiles.times(gain)
        return TimesRow(*figures(gain.estimate))

    def method(self, gain: Gain[Rewrite]) -> Method:
        """How a row or a site of the account was timed."""
        timed = self.account.profiles.get(gain.sites[0].change.level)
        if isinstance(timed, InPlaceStep):
            return timed.method(gain)
        return "profile" if timed else "ablation"

    def mechanism(self, gain: Gain[Rewrite], times: TimesRow) -> Mechanism | None:
        """Why a row of the account gains or loses time. None where nodes were not timed."""
        level = gain.sites[0].change.level
        if not (profiles := self.account.profiles.get(level)):
            return None
        return find_mechanism(self.capture, profiles.step, gain, times, self.levels[level].bound)

    def rewrite_rows(self) -> list[TimedRewriteRow]:
        gain_rows = {id(r): i for i, gain in enumerate(self.account.gains) for r in gain.changes}
        rows = []
        rewrites = (rewrite for step in self.history.steps for rewrite in step.rewrites)
        for index, rewrite in enumerate(rewrites):
            saved = self.capture.pair.sites[index] if self.capture.pair else None
            site = self.site_gains.get(id(rewrite))
            times = site.node_us if site else (repeat(None), repeat(None))
            before, after = (
                [TimedNodeRow(n.name, n.op, n.domain, us) for n, us in zip(*side, strict=False)]
                for side in zip((rewrite.before, rewrite.after), times, strict=True)
            )
            row = TimedRewriteRow(
                **asdict(replace(RewriteRow.of(rewrite), before=before, after=after)),
                **asdict(self.times(site) if site else TimesRow(*UNMEASURED)),
                readers_us=site.elsewhere_us if site else None,
                gain_row=gain_rows[id(rewrite)],
                method=self.method(site) if site else "ablation",
                own_sqnr_db=saved.own_sqnr_db if saved else None,
                total_sqnr_db=saved.total_sqnr_db if saved else None,
            )
            rows.append(row)
        return rows
