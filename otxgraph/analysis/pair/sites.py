"""What lies between the matched tensors: the nodes that are unchanged, and the sites."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from otxgraph.analysis.pair.flow import Flow, Role, Step, signature
from otxgraph.analysis.pair.matching import Match
from otxgraph.common.groups import connected, grouped
from otxgraph.model.graph import Graph, Node
from otxgraph.model.ops import QDQ

# An unmatched value that this many sites read joins them. One that more read would join layers.
_MOST_SHARING = 4
# These undo what the node before them did. Other carriers prepare for the node after them.
_UNDOING = frozenset(["ReorderOutput", "DequantizeLinear", "MemcpyToHost"])


@dataclass(eq=False)
class Site:
    """Some nodes of A and of B, in execution order, and the matches that they compute."""

    sides: tuple[list[Step], list[Step]] = field(default_factory=lambda: ([], []))
    results: list[Match] = field(default_factory=list)


class Cutter:
    """Puts every node that ran into a site, or pairs it with its unchanged twin.

    Args:
        wrong: B's tensors that differ from A's although all their matched inputs are A's.

    Attributes:
        kept: Each unchanged node of A, with B's.
    """

    def __init__(
        self, before: Flow, after: Flow, matches: Sequence[Match], wrong: Collection[str]
    ) -> None:
        self._flows, self._matches, self._wrong = (before, after), matches, wrong
        self._numbers = (
            {match.before: number for number, match in enumerate(matches)},
            {match.after: number for number, match in enumerate(matches)},
        )
        self._identities = [self._identify(side) for side in (0, 1)]
        self.kept: list[tuple[Step, Step]] = []
        self._site_of: dict[Step, Site] = {}
        self._keep_twins(Role.SHAPES, self._work)
        self._keep_twins(Role.CONSTANT, self._work)
        self._cut_computing()
        self._keep_twins(Role.CARRIES, self._carrying)
        self._place_carriers()
        self._place_shape_work()
        self.sites = self._collect()

    def _identify(self, side: int) -> dict[str, Hashable]:
        """For each value, something that is equal only for the same value on the other side."""
        flow, numbers = self._flows[side], self._numbers[side]
        found: dict[str, Hashable] = {
            name: numbers.get(root, (side, root)) for name, root in flow.root.items()
        }
        for step in flow.steps:
            if step.role in (Role.SHAPES, Role.CONSTANT):
                given = zip(step.inputs, step.constants, strict=True)
                reads = tuple((own or found.get(n), flow.tensors.describe(n)) for n, own in given)
                work = hash((step.operator, reads))
                found |= {name: ("work", work, slot) for slot, name in enumerate(step.outputs)}
        return found

    def _work(self, side: int, step: Step) -> Hashable:
        return self._identities[side][step.outputs[0]]

    def _described(self, side: int, step: Step) -> Counter[Hashable]:
        tensors = self._flows[side].tensors
        return Counter(map(tensors.describe, (*step.inputs, *step.outputs)))

    def _carrying(self, side: int, step: Step) -> Hashable:
        # The shape that a Reshape is given may be spelled or computed in any way.
        constants = step.constants if "Linear" in step.op else ()
        ends = map(self._flows[side].tensors.describe, (step.inputs[0], step.outputs[0]))
        does = step.op if step.op == "Reshape" else step.operator
        return self._work(side, step), does, constants, *ends

    def _free(self, side: int, role: Role) -> list[Step]:
        taken = {pair[side] for pair in self.kept}
        steps = (step for step in self._flows[side].steps if step.role is role)
        return [step for step in steps if step not in taken and step not in self._site_of]

    def _keep_twins(self, role: Role, key: Callable[[int, Step], Hashable]) -> None:
        olds = grouped(self._free(0, role), lambda step: key(0, step))
        for own, news in grouped(self._free(1, role), lambda step: key(1, step)).items():
            self.kept += zip(olds.get(own, ()), news, strict=False)

    def _cut_computing(self) -> None:
        steps = [[*self._free(s, Role.COMPUTES), *self._free(s, Role.CONSTANT)] for s in (0, 1)]
        links = [link for side in (0, 1) for link in self._links(side, set(steps[side]))]
        for match in self._matches:
            ends = zip(self._flows, match[:2], strict=False)
            links.append([flow.producer[name] for flow, name in ends if name in flow.producer])
        old = set(steps[0])
        for group in connected([*steps[0], *steps[1]], links):
            sides = [s for s in group if s in old], [s for s in group if s not in old]
            if len(sides[0]) == len(sides[1]) == 1 and self._is_same(sides[0][0], sides[1][0]):
                self.kept.append((sides[0][0], sides[1][0]))
            else:
                self._site_of |= dict.fromkeys(group, Site())

    def _links(self, side: int, steps: set[Step]) -> Iterable[list[Step]]:
        """Join each node that computes nothing matched to the matched nodes that need it."""
        flow, numbers = self._flows[side], self._numbers[side]
        ends: dict[Step, set[Step]] = {}  # Empty for a node that too many need, or none.
        for step in filter(steps.__contains__, reversed(flow.steps)):
            is_end = any(name in numbers for name in step.outputs)
            loose = (name for name in step.outputs if name not in numbers)
            # A by-product such as a mask's lengths joins nothing.
            loose = (name for name in loose if not is_end or _is_float(flow, name))
            users = [user for name in loose for user in flow.users(name) if user in steps]
            needing = {end for user in users for end in ends[user]}
            if len(needing) > _MOST_SHARING or not all(ends[user] for user in users):
                needing, users = set(), [user for user in users if not (is_end or ends[user])]
            ends[step] = {step} if is_end else needing
            yield [step, *users]

    def _is_same(self, old: Step, new: Step) -> bool:
        def reads(side: int, step: Step) -> tuple[list[Hashable], list[Hashable]]:
            flow, data, others = self._flows[side], list[Hashable](), list[Hashable]()
            for name, constant in zip(step.inputs, step.constants, strict=True):
                identity = constant or self._identities[side].get(name)
                (others if flow.role(name) is Role.SHAPES else data).append(identity)
            return sorted(data, key=repr) if step.op in ("Add", "Mul") else data, others

        (was, old_shapes), (now, new_shapes) = reads(0, old), reads(1, new)
        if old.operator != new.operator or was != now:
            return False
        if self._described(0, old) != self._described(1, new):
            return False
        # A mask that is computed in another way is the same mask if the result is.
        return old_shapes == new_shapes or not any(name in self._wrong for name in new.outputs)

    def _place_carriers(self) -> None:
        """Each goes with the changed node that needs it, or else with its value's others."""
        own: dict[Hashable, Site] = {}
        equal = {new.name for match in self._matches for _, new in match.forms}
        for side, flow in enumerate(self._flows):
            for step in self._free(side, Role.CARRIES):
                source = flow.producer.get(flow.root[step.inputs[0]])
                earlier = self._site_of.get(source) if source else None
                later = {self._site_of.get(user) for user in flow.users(step.outputs[0])}
                needing = later.pop() if len(later) == 1 else None
                undoes = step.op in _UNDOING or (source and "Gemm" in source.op)
                is_inside = flow.root[step.inputs[0]] not in self._numbers[side]
                # A QuantizeLinear whose range starts at zero also does the work of a Relu.
                is_inside |= side == 1 and step.op in QDQ and step.inputs[0] not in equal
                site = (earlier or needing) if undoes or is_inside else (needing or earlier)
                self._site_of[step] = site or own.setdefault(self._work(side, step), Site())

    def _place_shape_work(self) -> None:
        """What only one site needs is part of it. Any other is a site by itself."""
        for side, flow in enumerate(self._flows):
            steps = self._free(side, Role.SHAPES)
            loose = set(steps)
            users = {s: [u for n in s.outputs for u in flow.consumers.get(n, ())] for s in steps}
            links = ([step, *loose.intersection(users[step])] for step in steps)
            for group in connected(steps, links):
                sites = {self._site_of.get(u) for s in group for u in users[s] if u not in loose}
                needing = sites.pop() if len(sites) == 1 else None
                self._site_of |= dict.fromkeys(group, needing or Site())

    def _collect(self) -> list[Site]:
        """In the order in which B, or else A, runs their last nodes."""
        last: dict[Site, float] = {}
        for side, flow in enumerate(self._flows):
            for turn, step in enumerate(flow.steps):
                if step.node and (site := self._site_of.get(step)):
                    site.sides[side].append(step)
                    last[site] = turn / len(flow.steps)
        after = self._flows[1]
        for match in self._matches:
            steps = (after.producer.get(name) for name in after.forms[match.after])
            sites = dict.fromkeys(self._site_of.get(step) for step in steps if step)
            for site in filter(None, sites):
                site.results.append(match)
        return sorted(last, key=last.__getitem__)


def _is_float(flow: Flow, name: str) -> bool:
    return "float" in (flow.tensors.describe(name) or ("",))[0]


def nodes_of(steps: Iterable[Step]) -> list[Node]:
    """The graph's own nodes, with those of their subgraphs."""
    return [node for step in steps if step.node for node in (*step.nested, step.node)]


def pair_the_rest(
    before: Flow, after: Flow, placed: Sequence[Collection[str]]
) -> tuple[dict[str, str], list[list[str]]]:
    """Pair the equal ones among the nodes that did not run, and list each side's others."""

    def by_signature(graph: Graph, placed: Collection[str]) -> dict[Hashable, list[Node]]:
        rest = (node for node in graph.nodes if node.name not in placed)
        return grouped(rest, lambda node: signature(graph, node))

    old, new = map(by_signature, (before.graph, after.graph), placed)
    pairs = (pair for key in new for pair in zip(new[key], old.get(key, ()), strict=False))
    kept = {now.name: was.name for now, was in pairs}
    taken = set(kept.values()), kept.keys()
    return kept, [
        [node.name for nodes in side.values() for node in nodes if node.name not in own]
        for side, own in zip((old, new), taken, strict=True)
    ]
