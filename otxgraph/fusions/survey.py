"""From the rules' sites to findings: which were missed, and which are the same miss."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from otxgraph.capture.misses import NO_OPTIMIZER, Blocker, Miss
from otxgraph.common.groups import grouped
from otxgraph.fusions.proof import Verdict
from otxgraph.fusions.rules import RULES
from otxgraph.fusions.rules.nchwc import LAYOUT
from otxgraph.fusions.rules.quantized import QDQ
from otxgraph.fusions.site import OFFLINE, UNLIST, Candidate, Fix, Known, Site, makes, sentence
from otxgraph.model.graph import Graph
from otxgraph.model.ops import ANCHORS, CONVOLUTIONS, ELEMENTWISE, PRECISION_CAST
from otxgraph.model.scope import Scope

_HEAVY = ANCHORS | CONVOLUTIONS
# Names, shapes and numbers. The digits of a type such as float16 are none of these.
_PARTICULARS = re.compile(r"'.*'|\[.*?\]|of unknown rank|(?<!\w)[-\d][\d.e+-]*")


@dataclass(frozen=True)
class Outcome:
    """What ORT made of one scope.

    Attributes:
        extended: The graph at that level, where the names of values can still be followed.
        final: The graph at the last level.
    """

    extended: Scope
    final: Scope

    def missed(self, scope: Scope, site: Site) -> bool:
        if site.missed:
            return site.missed(self.final)
        # A float16 model gets a second chance at the last level, once its weights are converted.
        late = scope.dtype(site.joint) == TensorProto.FLOAT16
        return _stands(self.extended, site) and (not late or _stands(self.final, site))


@dataclass
class Finding:
    """A miss, with what it takes to rank it and to try its remedy at every place."""

    miss: Miss
    fixes: tuple[Fix, ...]
    tensors: set[str]
    light_nodes: int


def sites_of(scope: Scope) -> list[Site]:
    known = Known()
    for rule in RULES:
        # A node with too few inputs is for ORT to refuse; the other rules still apply.
        with suppress(IndexError):
            for site in rule(scope, known):
                site.scope = scope.key
                known.add(site)
    return [site for site in known.sites if site.joint]


def _stands(result: Scope, site: Site) -> bool:
    if result.maker(site.joint) is None or (site.taken and site.taken(result)):
        return False
    # A scaling or a Transpose that a MatMul has taken in stays for its other consumers.
    last = result.maker(site.output)
    if last is None or site.nodes[-1].op_type != "MatMul":
        return True
    return last.op_type == "MatMul" or site.joint in (
        n.removeprefix(PRECISION_CAST) for n in last.input
    )


def epilogues(scope: Scope, outcome: Outcome, missed: Iterable[Site]) -> Iterator[Site]:
    """Elementwise work that is left after a heavy op, and that no rule has a fusion for."""
    explained = {node.name for site in missed for node in site.nodes[1:]}
    result = outcome.extended
    for anchor in result.of_type(*_HEAVY):
        first = scope.producer.get(anchor.output[0].removeprefix(PRECISION_CAST))
        chain, tensor = list[NodeProto](), anchor.output[0]
        while len(consumers := result.consumers(tensor)) == 1 and tensor not in result.outputs:
            node = consumers[0]
            plain = node.op_type in ELEMENTWISE and "max" not in node.op_type
            kept = node.name in scope.position and node.name in outcome.final.position
            if not (plain and kept) or node.name in explained:
                break
            chain.append(scope.node(node.name))
            tensor = node.output[0]
        if first is not None and chain:
            explained.update(node.name for node in chain)
            message = (
                f"This provider has no fusion of {anchor.op_type} with the {chain[0].op_type} "
                "after it, which takes a pass over memory of its own."
            )
            candidate = Candidate("pattern", chain[0].name, message)
            nodes = [first, *chain]
            yield Site(NO_OPTIMIZER, nodes, first.output[0], makes(), [candidate], scope=scope.key)


def kind_of(site: Site, blockers: Sequence[Candidate]) -> tuple[object, ...]:
    """The same for repeated layers, whatever their names and sizes."""
    return site.optimizer, *((b.code, _PARTICULARS.sub("", b.message)) for b in blockers)


def fold(verdicts: Iterable[Verdict]) -> list[Finding]:
    def key(verdict: Verdict) -> object:
        fixable = all(blocker.fix for blocker in verdict.blockers)
        return kind_of(verdict.site, _distinct(verdict.blockers)), verdict.confirmed, fixable

    return [_finding(group) for group in grouped(verdicts, key).values()]


def _distinct(blockers: Sequence[Candidate]) -> list[Candidate]:
    found: dict[object, Candidate] = {}
    for each in blockers:
        found.setdefault(UNLIST if each.fix == UNLIST else _PARTICULARS.sub("", each.message), each)
    return list(found.values())


def _finding(group: list[Verdict]) -> Finding:
    verdict, sites = group[0], [each.site for each in group]
    fixes = [blocker.fix for each in group for blocker in each.blockers]
    usable = tuple(dict.fromkeys(filter(None, fixes))) if all(fixes) else ()
    usable = (OFFLINE,) if OFFLINE in fixes else usable  # It brings its own matching.
    first, *also = (Blocker(b.code, b.node, b.message) for b in _distinct(verdict.blockers))
    places = [[node.name for node in site.nodes] for site in sites]
    miss = Miss(
        optimizer=verdict.site.optimizer,
        nodes=places[0],
        blocker=first,
        remedy=sentence(usable) if usable else None,
        status="confirmed" if verdict.confirmed else "suspected",
        also=also,
        sites=len(places),
        places=places,
    )
    nodes = {node.name: node for site in sites for node in site.nodes}.values()
    # As `Graph.tensors` keys them: the two branches of a merged decoder use the same names.
    tensors = {
        f"{name}@{site.scope}" if site.scope else name
        for site in sites
        for node in site.nodes
        for name in node.output
    }
    return Finding(miss, usable, tensors, sum(node.op_type not in _HEAVY for node in nodes))


def rank(
    findings: list[Finding], graph: Graph | None = None, node_us: Mapping[str, float] | None = None
) -> None:
    """Sort by an upper bound on the gain: the time of the nodes to be fused, or else their number.

    A fusion keeps the work of a MatMul or a Conv, so only a new kernel for it counts theirs.
    """
    spent: dict[str, tuple[str, float]] = {}
    for node in graph.nodes if graph else ():
        if node_us and node.writes and node.name in node_us:
            name = node.writes[0].removeprefix(PRECISION_CAST)
            earlier = spent.get(name, ("", 0.0))[1]
            spent[name] = node.op, earlier + max(node_us[node.name], 0)
    for finding in findings if spent else ():
        whole = finding.miss.optimizer in (LAYOUT, QDQ)
        times = (spent[name] for name in sorted(finding.tensors) if name in spent)
        finding.miss.stake_us = round(sum(us for op, us in times if whole or op not in _HEAVY), 3)
    findings.sort(key=lambda found: (-(found.miss.stake_us or 0), -found.light_nodes))
