"""More inputs for a model that passed on the first: other sizes, and its Ifs' other branches."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec.structs import replace as with_fields

from otxgraph.analysis.check.branches import branches_left, other_values, steering_inputs
from otxgraph.analysis.check.rows import Branch, OtherInputs
from otxgraph.common.errors import MachineError, OtxgraphError, WorkerError
from otxgraph.common.groups import grouped
from otxgraph.common.units import abridged
from otxgraph.report.words import check_inputs as words
from otxgraph.runtime.causes import hidden_cause
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.caches import prompt_for
from otxgraph.runtime.inputs.feed import GIVEN, Feed, InputOptions, make_feed
from otxgraph.runtime.inputs.sizes import Decoder, label_shapes, sizes_in
from otxgraph.workflows.check.model_under_test import ModelUnderTest

_MOST_SIZES, _MOST_STEERING = 8, 16
_LISTED = 6
_STRIDE = 32  # Of most networks for images.


@dataclass(frozen=True)
class Variation:
    """A feed on which the baseline runs, and what the deployed level did with it."""

    feed: Feed
    row: OtherInputs


class Explorer:
    """Finds such feeds one at a time, and adds to the runner's warnings what it cannot reach."""

    def __init__(self, model: ModelUnderTest, wanted: InputOptions) -> None:
        self._model, self._wanted = model, wanted
        self._runner, self._feed = model.runner, model.feed
        self._graph = graph = model.runner.model.graph
        self._shapes = {fed.name: fed.shape for fed in model.feed.inputs}
        self._given = {fed.name for fed in model.feed.inputs if fed.values.startswith(GIVEN)}
        declared = {n: graph.tensors[n].shape for n in graph.inputs if n in self._shapes}
        ranked = label_shapes(declared).items()
        self._labels = {n: shape for n, shape in ranked if len(shape) == len(self._shapes[n])}
        self._ran: set[str] = set()
        self._has_ifs = any(node.op == "If" for node in graph.nodes)
        self.left: list[Branch] = []

    def variations(self) -> Iterator[Variation]:
        self._runs_more(self._feed)
        for variation in (*self._assumed_sizes(), *self._given_sizes()):
            self._runs_more(variation.feed)
            yield variation
        yield from self._other_branches()
        if self.left:
            self._runner.warnings.append(words.never_ran(self.left))

    def _assumed_sizes(self) -> Iterator[Variation]:
        """All of them changed at once, or if the baseline then fails, one after the other."""
        if not (assumed := self._feed.assumed):
            return
        # Nothing says which unnamed dimensions must agree, so those of one size change together.
        alike = grouped(assumed, lambda name: assumed[name] if name.endswith("]") else name)
        everything = tuple(assumed)
        for names in [*dict.fromkeys([everything, *map(tuple, alike.values())])][:_MOST_SIZES]:
            changed = {name: second_size(assumed[name]) for name in names}
            wanted = replace(self._wanted, dims={**self._wanted.dims, **assumed, **changed})
            found = self._try(wanted, changed, given=False)
            if isinstance(found, Variation):
                yield found
                if names == everything:
                    return
            elif names != everything or len(alike) == 1:
                self._runner.warnings.append(words.one_size_only(_sizes(changed), found))

    def _given_sizes(self) -> Iterator[Variation]:
        """Generated values may be invalid where given ones were not, and then prove nothing."""
        labels, wanted = self._labels, self._wanted
        derived = Decoder.find(labels).total
        sizes = {
            name: size
            for name, size in sizes_in(labels, self._shapes).items()
            if name not in derived and not re.search(r"[+*]|^\d+$", name)
        }
        shaped = (labels.get(name, ()) for name in (*self._given, *wanted.shapes))
        chosen = {*wanted.dims, *(symbol for shape in shaped for symbol in shape)}
        chosen -= self._runner.deployed.fixed_dims.keys()
        changed = {name: second_size(size) for name, size in sizes.items() if name in chosen}
        if not changed:
            return
        open_inputs = {n for n, shape in labels.items() if any(isinstance(s, str) for s in shape)}
        kept = {n: v for n, v in self._model.inputs.items() if n in self._given - open_inputs}
        shapes = {name: shape for name, shape in wanted.shapes.items() if name not in labels}
        found = self._try(InputOptions(sizes | changed, shapes, kept, wanted.seed), changed, True)
        if isinstance(found, Variation):
            yield found

    def _try(
        self, wanted: InputOptions, changed: Mapping[str, int], given: bool
    ) -> Variation | str:
        """The model at other sizes, or why it cannot be run at them."""
        runner = self._runner
        assumed = {name: changed.get(name, size) for name, size in self._feed.assumed.items()}
        with runner.time_limit(self._model.limit_s()):
            try:
                feed = replace(feed_for(runner, wanted), assumed=assumed)
            except MachineError:
                raise
            except OtxgraphError as error:
                return str(error)
            try:
                return self._test(feed, _sizes(changed), given)
            except WorkerError as error:
                cause = hidden_cause(runner, error, feed)
                return cause or f"it fails even with optimization off: {runner.describe(error)}."

    def _test(self, feed: Feed, change: str, given: bool) -> Variation:
        return Variation(feed, OtherInputs(change, given, self._model.test_on(feed).verdict))

    def _other_branches(self) -> Iterator[Variation]:
        """Keep each change that reaches a new branch, and go on from it to the Ifs inside."""
        found, tried = [(self._feed, "", False)], 0
        for start, so_far, from_given in found:
            for feed, change, given in self._steered(start):
                tried += 1
                if not self.left or tried > _MOST_STEERING:
                    return
                if self._runs_more(feed):
                    found.append((feed, f"{so_far}, {change}".lstrip(", "), from_given or given))
                    with suppress(WorkerError):
                        yield self._test(*found[-1])

    def _steered(self, feed: Feed) -> Iterator[tuple[Feed, str, bool]]:
        """Feeds that differ from this one, in what, and whether the user had given that."""
        names = {n: None for b in self.left for n in steering_inputs(self._graph, b.node)}
        # A merged decoder's other branch is the one for a prompt, which needs other sizes too.
        if self.left and (prompt := prompt_for(self._graph, feed, self._wanted.seed)):
            given = bool(self._given or self._wanted.dims or self._wanted.shapes)
            yield make_feed(self._runner.model, prompt), "an empty cache", given
        for fed in sorted(feed.inputs, key=lambda fed: fed.dtype != "bool"):
            for word, value in other_values(feed.values.get(fed.name) if fed.name in names else 0):
                inputs = [with_fields(i, values=word) if i is fed else i for i in feed.inputs]
                other = Feed(feed.values | {fed.name: value}, inputs, feed.assumed)
                yield other, f"{fed.name} {word}", fed.name in self._given

    def _runs_more(self, feed: Feed) -> bool:
        """Whether the baseline, on this feed, runs a branch that has not run yet."""
        if not self._has_ifs or (self._ran and not self.left):
            return False
        known = len(self._ran)
        self._ran |= self._model.nodes_run(feed)
        self.left = branches_left(self._graph, self._ran)
        return len(self._ran) > known


def second_size(size: int) -> int:
    """A large size shrinks, by a quarter at most, and stays a multiple of what divided it."""
    if size < 2 * _STRIDE:
        return max(2 * size, 1)
    return size - _STRIDE * max(size // (4 * _STRIDE), 1)


def _sizes(sizes: Mapping[str, int]) -> str:
    return abridged([f"{name}={size}" for name, size in sizes.items()], _LISTED)
