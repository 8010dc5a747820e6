"""From the rules' sites to findings: which were missed, and which are the same miss."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from otxgraph.capture.misses import Blocker, Miss
from otxgraph.common.groups import grouped
from otxgraph.fusions.hints import hint
from otxgraph.fusions.outcome import Outcome
from otxgraph.fusions.proof import Verdict
from otxgraph.fusions.rules import RULES
from otxgraph.fusions.rules.nchwc import LAYOUT
from otxgraph.fusions.rules.qdq import QDQ, in_float
from otxgraph.fusions.site import (
    OFFLINE,
    UNLIST,
    Candidate,
    Fix,
    Known,
    Site,
    disable,
    sentence,
)
from otxgraph.fusions.stakes import ProfiledStakes, estimated_work
from otxgraph.model.graph import Graph
from otxgraph.model.places import place_of
from otxgraph.model.scope import Scope

# Names, shapes and numbers. The digits of a type such as float16 are none of these.
_PARTICULARS = re.compile(r"'.*'|\[.*?\]|of unknown rank|(?<!\w)[-\d][\d.e+-]*")


@dataclass
class Finding:
    """A miss, with what it takes to rank it and to try its remedy at every place."""

    miss: Miss
    fixes: tuple[Fix, ...]
    verdicts: list[Verdict]
    work: float


def recognise(scope: Scope) -> Known:
    known = Known()
    for rule in RULES:
        # A node with too few inputs is for ORT to refuse; the other rules still apply.
        with suppress(IndexError):
            for site in rule(scope, known):
                site.scope = scope.key
                known.add(site)
    return known


def missed_sites(scope: Scope, known: Known, outcome: Outcome) -> list[Site]:
    """Without those that only follow from a QDQ group's running in float."""
    missed = [site for site in known.sites if site.joint and outcome.missed(scope, site)]
    floats = in_float(missed)
    return [site for site in missed if site.optimizer == QDQ or site.nodes[0].name not in floats]


def kind_of(site: Site, blockers: Sequence[Candidate]) -> tuple[object, ...]:
    """The same for repeated layers, whatever their names and sizes."""
    return site.optimizer, *((b.code, _PARTICULARS.sub("", b.message)) for b in blockers)


def fold(verdicts: Iterable[Verdict], scopes: Mapping[str, Scope], file: Graph) -> list[Finding]:
    """One finding for each kind of miss. ``file`` says where its nodes were written."""

    def key(verdict: Verdict) -> object:
        fixable = all(blocker.fix for blocker in verdict.blockers)
        return kind_of(verdict.site, _distinct(verdict.blockers)), verdict.confirmed, fixable

    return [_finding(group, scopes, file) for group in grouped(verdicts, key).values()]


def _distinct(blockers: Sequence[Candidate]) -> list[Candidate]:
    found: dict[object, Candidate] = {}
    for each in blockers:
        found.setdefault(UNLIST if each.fix == UNLIST else _PARTICULARS.sub("", each.message), each)
    return list(found.values())


def _finding(group: list[Verdict], scopes: Mapping[str, Scope], file: Graph) -> Finding:
    verdict, sites = group[0], [each.site for each in group]
    fixes = [blocker.fix for each in group for blocker in each.blockers]
    usable = tuple(dict.fromkeys(filter(None, fixes))) if all(fixes) else ()
    usable = (OFFLINE,) if OFFLINE in fixes else usable  # It brings its own matching.
    usable = () if disable(LAYOUT) in fixes else usable  # It loses more than any one fusion gains.
    first, *also = (Blocker(b.code, b.node, b.message) for b in _distinct(verdict.blockers))
    places = [[node.name for node in site.nodes] for site in sites]
    written = [file.by_name[name] for name in places[0] if name in file.by_name]
    place = place_of(
        [node for node in written if node.name == first.node and node.source] or written
    )
    producer = scopes[""].model.producer_name
    miss = Miss(
        optimizer=verdict.site.optimizer,
        nodes=places[0],
        blocker=first,
        remedy=sentence(usable) if usable else None,
        status="confirmed" if verdict.confirmed else "suspected",
        also=also,
        sites=len(places),
        places=places,
        scope=place.scope,
        module_class=place.module_class,
        source=place.source,
        hint=hint(verdict.site, verdict.blockers, producer, place.source),
    )
    return Finding(miss, usable, group, estimated_work(sites, scopes))


def rank(
    findings: list[Finding], graph: Graph | None = None, node_us: Mapping[str, float] | None = None
) -> None:
    """Sort by the time at stake, with the fusions of other providers last.

    Args:
        graph: The executed one, if it was profiled. Its times become each miss's ``stake_us``.
    """
    if graph and node_us:
        stakes = ProfiledStakes(graph, node_us)
        for finding in findings:
            finding.miss.stake_us = stakes.time_us([each.site for each in finding.verdicts])
    findings.sort(key=lambda f: (f.miss.is_elsewhere, -(f.miss.stake_us or 0), -f.work))
