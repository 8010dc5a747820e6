"""Which optimizer changed which node, by incremental ablation.

ORT records no provenance. So switch off everything that a level adds, switch the optimizers
that fired back on one at a time, and see which nodes each step changes. Leaving one out
instead would not do: another often takes its place.
"""

from collections.abc import Callable, Iterable

from otxgraph.analysis.diff.dropped import BYPASSES, FOLDS, MERGES
from otxgraph.analysis.diff.matching import Matching, match
from otxgraph.analysis.diff.rewrites import Rewrite, find_rewrites
from otxgraph.capture.records import ALWAYS_ON, Level, Rung
from otxgraph.common.errors import WorkerError
from otxgraph.model.graph import Graph
from otxgraph.model.optimizers import RULES, OptimizerLog

Optimize = Callable[[tuple[str, ...]], tuple[Graph, OptimizerLog]]

# These only take nodes away. They may clear the way for a fusion, but never make one.
_CLEARING = frozenset([MERGES, "ConstantSharing", *FOLDS, *BYPASSES])
_GONE = frozenset(["folded", "merged", "removed", "moved"])


class Ablation:
    """Credits the changes of one level to its optimizers.

    Args:
        matching: From the previous level's graph to this one's.
        optimize: Gives this level's graph with the named optimizers disabled.
    """

    def __init__(
        self,
        name: str,
        matching: Matching,
        log: OptimizerLog,
        previous_log: OptimizerLog,
        optimize: Optimize,
    ) -> None:
        self._level = Level(name, matching.after, {}, {}, [])
        self._before, self._final = matching.before, matching.after
        self._optimize = optimize
        self._log, self._previous_log = log, previous_log
        self._graph, self._step_log = matching.before, previous_log
        self._changed = {node.name for node in matching.removed}
        self._new = {node.name for node in matching.added}
        self._touched: set[str] = set()
        self._enabled: list[str] = []
        # For each node that a step made, the nodes of the previous level behind it.
        self._origins: dict[str, set[str]] = {}
        # Disabling what fired at the previous level would undo that level too.
        self._fixed = {*previous_log.fired, *ALWAYS_ON}
        self._switches = log.ran - self._fixed
        in_use = {rule for transformer in self._fixed for rule in RULES.get(transformer, ())}
        self._transformer_of = {
            rule: transformer
            for transformer in RULES
            if transformer in self._switches and transformer in log.fired
            for rule in RULES[transformer]
            if rule not in in_use
        }
        self._switches |= self._transformer_of.keys()

    def run(self) -> Level:
        """The level, with who changed and added each node."""
        try:
            if self._fixed.intersection(self._log.beyond(self._previous_log)):
                self._enable(None)  # What the previous level's optimizers now do by themselves.
            for transformer in dict.fromkeys(self._log.fired):
                if transformer in self._switches:
                    self._enable(transformer)
                    self._enable_rules(self._rules_for(transformer, self._changed))
            self._level.verified = match(self._graph, self._final).identical
        except WorkerError:
            self._level.verified = False  # ORT fails with only some optimizers on.
        return self._level

    def _enable(self, optimizer: str | None) -> None:
        """Take one step, and credit what it changes."""
        actors = [optimizer] if optimizer else []
        self._enabled += actors
        graph, log = self._optimize(self._disabled())
        change = match(self._graph, graph)
        if change.identical:
            self._carry_origins(change)
        else:
            again = [name for name in log.beyond(self._step_log) if name in self._fixed]
            actors += [name for name in again if name not in ALWAYS_ON]
            self._credit(change, actors or again, log)
        self._graph, self._step_log = graph, log

    def _enable_rules(self, rules: list[str]) -> None:
        """Take a step for each rule that acts. Most do not, as trying all at once shows."""
        pending, together = self._changed, None
        if len(rules) > 2:
            off = tuple(name for name in self._disabled() if name not in rules)
            together, _ = self._optimize(off)
            pending = self._changed_in(together)
        idle = []
        for rule in rules:
            ops = {self._before.by_name[name].op for name in pending - self._touched}
            if any(self._is_about(rule, op) for op in ops):
                self._enable(rule)
            else:
                idle.append(rule)
        for rule in idle:
            # One may yet act on what another made, or on a node that the list does not foresee.
            if together and match(self._graph, together).identical:
                self._enabled.append(rule)
            else:
                self._enable(rule)

    def _carry_origins(self, change: Matching) -> dict[str, set[str]]:
        earlier = self._origins
        self._origins = {new: earlier[old] for new, old in change.kept.items() if old in earlier}
        return earlier

    def _credit(self, change: Matching, actors: list[str], log: OptimizerLog) -> None:
        graph, changed_by = change.after, self._level.changed_by
        nodes = self._changed_in(graph) - self._touched
        self._touched |= nodes
        rewrites = find_rewrites(change, Level(""))
        earlier = self._carry_origins(change)
        credits = self._actors_by_node(actors, nodes, rewrites, log)
        changed_by |= {name: credits[name] for name in sorted(nodes & self._changed)}
        for rewrite in rewrites:
            for new, sources in rewrite.links.origins.items():
                self._origins[new] = {o for name in sources for o in earlier.get(name, [name])}
            # What an earlier step made of a node is now changed again.
            fresh = [
                a for n in rewrite.before if n.name not in earlier for a in credits.get(n.name, ())
            ]
            for origin in sorted({o for n in rewrite.before for o in earlier.get(n.name, ())}):
                if origin in changed_by:
                    changed_by[origin] = list(dict.fromkeys(changed_by[origin] + (fresh or actors)))
        for name in match(graph, self._final).kept if change.added else ():
            if name in self._new:
                self._level.added_by.setdefault(name, actors)
        credited = {name for names in credits.values() for name in names}
        acted = [*actors, *(name for name in self._enabled if name in credited)]
        self._level.rungs.append(Rung(list(dict.fromkeys(acted)), list(self._disabled())))

    def _actors_by_node(
        self, actors: list[str], nodes: set[str], rewrites: list[Rewrite], log: OptimizerLog
    ) -> dict[str, list[str]]:
        """The optimizers that acted on each node, without those that only enabled another.

        The newest optimizer may only have unblocked an earlier one, which then fired after it.
        Where a node needs both, the one that can change its neighbours alone is the enabler,
        and so is one that could not have given the node its fate.
        """
        newest = self._enabled[-1] if self._enabled else ""
        fates = {name: f.kind for rewrite in rewrites for name, f in rewrite.links.fates.items()}
        needs: dict[str, list[str]] = {name: [] for name in nodes}
        enabled_only: set[str] = set()
        for earlier in self._unblocked(newest, nodes, log):
            alone = self._changed_in(self._optimize(self._disabled(earlier))[0])
            for name in nodes - alone:
                node = self._before.by_name[name]
                near = {n.name for n in self._before.predecessors(node)}
                near.update(n.name for n in self._before.successors(node))
                prepared = any(earlier in self._level.changed_by.get(other, ()) for other in near)
                fused = fates.get(name, "removed") not in _GONE
                if fused and earlier in _CLEARING:
                    continue
                bypassed = earlier in BYPASSES and fates.get(name) == "removed"
                bypassed = bypassed and self._is_about(earlier, node.op)
                if ((fused or bypassed) and newest in _CLEARING) or (
                    near & alone & nodes and not prepared
                ):
                    enabled_only.add(name)
                if near & alone & nodes or not prepared or name in enabled_only:
                    needs[name].append(earlier)
        credits = {}
        for name, needed in needs.items():
            # Of a chain of rules, the one that is about this op acted on it.
            op = self._before.by_name[name].op
            own = [rule for rule in needed if self._is_about(rule, op)]
            kept = [a for a in actors if a != newest or name not in enabled_only]
            credits[name] = kept + (own or needed)
        return credits

    def _is_about(self, rule: str, op: str) -> bool:
        return rule in self._transformer_of and op in RULES[self._transformer_of[rule]][rule]

    def _unblocked(self, newest: str, nodes: set[str], log: OptimizerLog) -> list[str]:
        """Optimizers that the newest may have unblocked: enabled before it, and fired after."""
        later = log.after(self._transformer_of.get(newest, newest))
        if newest in self._transformer_of:
            later.add(self._transformer_of[newest])  # The log does not order rules.
        return [
            name
            for name in (self._enabled[:-1] if nodes else ())
            if (transformer := self._transformer_of.get(name, name)) in later
            and name not in RULES
            and name != "ConstantSharing"  # It only ever changes what is read.
            and (name == transformer or name in self._rules_for(transformer, nodes))
        ]

    def _rules_for(self, transformer: str, nodes: Iterable[str]) -> list[str]:
        ops = {self._before.by_name[name].op for name in nodes}
        return [
            rule
            for rule, targets in RULES.get(transformer, {}).items()
            if targets & ops and rule in self._transformer_of
        ]

    def _disabled(self, *also: str) -> tuple[str, ...]:
        return tuple(sorted(self._switches.difference(self._enabled).union(also)))

    def _changed_in(self, graph: Graph) -> set[str]:
        return {node.name for node in match(self._before, graph).removed}
