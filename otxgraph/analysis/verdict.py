"""What became of the changes that a search tried, and whether it shows that none can gain."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from otxgraph.analysis.advice import ChangeOutcome, ChangeRow
from otxgraph.analysis.choice import REMEDY, Change, TimedSite, total_gain
from otxgraph.analysis.rows import optional_figures
from otxgraph.analysis.statistics import Estimate
from otxgraph.common.groups import grouped
from otxgraph.model.graph import Graph
from otxgraph.model.places import place_of, shared_name, without_indexes

# Two sessions of one model can differ by about this share, wherever their memory falls.
LEAST_GAIN = 0.01
_SPARE = 1.5  # A budget must do more than just suffice.


class Note(NamedTuple):
    """What became of a change, and the site at which it was timed."""

    outcome: ChangeOutcome
    detail: str = ""
    site: TimedSite | None = None


class Doubt(NamedTuple):
    """Why a search without a winner does not show that there is none.

    Attributes:
        untimed: The kinds of change for which there was no time.
        widest: Of the intervals that leave room for a gain worth having, the one that leaves most.
    """

    untimed: int
    widest: Estimate | None


def change_rows(
    notes: Mapping[Change, Note], applied: Collection[Change], graph: Graph
) -> tuple[list[ChangeRow], list[ChangeRow]]:
    """By kind and outcome: the changes that are applied, and the others that are not remedies."""
    applied = set(applied)

    def kind(change: Change) -> tuple[bool, tuple[tuple[str, str], ...], str, str]:
        outcome, detail, site = notes[change]
        names = site.kind if site else ((change.name, change.by),)
        return change in applied, names, outcome, detail

    rows: dict[bool, list[ChangeRow]] = {True: [], False: []}
    shown = (change for change in notes if change in applied or change.by != REMEDY)
    for (is_applied, names, *_), changes in grouped(shown, kind).items():
        outcome, detail, _ = notes[changes[0]]
        sites = list(dict.fromkeys(filter(None, (notes[change].site for change in changes))))
        gain = total_gain(sites) if sites else None
        replaced = {name for change in changes for name in change.nodes} & graph.by_name.keys()
        nodes = [graph.by_name[name] for name in sorted(replaced, key=graph.position.__getitem__)]
        place = place_of(nodes)
        like = without_indexes(place.scope)
        repeats = [node.scope for node in nodes if without_indexes(node.scope) == like]
        row = ChangeRow(
            *optional_figures(gain),
            change=", with ".join(name for name, _ in names),
            by=", ".join(dict.fromkeys(by for _, by in names)),
            sites=len(sites or changes),
            outcome=gain.verdict if gain and is_applied else outcome,
            detail=detail,
            lossy=any(change.lossy for change in changes),
            nodes=[node.name for node in nodes],
            scope=shared_name(repeats),
            module_class=place.module_class,
            source=place.source,
        )
        rows[is_applied].append(row)
    for own in rows.values():
        own.sort(key=lambda row: (row.gain_us is None, -(row.gain_us or 0)))
    return rows[True], rows[False]


def doubt_about(notes: Mapping[Change, Note], waiting: int, latency_us: float) -> Doubt:
    """``waiting`` counts what has had no turn, and so has no note."""
    untimed = {change.name for change, note in notes.items() if note.outcome == "untimed"}
    unsure = (note.site for note in notes.values() if note.outcome == "within_noise")
    kinds = grouped(dict.fromkeys(filter(None, unsure)), lambda site: (site.kind, site.benchmark))
    gains = (total_gain(sites) for sites in kinds.values())
    open_ended = (gain for gain in gains if gain.high_us >= LEAST_GAIN * latency_us)
    return Doubt(len(untimed) + waiting, max(open_ended, key=lambda g: g.high_us, default=None))


def needed_budget_s(doubt: Doubt, latency_us: float, budget: float, trial_s: float) -> int | None:
    """One at which the doubt would be likely to go. None if there is none."""
    if not (doubt.untimed or doubt.widest):
        return None
    needed_s = budget + _SPARE * doubt.untimed * trial_s
    if gain := doubt.widest:
        # The interval must lie either above zero or below the least gain.
        wanted_us = max(gain.gain_us, LEAST_GAIN * latency_us - gain.gain_us)
        needed_s = max(needed_s, budget * ((gain.high_us - gain.gain_us) / wanted_us) ** 2)
    return math.ceil(float(f"{_SPARE * needed_s:.2g}"))
