"""Which optimizer changed which node.

ORT records no provenance. So switch off everything that a level adds, switch the optimizers
that fired back on one at a time, and see which nodes each rung changes. Leaving one out
instead would not do: another often takes its place.
"""

from collections.abc import Callable, Iterable

from otxgraph.analysis.matching import Matching, match
from otxgraph.analysis.rewrites import find_rewrites
from otxgraph.capture import Level, Rung
from otxgraph.errors import WorkerError
from otxgraph.graph import Graph
from otxgraph.runtime.optimizers import ALWAYS_ON, RULES, OptimizerLog

Optimize = Callable[[tuple[str, ...]], tuple[Graph, OptimizerLog]]

_TRANSFORMER_OF = {rule: transformer for transformer, rules in RULES.items() for rule in rules}


def climb(
    name: str, matching: Matching, log: OptimizerLog, previous_log: OptimizerLog, optimize: Optimize
) -> Level:
    """Credit the changes of one level.

    Args:
        matching: From the previous level's graph to this one's.
        optimize: Gives this level's graph with the named optimizers disabled.
    """
    ladder = _Ladder(name, matching, log, previous_log, optimize)
    try:
        ladder.run()
    except WorkerError:
        ladder.level.verified = False  # ORT fails with only some optimizers on.
    return ladder.level


class _Ladder:
    def __init__(
        self,
        name: str,
        matching: Matching,
        log: OptimizerLog,
        previous_log: OptimizerLog,
        optimize: Optimize,
    ) -> None:
        self.level = Level(name, matching.after, {}, {}, [])
        self._before, self._final = matching.before, matching.after
        self._optimize = optimize
        self._log, self._previous_log = log, previous_log
        self._changed = {node.name for node in matching.removed}
        self._new = {node.name for node in matching.added}
        self._enabled: list[str] = []
        self._origins: dict[str, set[str]] = {}
        # Disabling what fired at the previous level would undo that level too.
        self._fixed = {*previous_log.fired, *ALWAYS_ON}
        self._switches = log.ran - self._fixed
        self._switches |= {rule for t in self._switches for rule in RULES.get(t, ())}

    def run(self) -> None:
        graph, log = self._before, self._previous_log
        steps: list[str | None] = []
        if self._fixed.intersection(self._log.beyond(log)):
            steps.append(None)  # What the previous level's optimizers now do by themselves.
        for transformer in dict.fromkeys(self._log.fired):
            if transformer in self._switches:
                steps += [transformer, *self._rules_for(transformer, self._changed)]
        touched: set[str] = set()
        for step in steps:
            self._enabled += [step] if step else []
            rung, rung_log = self._optimize(self._disabled())
            change = match(graph, rung)
            reworked = self._follow(change)
            if not change.identical:
                again = [t for t in rung_log.beyond(log) if t in self._fixed]
                actors = [step] if step else []
                actors += [t for t in again if t not in ALWAYS_ON] or ([] if step else again)
                now = self._changed_in(rung)
                self._credit(rung, actors, now - touched, rung_log)
                touched |= now
                for name in sorted(reworked & self.level.changed_by.keys()):
                    self.level.changed_by[name] += actors
            graph, log = rung, rung_log
        self.level.verified = match(graph, self._final).identical

    def _follow(self, change: Matching) -> set[str]:
        """Carry each made node's origins over a rung.

        Returns:
            The origins of places where the rung changed only what earlier rungs had made.
        """
        earlier = self._origins
        self._origins = {new: earlier[old] for new, old in change.kept.items() if old in earlier}
        reworked: set[str] = set()
        for rewrite in find_rewrites(change, Level("")):
            origins = {o for node in rewrite.before for o in earlier.get(node.name, [node.name])}
            self._origins.update((node.name, origins) for node in rewrite.after)
            if all(node.name in earlier for node in rewrite.before):
                reworked |= origins
        return reworked

    def _credit(self, rung: Graph, actors: list[str], nodes: set[str], log: OptimizerLog) -> None:
        credits = self._take_back(actors, nodes, log)
        self.level.changed_by |= {name: credits[name] for name in sorted(nodes & self._changed)}
        for name in match(rung, self._final).kept:
            if name in self._new:
                self.level.added_by.setdefault(name, actors)
        acted = dict.fromkeys(
            [*actors, *(name for node in sorted(nodes) for name in credits[node])]
        )
        self.level.rungs.append(Rung(list(acted), list(self._disabled())))

    def _take_back(
        self, actors: list[str], nodes: set[str], log: OptimizerLog
    ) -> dict[str, list[str]]:
        """Tell an enabler from the actor.

        The newest optimizer may only have unblocked an earlier one, which then fired after it.
        Where a node needs both, the one that can change its neighbours alone is the enabler.
        """
        credits = {name: list(actors) for name in nodes}
        newest = self._enabled[-1] if self._enabled else ""
        later = log.after(_TRANSFORMER_OF.get(newest, newest))
        if newest in _TRANSFORMER_OF:
            later.add(_TRANSFORMER_OF[newest])  # The log does not order rules among themselves.
        for suspect in self._enabled[:-1] if nodes else ():
            transformer = _TRANSFORMER_OF.get(suspect, suspect)
            if transformer not in later or suspect in RULES:
                continue
            if suspect != transformer and suspect not in self._rules_for(transformer, nodes):
                continue
            alone = self._changed_in(self._optimize(self._disabled(suspect))[0])
            for name in nodes - alone:
                node = self._before.by_name[name]
                near = {
                    n.name
                    for n in (*self._before.predecessors(node), *self._before.successors(node))
                }
                prepared = any(suspect in self.level.changed_by.get(other, ()) for other in near)
                if near & alone & nodes and not prepared:
                    credits[name] = [actor for actor in credits[name] if actor != newest]
                if near & alone & nodes or not prepared:
                    credits[name].append(suspect)
        return credits

    def _rules_for(self, transformer: str, nodes: Iterable[str]) -> list[str]:
        ops = {self._before.by_name[name].op for name in nodes}
        return [rule for rule, targets in RULES.get(transformer, {}).items() if targets & ops]

    def _disabled(self, *also: str) -> tuple[str, ...]:
        return tuple(sorted(self._switches.difference(self._enabled).union(also)))

    def _changed_in(self, graph: Graph) -> set[str]:
        return {node.name for node in match(self._before, graph).removed}
