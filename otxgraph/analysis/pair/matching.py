"""Which values both graphs compute: by the values themselves, by weights, by topology, by name."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from otxgraph.analysis.pair.flow import Flow, Role, Step
from otxgraph.analysis.pair.forms import Form, distances, forms_of, sketch
from otxgraph.analysis.pair.upstream import COMMUTATIVE, WEIGHT_ELEMENTS, upstream_hashes
from otxgraph.analysis.statistics import Floats
from otxgraph.capture.pair import MatchEvidence
from otxgraph.common.groups import grouped
from otxgraph.model.scope import Array

# Distances between sketches: rounding, and the most that quantization leaves recognizable.
_EQUAL, _NEAR = 0.01, 0.6
_FEW_ELEMENTS = 32  # So few can be near by chance.
_ALMOST_BEST, _USUAL_NOISE = 1.25, 5.0
_CANDIDATES, _ROWS, _RERUNS = 6, 1024, 8
_DEPTH = 6  # How far downstream two nodes' consumers are compared.


class Match(NamedTuple):
    """Two roots with one value.

    Attributes:
        forms: Those of A's forms and of B's that hold it in the same order.
    """

    before: str
    after: str
    evidence: MatchEvidence
    forms: list[tuple[Form, Form]]


Rerun = Callable[[Sequence[Match]], Iterable[tuple[str, Array]]]


class _Side:
    """A flow with its sketches by root and by length, and its roots that have a partner."""

    def __init__(self, flow: Flow, other: Flow) -> None:
        self.flow = flow
        self.matched: dict[str, int] = {}
        self.steps = [step for step in flow.steps if step.role is Role.COMPUTES]
        self.sketches: dict[str, list[tuple[int, Form, Floats]]] = {}
        self._other = other
        self.take_sketches((name, flow.tensors[name]) for name in flow.root if name in flow.tensors)

    def take_sketches(self, values: Iterable[tuple[str, Array]]) -> None:
        """Of the roots that have no partner yet."""
        flow = self.flow
        self.sketches |= {root: [] for root in flow.forms if root not in self.matched}
        for name, value in values:
            if name not in flow.root or name not in flow.tensors or flow.root[name] in self.matched:
                continue
            if value.shape == (flow.tensors.describe(name) or ("", None))[1]:
                for form in forms_of(flow, self._other, name):
                    size, elements = sketch(flow, form, value)
                    self.sketches[flow.root[name]].append((size, form, elements))

    def is_open(self, step: Step) -> bool:
        return any(name not in self.matched for name in step.outputs)

    def shapes(self, step: Step) -> Hashable:
        return tuple((self.flow.tensors.describe(name) or ("", None))[1] for name in step.outputs)

    def reads(self, step: Step) -> Hashable | None:
        """A node's op and the matches that it reads. None if one of them has no partner yet."""
        roots = self.flow.data_inputs(step)
        if any(root not in self.matched for root in roots):
            return None
        numbers = [self.matched[root] for root in roots]
        return step.op, tuple(sorted(numbers) if step.op in COMMUTATIVE else numbers)

    def weights(self, step: Step) -> Hashable | None:
        """Equal for nodes that apply the same weights in the same way."""
        stored = self.flow.scope.stored
        sizes = (math.prod(stored[name].dims) for name in step.inputs if name in stored)
        if max(sizes, default=0) < WEIGHT_ELEMENTS:
            return None
        return step.operator, step.constants, self.shapes(step)

    @cached_property
    def downstream(self) -> list[dict[Step, int]]:
        """For each depth, a hash of what is done with each node's results."""
        found = [dict.fromkeys(self.steps, 0)]
        uses = {step: list(self._uses(step)) for step in self.steps}
        for _ in range(_DEPTH):
            last = found[-1]
            found.append(
                {
                    step: hash(frozenset((user.op, slot, last[user]) for user, slot in own))
                    for step, own in uses.items()
                }
            )
        return found

    def _uses(self, step: Step) -> Iterator[tuple[Step, int]]:
        for name in step.outputs:
            for user in self.flow.users(name):
                roots = self.flow.data_inputs(user)
                if user.role is Role.COMPUTES and name in roots:
                    yield user, 0 if user.op in COMMUTATIVE else roots.index(name)


class Matcher:
    """Matches the roots of two flows, one to one.

    Args:
        inputs: B's name for each input of A that both were fed.
        rerun: Gives B's tensors when those of some matches are replaced with A's.

    Attributes:
        weights_differ: Whether most of A's nodes with weights have none or other ones in B.
    """

    def __init__(self, before: Flow, after: Flow, inputs: dict[str, str], rerun: Rerun) -> None:
        self._old, self._new = _Side(before, after), _Side(after, before)
        self.matches: list[Match] = []
        self._noise: list[float] = []
        for was, now in inputs.items():
            if was in before.root and now in after.root:
                self._add(was, now, "inputs")
        hashes = upstream_hashes(before, [*inputs]), upstream_hashes(after, [*inputs.values()])
        self._upstream, self._in_both = hashes, {*hashes[0].values()} & {*hashes[1].values()}
        twins = list(self._with_same_weights())
        if any(self._are_apart(old.outputs[0], new.outputs[0]) for old, new in twins):
            self._in_both = set()  # Layers were added, dropped or moved.
        self._by_values(_EQUAL)
        for old, new in twins:
            self._pair(old, new, "weights")
        self._by_values(_NEAR)
        self._follow_drift(rerun)
        weighted = [step for step in self._old.steps if self._old.weights(step)]
        self.weights_differ = self._agreeing() < min(len(weighted), len(self._new.steps)) / 2
        self._by_topology()
        if self.weights_differ:
            self._by_names(before.root.keys() & after.root.keys())
        self._by_names(set(before.outputs) & set(after.outputs))
        if len(before.outputs) == len(after.outputs) == 1:
            ends = before.root.get(before.outputs[0]), after.root.get(after.outputs[0])
            self._add_if_free(*ends, "topology")

    def _follow_drift(self, rerun: Rerun) -> None:
        """B's error may grow until its values are unlike A's. Start it anew from A's values."""
        seen = 0
        for _ in range(_RERUNS):
            sides = self._old, self._new
            is_done = any(side.matched.keys() >= side.sketches.keys() for side in sides)
            if is_done or max(self._noise[seen:], default=0) < _NEAR / 2:
                return
            seen = len(self._noise)
            self._new.take_sketches(rerun(self.matches))
            self._by_values(_NEAR)

    def _agreeing(self) -> int:
        return sum(match.evidence in ("values", "weights") for match in self.matches)

    @property
    def is_unrelated(self) -> bool:
        """Whether neither values nor structure tie most of the smaller graph to the other."""
        sizes = len(self._old.steps), len(self._new.steps)
        ends = {self._old.flow.root.get(name) for name in self._old.flow.outputs}
        if any(m.evidence == "values" and m.before in ends for m in self.matches):
            return False
        inner = sum(m.evidence != "inputs" and m.before not in ends for m in self.matches)
        ops = [{step.op for step in side.steps} for side in (self._old, self._new)]
        if min(sizes) < _DEPTH and not ops[0].isdisjoint(ops[1]):
            return False
        return max(sizes) > 1 and 4 * inner < min(sizes)

    def _add(self, was: str, now: str, evidence: MatchEvidence) -> None:
        self._old.matched[was] = self._new.matched[now] = len(self.matches)
        self.matches.append(Match(was, now, evidence, self._aligned(was, now)))

    def _add_if_free(self, was: str | None, now: str | None, evidence: MatchEvidence) -> bool:
        if was is None or now is None or was in self._old.matched or now in self._new.matched:
            return False
        self._add(was, now, evidence)
        return True

    def _between(self, was: str, now: str) -> list[tuple[float, Form, Form]]:
        """The distance of each form of one root from each of the other that is as long."""
        return [
            (float(distances(a[None], b[None])[0, 0]), old, new)
            for size, old, a in self._old.sketches[was]
            for other_size, new, b in self._new.sketches[now]
            if size == other_size
        ]

    def _distance(self, was: str, now: str) -> float:
        return min((found[0] for found in self._between(was, now)), default=math.inf)

    def _aligned(self, was: str, now: str) -> list[tuple[Form, Form]]:
        """Where the values do not show the order, only roots of one shape are taken to share it."""
        found = sorted(self._between(was, now), key=lambda each: round(each[0], 4))
        if not found or found[0][0] > _NEAR:
            old, new = self._old.flow.tensors.describe(was), self._new.flow.tensors.describe(now)
            return [(Form(was), Form(now))] if old and new and old[1] == new[1] else []
        best = {new.name: (old, new) for far, old, new in reversed(found) if far <= _NEAR}
        near = {new.name for far, _, new in found if far <= max(2 * found[0][0], 0.25)}
        return [best[name] for name in self._new.flow.forms[now] if name in near & best.keys()]

    def _by_values(self, limit: float) -> None:
        """Pair each root with its nearest, where nothing else is clearly nearer to either."""
        nearest = {k: far for k, far in self._nearest(limit).items() if not self._are_apart(*k)}
        best: dict[tuple[int, str], float] = {}
        for (was, now), far in nearest.items():
            for key in ((0, was), (1, now)):
                best[key] = min(best.get(key, math.inf), far)
        fit = {
            (was, now): far
            for (was, now), far in nearest.items()
            if far <= _ALMOST_BEST * min(best[0, was], best[1, now]) + 1e-4
        }
        # Where most values agree closely, one that is merely similar is another value.
        exact = [0.0] * (self._agreeing() - len(self._noise) + 1)
        noise = np.quantile([*fit.values(), *self._noise, *exact], 0.9)
        for was, now in sorted(fit, key=lambda pair: self._cost(pair[0], pair[1], fit)):
            is_usual = fit[was, now] <= max(_USUAL_NOISE * noise, _EQUAL)
            if is_usual and self._add_if_free(was, now, "values"):
                self._noise.append(fit[was, now])

    def _nearest(self, limit: float) -> dict[tuple[str, str], float]:
        def by_size(side: _Side) -> dict[int, list[tuple[int, str, Floats]]]:
            free = (root for root in side.sketches if root not in side.matched)
            every = ((size, root, own) for root in free for size, _, own in side.sketches[root])
            return grouped(every, lambda each: each[0])

        olds, found = by_size(self._old), dict[tuple[str, str], float]()
        for size, news in by_size(self._new).items():
            most = limit if size >= _FEW_ELEMENTS else _EQUAL
            others = np.array([each[2] for each in news])
            for start in range(0, len(olds.get(size, ())), _ROWS):
                some = olds[size][start : start + _ROWS]
                table = distances(np.array([each[2] for each in some]), others)
                count = min(_CANDIDATES, len(news))
                for row, columns in enumerate(np.argpartition(table, count - 1)[:, :count]):
                    for column in (column for column in columns if table[row, column] <= most):
                        pair = some[row][1], news[column][1]
                        found[pair] = min(found.get(pair, math.inf), float(table[row, column]))
        return found

    def _cost(
        self, was: str, now: str, fit: Mapping[tuple[str, str], float]
    ) -> tuple[float, int, int]:
        """A small bias, or a mask of zeros, leaves neighbours equally near.

        Then the same op goes first, and then the later, since a fusion takes in what follows it.
        """
        before, after = self._old.flow, self._new.flow
        old, new = before.producer.get(was), after.producer.get(now)
        factor = 1.0 if old and new and old.op == new.op else 1.2
        factor *= 1.0 if old and new and old.constants == new.constants else 1.02
        later = [(name, now) for user in before.users(was) for name in user.outputs]
        later += [(was, name) for user in after.users(now) for name in user.outputs]
        factor *= 1.1 if any(pair in fit for pair in later) else 1.0
        cost = round((fit[was, now] + 1e-4) * factor, 6)
        return cost, -self._turns[0][was], -self._turns[1][now]

    @cached_property
    def _turns(self) -> list[dict[str, int]]:
        return [{root: n for n, root in enumerate(s.sketches)} for s in (self._old, self._new)]

    def _with_same_weights(self) -> Iterator[tuple[Step, Step]]:
        olds, news = (grouped(side.steps, side.weights) for side in (self._old, self._new))
        for key, steps in news.items():
            if key is not None and len(steps) == len(olds.get(key, ())) == 1:
                yield olds[key][0], steps[0]

    def _are_apart(self, was: str, now: str) -> bool:
        """Whether both graphs have the place of each, and these are two places.

        Values alone cannot tell: a residual stream may change little from layer to layer.
        """
        old, new = self._upstream[0].get(was), self._upstream[1].get(now)
        return old != new and old in self._in_both and new in self._in_both

    def _pair(self, old: Step, new: Step, evidence: MatchEvidence) -> None:
        for was, now in zip(old.outputs, new.outputs, strict=False):
            self._add_if_free(was, now, evidence)

    def _by_topology(self) -> None:
        """Pair the results of equal ops on matched inputs, from the inputs on."""
        old, new = self._old, self._new
        partner = {match.after: match.before for match in self.matches}
        sources = [step for step in old.steps if not old.flow.data_inputs(step)]
        for step in filter(new.is_open, new.steps):
            if (key := new.reads(step)) is None:
                continue
            roots = new.flow.data_inputs(step)
            near = dict.fromkeys(old.flow.users(partner[roots[0]]) if roots else sources)
            candidates = [
                each
                for each in near
                if each.role is Role.COMPUTES and old.is_open(each) and old.reads(each) == key
                if self._could_be(each, step)
            ]
            if candidates:
                ranks = {each: self._rank(each, step) for each in candidates}
                first, *others = sorted(candidates, key=ranks.__getitem__)
                is_guess = bool(others) and ranks[others[0]] == ranks[first]
                is_guess &= not new.weights(step) or first.constants != step.constants
                count = len(self.matches)
                self._pair(first, step, "likeness" if is_guess else "topology")
                partner |= {match.after: match.before for match in self.matches[count:]}

    def _could_be(self, old: Step, new: Step) -> bool:
        """Other values are still one place only if the same is done with them next."""
        if self._old.shapes(old) != self._new.shapes(new):
            return False
        for was, now in zip(old.outputs, new.outputs, strict=True):
            if self._old.matched.get(was) != self._new.matched.get(now):
                return False
        is_same = (old.operator, old.constants) == (new.operator, new.constants)
        return is_same or self._old.downstream[1][old] == self._new.downstream[1][new]

    def _rank(self, old: Step, new: Step) -> tuple[object, ...]:
        distance = self._distance(old.outputs[0], new.outputs[0])
        depths = zip(self._old.downstream, self._new.downstream, strict=True)
        return (
            (old.operator, old.constants) != (new.operator, new.constants),
            round(distance, 2) if distance <= _NEAR else math.inf,
            old.operator != new.operator,
            -sum(was[old] == now[new] for was, now in depths),
            old.outputs != new.outputs,
        )

    def _by_names(self, names: set[str]) -> None:
        old, new, added = self._old.flow, self._new.flow, False
        for name in (name for name in new.root if name in names and name in old.root):
            was, now = old.tensors.describe(name), new.tensors.describe(name)
            is_generated = "_token_" in name or name.startswith("reorder")
            if (was and was[1]) == (now and now[1]) and not is_generated:
                added |= self._add_if_free(old.root[name], new.root[name], "tensor names")
        if added:
            self._by_topology()
