"""The step from one configuration to another, from the sites that a capture holds."""

from otxgraph.analysis.diff.dropped import Fate
from otxgraph.analysis.diff.fates import Links
from otxgraph.analysis.diff.matching import Matching
from otxgraph.analysis.diff.rewrites import Rewrite, Step
from otxgraph.capture.pair import AFTER, BEFORE, PairSite
from otxgraph.capture.records import Level, Pair
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import CARRIERS


def saved_step(pair: Pair, before: Graph, after: Graph) -> Step:
    """Its rewrites are in the order of ``pair.sites``."""
    rewrites = [_rewrite(site, before, after) for site in pair.sites]
    return Step(BEFORE, Level(AFTER, after), Matching(before, after, pair.kept), rewrites)


def _rewrite(site: PairSite, before: Graph, after: Graph) -> Rewrite:
    old = tuple(before.by_name[name] for name in site.before)
    new = tuple(after.by_name[name] for name in site.after)
    evidence = "neighbours" if site.evidence is None or site.evidence == "inputs" else site.evidence
    certain = site.evidence != "likeness"
    optimizers = tuple(site.optimizers)
    return Rewrite(AFTER, site.kind, optimizers, old, new, (), evidence, certain, _links(old, new))


def _links(old: tuple[Node, ...], new: tuple[Node, ...]) -> Links:
    """The values show what a whole site does, so each new node stands for all of the old ones."""
    links = Links()
    if not (old and new):
        links.fates = {node.name: Fate("removed", "B does not have it") for node in old}
        links.inserted = {node.name: "A does not have it" for node in new}
        return links
    working = [node for node in new if node.op not in CARRIERS] or list(new)
    if [node.op for node in old] == [node.op for node in new]:
        links.origins = {now.name: (was.name,) for was, now in zip(old, new, strict=True)}
    else:
        links.origins = {node.name: tuple(each.name for each in old) for node in working}
        reason = "its neighbours in B work in another shape, layout or type"
        links.inserted = {node.name: reason for node in new if node.name not in links.origins}
    fate = Fate("fused" if len(working) == 1 < len(old) else "changed")
    links.fates = dict.fromkeys((node.name for node in old), fate)
    return links
