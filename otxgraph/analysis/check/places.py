"""Where in the graph an optimized level starts to go wrong."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import onnx
from msgspec.structs import replace

from otxgraph.analysis.check.pairing import Pair
from otxgraph.analysis.check.parts import NotObservableError, PartRunner, Values
from otxgraph.analysis.check.rows import Origin, Place, Reference, Side
from otxgraph.analysis.diff.rows import RewriteRow
from otxgraph.analysis.outputs import ComparisonRow, Tolerance, compare
from otxgraph.analysis.rows import NodeRow
from otxgraph.common.errors import WorkerError
from otxgraph.model.scope import Scope, can_feed, type_of
from otxgraph.model.weights import external_bytes

# ONNX's reference evaluator, for a model without inputs. It may raise WorkerError.
Evaluate = Callable[[onnx.ModelProto], Values]

_WINDOW_BYTES = 2**25  # Of tensors read at a time, or a quarter of the weights if that is more.
_FIRST_WINDOW = 16
_MOST_REFERENCES = 3
_NOTABLE = 1e-3  # An error this large beside a tensor's largest value can grow back into a fault.
_MOST_REFERENCE_BYTES = 2**30
_SIDES: dict[tuple[bool, bool], Side] = {
    (True, False): "baseline",
    (False, True): "optimized",
    (True, True): "both",
    (False, False): "neither",
}


def node_rows(nodes: Iterable[onnx.NodeProto]) -> list[NodeRow]:
    return [NodeRow(node.name, node.op_type, node.domain) for node in nodes]


def find_places(
    runner: PartRunner, reference: Evaluate, pair: Pair, wrong: Collection[str]
) -> list[Place]:
    """The places on the way to the ``wrong`` outputs, in the order in which they are computed.

    Raises:
        NotObservableError: The graphs do not run, or do not show the fault, once saved.
    """
    scan = _Scan(runner, pair, wrong)
    differing = [name for name in scan.upstream(wrong, scan.carries) if not scan.total[name].same]
    if not differing:
        raise NotObservableError(
            f"the graph that ORT saves at {pair.level} gives the right outputs"
        )
    first, places = differing[0], {}
    for name in differing:
        place = scan.place(name)
        # What only passes an error on is listed if it is the first to differ, or was rewritten.
        if name == first or place.rewrites or place.origin == "new":
            places[name] = place
    if places[first].origin == "inherited":
        for name in scan.upstream([first], lambda name: not scan.total[name].identical):
            if name not in places and name in scan.own and not scan.own[name].identical:
                places[name] = scan.place(name)
    ordered = {name: places[name] for name in pair.shared if name in places}
    for name in _worth_a_reference(ordered):
        ordered[name] = replace(ordered[name], reference=scan.ask(reference, name))
    return list(ordered.values())


def _worth_a_reference(places: dict[str, Place]) -> list[str]:
    """The first place of each kind that makes an error, or else the largest rounding."""
    kinds: dict[tuple[str, ...], str] = {}
    for name, place in places.items():
        if place.origin == "new":
            kinds.setdefault(tuple(node.op for node in place.after), name)
    rounding = {n: _relative(p.own) for n, p in places.items() if p.origin == "rounding" and p.own}
    largest = sorted(rounding, key=rounding.__getitem__)[-1:]
    return list(kinds.values())[:_MOST_REFERENCES] or largest


def _relative(found: ComparisonRow) -> float:
    return (found.max_abs or 0) / (found.largest or 1)


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


class _Scan:
    """Every shared tensor's error in the whole model, and from the baseline's inputs."""

    def __init__(self, runner: PartRunner, pair: Pair, wrong: Collection[str]) -> None:
        self._runner, self._pair = runner, pair
        self.total: dict[str, ComparisonRow] = {}
        self.own: dict[str, ComparisonRow] = {}
        # A tensor with another shape or type, which the optimized graph could not be fed.
        self._unfit: set[str] = set()

        inside = set(pair.before.ancestors(wrong))
        names = [name for name in pair.shared if pair.before.producer_position[name] in inside]
        names = [name for name in names if name not in runner.comparer.unstable]
        budget = max(_WINDOW_BYTES, runner.weight_bytes // 4)
        size = _FIRST_WINDOW
        while names:
            window, names = names[:size], names[size:]
            used = self._measure_window(window)
            size = max(1, min(8 * size, size * budget // max(used, 1)))

    def _measure_window(self, window: list[str]) -> int:
        runner, pair = self._runner, self._pair
        want = runner.read(pair.before, [*window, *self._sources(window, [pair.after])])
        for name, got in runner.read(pair.after, window).items():
            self.total[name] = found = runner.comparer.compare(name, want[name], got)
            if (found.shape, found.dtype) != (found.baseline_shape, found.baseline_dtype):
                self._unfit.add(name)
        # With its inputs as in the baseline, a tensor's error is already its own.
        tainted = []
        for name in window:
            sources = self._sources([name], [pair.after])
            if all(source in self.total and self.total[source].identical for source in sources):
                self.own[name] = self.total[name]
            elif not self._unfit.intersection(sources):
                tainted.append(name)
        with suppress(NotObservableError):
            for name, got in self._alone(tainted, want).items():
                self.own[name] = runner.comparer.compare(name, want[name], got)
        return sum(_bytes(want[name]) for name in window)

    def _alone(self, names: list[str], want: Values) -> Values:
        """Optimized tensors, each computed from the baseline's values of its sources."""
        after = self._pair.after
        sources = [name for name in self._sources(names, [after]) if can_feed(want[name])]
        nodes = after.ancestors(names, set(sources))
        renamed = {name: f"{name}/optimized" for name in sources if name in after.producer}
        outputs = {renamed.get(name, name): name for name in names}
        fed = {name: type_of(want[name]) for name in sources}
        part = after.extract(nodes, dict.fromkeys(outputs), fed, renamed=renamed)
        found = self._runner.evaluate(part, want) if names else {}
        return {outputs[name]: value for name, value in found.items()}

    def _sources(self, names: Iterable[str], scopes: Iterable[Scope]) -> list[str]:
        """The nearest shared tensors from which these are computed."""
        shared, names = self._pair.shared, list(names)
        used = (
            t for scope in scopes for i in scope.ancestors(names, shared) for t in scope.reads[i]
        )
        return [name for name in dict.fromkeys(used) if name in shared]

    def carries(self, name: str) -> bool:
        return not self.total[name].same or _relative(self.total[name]) > _NOTABLE

    def upstream(self, names: Iterable[str], follow: Callable[[str], bool]) -> Iterator[str]:
        """Tensors from which an unbroken chain of those to ``follow`` leads to ``names``.

        A rewrite may give an old name to a tensor that holds something else, which is no fault if
        the tensors after it are right again.
        """
        starts = [name for name in names if name in self.total]
        chains = nx.subgraph_view(self._to_sources, filter_edge=lambda _, source: follow(source))
        reached = {name for layer in nx.bfs_layers(chains, starts) for name in layer}
        return (name for name in self._pair.shared if name in reached)

    @cached_property
    def _to_sources(self) -> "nx.DiGraph[str]":
        """The measured tensors, each with an edge to its sources in either graph."""
        scopes = self._pair.before, self._pair.after
        sources: dict[str, Iterable[str]] = {n: self._sources([n], scopes) for n in self.total}
        return nx.DiGraph(sources).subgraph(self.total)

    def place(self, name: str) -> Place:
        pair, total, own = self._pair, self.total[name], self.own.get(name)
        before, after = (
            [scope.nodes[index] for index in scope.ancestors([name], pair.shared)]
            for scope in (pair.before, pair.after)
        )
        origin: Origin
        if own is None:
            unfit = self._unfit.intersection(self._sources([name], [pair.after]))
            origin = "inherited" if unfit else "unknown"
        elif total.same:
            origin = "rounding"
        else:
            origin = "inherited" if own.same else "new"
        return Place(
            self._runner.comparer.file_name(name),
            pair.level,
            origin,
            node_rows(before),
            node_rows(node for node in after if node.name),  # Ours have no names.
            list(map(RewriteRow.of, pair.rewrites_of(before))),
            total,
            own,
        )

    def ask(self, reference: Evaluate, name: str) -> Reference:
        before, after = self._pair.before, self._pair.after
        try:
            want = self._runner.read(before, [name, *self._sources([name], [before, after])])
            got = self._alone([name], want)[name]
            known = self._runner.inputs | want
            part = _reference_model(before, name, self._pair.shared, known)
            self._runner.embed_weights(part)
            truth = reference(part)[name]
        except (NotObservableError, WorkerError) as error:
            return Reference("unknown", reason=str(error))
        # The evaluator rounds in its own way, so a stricter tolerance than the default would fail
        # both sides, and a looser one is no reason to call either right.
        precision = self._runner.comparer.precision(name)
        usual = Tolerance(top_class=False)
        old, new = (compare(truth, side, usual, precision) for side in (want[name], got))
        return Reference(_SIDES[old.same, new.same], old.max_abs, new.max_abs)


def _reference_model(
    scope: Scope, name: str, stop: Container[str], known: Values
) -> onnx.ModelProto:
    """The nodes that compute one tensor from those in ``stop``, with ``known`` values built in."""
    nodes = scope.ancestors([name], stop)
    fixed = {key: known[key] for key in scope.needs(nodes) if key in known}
    if not all(isinstance(value, np.ndarray) for value in (*fixed.values(), known[name])):
        raise NotObservableError("the place reads or writes a sequence or a map")
    # The values are counted before they are built in, which fails past 2 GB.
    if (room := _MOST_REFERENCE_BYTES - sum(value.nbytes for value in fixed.values())) >= 0:
        model = scope.extract(nodes, {name: type_of(known[name], known[name].shape)}, fixed=fixed)
        if external_bytes(model) <= room:
            return model
    raise NotObservableError("its weights are too large")
