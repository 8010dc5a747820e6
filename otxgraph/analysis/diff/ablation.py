"""Which optimizer changed which node.

ORT records no provenance. So switch off everything that a level adds, switch the optimizers
that fired back on one at a time, and see which nodes each rung changes. Leaving one out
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
        self._graph, self._rung_log = matching.before, previous_log
        self._changed = {node.name for node in matching.removed}
        self._new = {node.name for node in matching.added}
        self._touched: set[str] = set()
        self._enabled: list[str] = []
        # For each node that a rung made, the nodes of the previous level behind it.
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

    def run(self) -> None:
        if self._fixed.intersection(self._log.beyond(self._previous_log)):
            self._climb(None)  # What the previous level's optimizers now do by themselves.
        for transformer in dict.fromkeys(self._log.fired):
            if transformer in self._switches:
                self._climb(transformer)
                self._climb_rules(self._rules_for(transformer, self._changed))
        self.level.verified = match(self._graph, self._final).identical

    def _climb(self, step: str | None) -> None:
        self._enabled += [step] if step else []
        rung, log = self._optimize(self._disabled())
        change = match(self._graph, rung)
        if change.identical:
            self._carry_origins(change)
        else:
            again = [t for t in log.beyond(self._rung_log) if t in self._fixed]
            actors = [step] if step else []
            actors += [t for t in again if t not in ALWAYS_ON] or ([] if step else again)
            self._credit(change, actors, log)
        self._graph, self._rung_log = rung, log

    def _climb_rules(self, rules: list[str]) -> None:
        """Most rules have nothing to do. Trying all at once shows which deserve a rung."""
        pending, together = self._changed, None
        if len(rules) > 2:
            off = tuple(name for name in self._disabled() if name not in rules)
            together, _ = self._optimize(off)
            pending = self._changed_in(together)
        idle = []
        for rule in rules:
            ops = {self._before.by_name[name].op for name in pending - self._touched}
            if any(self._is_about(rule, op) for op in ops):
                self._climb(rule)
            else:
                idle.append(rule)
        for rule in idle:
            # One may yet act on what another made, or on a node that the list does not foresee.
            if together and match(self._graph, together).identical:
                self._enabled.append(rule)
            else:
                self._climb(rule)

    def _carry_origins(self, change: Matching) -> dict[str, set[str]]:
        earlier = self._origins
        self._origins = {new: earlier[old] for new, old in change.kept.items() if old in earlier}
        return earlier

    def _credit(self, change: Matching, actors: list[str], log: OptimizerLog) -> None:
        rung, changed_by = change.after, self.level.changed_by
        nodes = self._changed_in(rung) - self._touched
        self._touched |= nodes
        rewrites = find_rewrites(change, Level(""))
        earlier = self._carry_origins(change)
        credits = self._take_back(actors, nodes, rewrites, log)
        changed_by |= {name: credits[name] for name in sorted(nodes & self._changed)}
        for rewrite in rewrites:
            for new, sources in rewrite.links.origins.items():
                self._origins[new] = {o for name in sources for o in earlier.get(name, [name])}
            # What an earlier rung made of a node is now changed again.
            fresh = [
                a for n in rewrite.before if n.name not in earlier for a in credits.get(n.name, ())
            ]
            for origin in sorted({o for n in rewrite.before for o in earlier.get(n.name, ())}):
                if origin in changed_by:
                    changed_by[origin] = list(dict.fromkeys(changed_by[origin] + (fresh or actors)))
        for name in match(rung, self._final).kept if change.added else ():
            if name in self._new:
                self.level.added_by.setdefault(name, actors)
        credited = {name for names in credits.values() for name in names}
        acted = [*actors, *(name for name in self._enabled if name in credited)]
        self.level.rungs.append(Rung(list(dict.fromkeys(acted)), list(self._disabled())))

    def _take_back(
        self, actors: list[str], nodes: set[str], rewrites: list[Rewrite], log: OptimizerLog
    ) -> dict[str, list[str]]:
        """Tell an enabler from the actor.

        The newest optimizer may only have unblocked an earlier one, which then fired after it.
        Where a node needs both, the one that can change its neighbours alone is the enabler,
        and so is one that could not have given the node its fate.
        """
        newest = self._enabled[-1] if self._enabled else ""
        fates = {name: f.kind for rewrite in rewrites for name, f in rewrite.links.fates.items()}
        needs: dict[str, list[str]] = {name: [] for name in nodes}
        enabled_only: set[str] = set()
        for suspect in self._suspects(newest, nodes, log):
            alone = self._changed_in(self._optimize(self._disabled(suspect))[0])
            for name in nodes - alone:
                node = self._before.by_name[name]
                near = {n.name for n in self._before.predecessors(node)}
                near.update(n.name for n in self._before.successors(node))
                prepared = any(suspect in self.level.changed_by.get(other, ()) for other in near)
                fused = fates.get(name, "removed") not in _GONE
                if fused and suspect in _CLEARING:
                    continue
                bypassed = suspect in BYPASSES and fates.get(name) == "removed"
                bypassed = bypassed and self._is_about(suspect, node.op)
                if ((fused or bypassed) and newest in _CLEARING) or (
                    near & alone & nodes and not prepared
                ):
                    enabled_only.add(name)
                if near & alone & nodes or not prepared or name in enabled_only:
                    needs[name].append(suspect)
        credits = {}
        for name, suspects in needs.items():
            # Of a chain of rules, the one that is about this op acted on it.
            op = self._before.by_name[name].op
            own = [suspect for suspect in suspects if self._is_about(suspect, op)]
            kept = [a for a in actors if a != newest or name not in enabled_only]
            credits[name] = kept + (own or suspects)
        return credits

    def _is_about(self, rule: str, op: str) -> bool:
        return rule in self._transformer_of and op in RULES[self._transformer_of[rule]][rule]

    def _suspects(self, newest: str, nodes: set[str], log: OptimizerLog) -> list[str]:
        """Optimizers enabled earlier that fired after the newest."""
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
