"""Running both executed graphs on the same inputs, and recording how they correspond."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

import numpy as np

from otxgraph.analysis.pair.flow import Flow, Role
from otxgraph.analysis.pair.kinds import kind_of
from otxgraph.analysis.pair.matching import Match, Matcher
from otxgraph.analysis.pair.sites import Cutter, Site, nodes_of, pair_the_rest
from otxgraph.capture.pair import ROUNDING_DB, SAME, MatchEvidence, Overflow, PairSite, TensorMatch
from otxgraph.capture.records import Pair
from otxgraph.common.progress import Progress
from otxgraph.model.ops import ANCHORS, HEAVY, PRECISION_CAST
from otxgraph.runtime.tensors import TensorFile, compute_tensors
from otxgraph.workflows.pair.errors import Errors, from_given_values, measure_errors, output_errors
from otxgraph.workflows.pair.sides import Side
from otxgraph.workflows.timing.in_place import Profiled

UNRELATED = "The two models are unrelated: few of their tensors agree in value or in structure."
_SUSPECT_DB, _CLEARLY_DB = 45.0, 2.0
_SENSITIVITY_S = 12.0
_FLOAT16_MAX, _MASK = 65504.0, 1e30


def record_matching(
    pair: Pair,
    sides: Sequence[Side],
    profiled: Sequence[Profiled],
    inputs: dict[str, str],
    same_kernels: bool,
    progress: Progress,
    weigh_layers: bool = True,
) -> None:
    """Fill in ``pair``: its matches and sites, or else its problem.

    Args:
        same_kernels: Whether an unchanged node takes the same time on both sides. If not, each
            is a site too.
        weigh_layers: Also find what each site of a less precise B does to the outputs.

    Raises:
        WorkerError: A graph cannot be run in parts.
    """
    progress("Computing every tensor", 0)
    before, after = (flow_of(each) for each in profiled)
    progress("Matching tensors", 0.4)
    matcher = Matcher(before, after, inputs, partial(from_given_values, profiled[1], before, after))
    if matcher.is_unrelated:
        pair.problem = UNRELATED
        return
    progress("Measuring each change's own error", 0.5)
    matches = matcher.matches
    errors, cutter = _cut(profiled[1], before, after, matches)
    if false := _false_matches(profiled[1], before, after, matches, errors, cutter):
        matches = [match for match in matches if match.after not in false]
        errors, cutter = _cut(profiled[1], before, after, matches)
    sites, kept = list(cutter.sites), cutter.kept
    kinds = [kind_of(site, before, after, pair.precision == "float16") for site in sites]
    if not same_kernels:
        results = {match.after: match for match in matches}
        for old, new in (twins for twins in kept if twins[0].node and twins[1].node):
            sites.append(Site(([old], [new]), [results[n] for n in new.outputs if n in results]))
            kinds.append(SAME + (old.op if old.op in ANCHORS | HEAVY else "small ops"))
        kept = []
    pair.weights_differ = matcher.weights_differ
    pair.matches = [_saved_match(match, errors) for match in matches]
    pair.sites = [
        _saved_site(*each, sides, errors, pair) for each in zip(sites, kinds, strict=True)
    ]
    for old, new in kept:
        twins = zip(nodes_of([old]), nodes_of([new]), strict=False)
        pair.kept |= {now.name: was.name for was, now in twins}
    _add_the_rest(pair, before, after)
    if pair.precision == "float16":
        pair.overflow = _overflow(sides[0], before, after, matches, pair)
    if pair.precision and weigh_layers:
        progress("Finding the layers that cost most accuracy", 0.7)
        lossy = [i for i, site in enumerate(pair.sites[: len(sites)]) if site.file_nodes]
        lossy = [i for i in lossy if (pair.sites[i].own_sqnr_db or ROUNDING_DB) < ROUNDING_DB]
        lossy.sort(key=lambda i: pair.sites[i].own_sqnr_db or 0)
        tensors = {i: injected_tensors(sites[i], before, errors) for i in lossy}
        found = output_errors(profiled[0], before, after, errors, tensors, _SENSITIVITY_S)
        for index, db in found.items():
            pair.sites[index].output_sqnr_db = db
        pair.unweighed = len(lossy) - len(found)


def flow_of(side: Profiled, file: str = "tensors") -> Flow:
    """Compute every tensor of a configuration, into a file in its runner's folder."""
    tensors = TensorFile(side.runner.folder / f"{file}.bin")
    for name, value in compute_tensors(side.runner, side.executed, side.feed.values):
        tensors.add(name, value)
    return Flow(side.graph, side.executed.scope, side.executed.positions, tensors)


def _cut(b: Profiled, before: Flow, after: Flow, matches: Sequence[Match]) -> tuple[Errors, Cutter]:
    errors = measure_errors(b, before, after, matches)
    wrong = {name for name, db in errors.own_db.items() if db is not None and db < ROUNDING_DB}
    return errors, Cutter(before, after, matches, wrong)


def _false_matches(
    b: Profiled, before: Flow, after: Flow, matches: Sequence[Match], errors: Errors, cutter: Cutter
) -> set[str]:
    """B's tensors that are only like A's: a bias or a scale has moved across them.

    The next site then has less error from B's own tensor than from A's. Neighbours are tried in
    separate runs, so that each site is judged with all else right.
    """
    site_of = {step: site for site in cutter.sites for step in site.sides[1]}
    rounds: tuple[dict[str, set[Site]], ...] = {}, {}
    turn_of: dict[Site, int] = {}
    for site in cutter.sites:
        for match in site.results:
            names = [new.name for _, new in match.forms]
            users = {site_of.get(user) for user in after.users(match.after)} - {site}
            later = {each for each in users if each and _results(each, errors)}
            own_db = _worst(errors.own_db, names)
            if later and later == users and own_db is not None and own_db < _SUSPECT_DB:
                turn = 1 - turn_of.get(site, 1)
                rounds[turn][match.after] = later
                turn_of |= dict.fromkeys(later, turn)
    false = set()
    for suspects in filter(None, rounds):
        others = [match for match in matches if match.after not in suspects]
        tried = measure_errors(b, before, after, others, "tried")
        for name, sites in suspects.items():
            results = [result for site in sites for result in _results(site, tried)]
            was, now = (_worst(each.own_db, results) for each in (errors, tried))
            if results and was is not None and (now is None or now > was + _CLEARLY_DB):
                false.add(name)
    return false


def _worst(found: dict[str, float | None], names: Sequence[str]) -> float | None:
    return min((db for name in names if (db := found.get(name)) is not None), default=None)


def _saved_match(match: Match, errors: Errors) -> TensorMatch:
    names = [new.name for _, new in match.forms[:1]]
    figures = _worst(errors.own_db, names), _worst(errors.total_db, names)
    return TensorMatch(match.before, match.after, match.evidence, *figures)


def _results(site: Site, errors: Errors) -> list[str]:
    return [name for step in site.sides[1] for name in step.outputs if name in errors.forms]


def injected_tensors(site: Site, before: Flow, errors: Errors) -> list[str]:
    """One of B's tensors for each value that the site computes and A has as floats."""
    computed = {name for step in site.sides[0] for name in step.outputs}
    found: dict[str, str] = {}
    for name in sorted(_results(site, errors), key=lambda name: errors.own_db.get(name) or np.inf):
        old = errors.forms[name][0].name
        if before.root[old] in computed and "float" in before.tensors[old].dtype.name:
            found.setdefault(before.root[old], name)
    return list(found.values())


def _saved_site(
    site: Site, kind: str, sides: Sequence[Side], errors: Errors, pair: Pair
) -> PairSite:
    old, new = ([node.name for node in nodes_of(steps)] for steps in site.sides)
    was, now = sides[0].optimizers(old), sides[1].optimizers(new)
    order, results = get_args(MatchEvidence), _results(site, errors)
    computing = nodes_of(step for step in site.sides[0] if step.role is Role.COMPUTES)
    names = [node.name for node in computing] if pair.precision else []
    return PairSite(
        kind,
        old,
        new,
        max((match.evidence for match in site.results), key=order.index, default=None),
        [name for name in (*was, *now) if (name in was) != (name in now)],
        _worst(errors.own_db, results),
        _worst(errors.total_db, results),
        file_nodes=sides[0].file_nodes(names, pair.precision),
    )


def _add_the_rest(pair: Pair, before: Flow, after: Flow) -> None:
    old = {*pair.kept.values(), *(name for site in pair.sites for name in site.before)}
    new = {*pair.kept, *(name for site in pair.sites for name in site.after)}
    kept, (gone, added) = pair_the_rest(before, after, (old, new))
    pair.kept |= kept
    if gone or added:
        pair.sites.append(PairSite("nodes that did not run", gone, added))


def _overflow(
    a: Side, before: Flow, after: Flow, matches: Sequence[Match], pair: Pair
) -> Overflow | None:
    """The CPU computes most float16 nodes in float32, so A's values are what show it."""
    partner = {match.before: match.after for match in matches}
    changed = {name for site in pair.sites for name in site.before}
    for step in before.steps:
        for name in step.outputs if step.node and step.role is Role.COMPUTES else ():
            if "float" not in (before.tensors.describe(name) or ("",))[0] or not step.node:
                continue
            forms = after.forms.get(partner.get(name, ""), [])
            types = [(after.tensors.describe(form) or ("",))[0] for form in forms]
            is_narrow = "float16" in types or any(f.startswith(PRECISION_CAST) for f in forms)
            if is_narrow or step.node.name in changed:
                sizes = np.abs(before.tensors[name].astype(np.float32))
                if (largest := float(sizes.max(initial=0, where=sizes < _MASK))) > _FLOAT16_MAX:
                    names = a.file_nodes([step.node.name], "float16")
                    return Overflow(step.node.name, step.node.scope, largest, names)
    return None
