"""Which candidates really block a site: the fewest that must be removed for ORT to fuse it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto

from otxgraph.capture.misses import CODES
from otxgraph.capture.records import CPU
from otxgraph.common.errors import WorkerError
from otxgraph.fusions.editor import Editor, acting_optimizers
from otxgraph.fusions.opsets import convert
from otxgraph.fusions.rules.nchwc import LAYOUT
from otxgraph.fusions.site import Candidate, Fix, Site, disable, reordering, session_changes
from otxgraph.model.editable import EditableModel
from otxgraph.model.protos import opset_of
from otxgraph.model.scope import Scope

_SETTINGS = ("opset", "preempted")  # They have no counterfactual edit: their fix is tried.


@dataclass(frozen=True)
class Verdict:
    """``blockers`` is empty, and ``confirmed`` true, if the subgraph fuses as it is.

    Attributes:
        from_outside: The blockers show only in the whole model.
    """

    site: Site
    blockers: list[Candidate]
    confirmed: bool
    from_outside: bool = False

    def at(self, twin: Site) -> "Verdict":
        """The verdict for another site with the same subgraph and the same candidates."""
        old, new = (site.candidates + _swaps(site) for site in (self.site, twin))
        same, last = dict(zip(old, new, strict=True)), twin.nodes[-1].name
        blockers = [same.get(each) or replace(each, node=last) for each in self.blockers]
        return Verdict(twin, blockers, self.confirmed)


def _swaps(site: Site) -> list[Candidate]:
    """Each commutative node on its own, for orders that no rule knows to matter."""
    nodes = [n for n in site.nodes if n.op_type in ("Add", "Mul") and n.input[0] != n.input[1]]
    message = "ORT matches this {} only with its operands swapped."
    return [reordering([node], message.format(node.op_type), likely=False) for node in nodes]


def preempted(site: Site, rival: str) -> Candidate:
    message = f"{rival} runs first and rewrites these nodes; without it, the fusion fires."
    if rival == LAYOUT:
        message = (
            "The Conv runs in NCHWc, ORT's blocked channel layout, where it takes in an Add only "
            "if the other addend has that layout too. The layout is usually worth more."
        )
    return Candidate("preempted", site.nodes[-1].name, message, None, disable(rival))


def unproven(site: Site, provider: str) -> Verdict:
    """What the rules alone would say."""
    likely = [candidate for candidate in site.candidates if candidate.likely]
    if site.only_on and site.only_on != provider:
        likely.append(_elsewhere(site, site.only_on))
    likely = likely or [candidate for candidate in site.candidates if candidate.code == "dtype"]
    unknown = Candidate("unknown", site.nodes[-1].name, "No cause could be shown.")
    return Verdict(site, _by_code(likely) or [unknown], False)


def prove(editor: Editor, site: Site, model: ModelProto) -> Verdict:
    """Try the candidates on the site's extracted ``model``, in the order of their codes.

    Raises:
        TimeoutError: The editor's deadline has passed.
    """
    if site.only_on and not editor.has(site.only_on):
        return unproven(site, editor.provider)
    trials = _Trials(editor, site, model)
    control = trials.fires([])
    if control:
        return Verdict(site, [], True)
    found = None if control is None else trials.search(_by_code(site.candidates))
    if found is None:
        return unproven(site, editor.provider)
    for candidate in reversed(found[:-1]):
        fewer = [each for each in found if each is not candidate]
        if trials.fires(fewer):
            found = fewer
    if any(candidate.code == "pattern" and not candidate.likely for candidate in found):
        found = trials.by_swapping([each for each in found if each.code != "pattern"]) or found
    return Verdict(site, _by_code(found), True)


def _by_code(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: CODES.index(candidate.code))


def _elsewhere(site: Site, provider: str) -> Candidate:
    name = provider.removesuffix("ExecutionProvider").replace("Dml", "DirectML")
    return Candidate("provider", site.nodes[-1].name, f"ORT fuses this on {name}, but not here.")


def _at_opset(site: Site, own: int, target: int) -> Candidate:
    message = f"The same nodes fuse at opset {target}, but not at the model's opset {own}."
    fix = Fix("opset", f"Convert the model to opset {target}", opset=target)
    return Candidate("opset", site.nodes[-1].name, message, None, fix)


def without(subgraph: ModelProto, blockers: Sequence[Candidate]) -> ModelProto:
    """A copy of an extracted subgraph, after the blockers' counterfactual edits."""
    editable = EditableModel(subgraph)
    # Types last, so that they reach the nodes that other edits have written.
    for candidate in sorted(blockers, key=lambda candidate: candidate.code == "dtype"):
        if candidate.counterfactual:
            candidate.counterfactual(editable)
    return editable.finish()


class _Trials:
    def __init__(self, editor: Editor, site: Site, subgraph: ModelProto) -> None:
        self._editor, self._site, self._subgraph = editor, site, subgraph
        self._other = site.only_on or CPU
        self._acting: list[str] = []

    def search(self, candidates: list[Candidate]) -> list[Candidate] | None:
        """Some set that makes it fire. Its last member is needed; the others may not be."""
        removed: list[Candidate] = []
        for candidate in (each for each in candidates if each.counterfactual):
            result = self.fires([*removed, candidate])
            if result:
                return [*removed, candidate]
            if result is not None:
                removed.append(candidate)
        if any(candidate.likely and not candidate.counterfactual for candidate in candidates):
            return None
        for outside in self._surroundings(removed):
            if self.fires([*removed, *outside]):
                return [*removed, *outside]
        # One edit may have got in the way of another.
        singly = ([candidate] for candidate in removed[1:])
        return next(filter(self.fires, singly), None) or self.by_swapping([])

    def by_swapping(self, removed: list[Candidate]) -> list[Candidate] | None:
        return next(filter(self.fires, ([*removed, each] for each in _swaps(self._site))), None)

    def _surroundings(self, removed: list[Candidate]) -> Iterator[list[Candidate]]:
        """Another opset, provider or set of optimizers."""
        site, opset = self._site, opset_of(self._subgraph)
        conversions = [_at_opset(site, opset, n) for n in site.opsets if n != opset]
        yield from ([conversion] for conversion in conversions)
        if self._other != self._editor.provider:
            yield [_elsewhere(site, self._other)]
        for base in ([], *([conversion] for conversion in conversions[:1])):
            self.fires([*removed, *base])
            rivals = [name for name in self._acting if name != site.optimizer]
            yield from ([*base, preempted(site, rival)] for rival in rivals)

    def fires(self, removed: Sequence[Candidate]) -> bool | None:
        """None if the subgraph is not a valid model without these blockers."""
        fixes = [each.fix for each in removed if each.fix and each.code in _SETTINGS]
        try:
            model = without(self._subgraph, removed)
            for fix in fixes:
                model = convert(model, fix.opset) if fix.opset else model
        except (KeyError, ValueError):
            return None
        disabled, config = session_changes(fixes)
        if not self._site.in_layout:
            # It replaces fused convolutions with its own, and only the last level's rules compete.
            disabled += (LAYOUT,)
        moved = any(each.code == "provider" for each in removed)
        provider = {"provider": self._other, "provider_options": {}} if moved else {}
        self._editor.check_time()
        try:
            optimized, saved = self._editor.optimize_hollow(
                model, disabled=disabled, config=config, **provider
            )
        except WorkerError:
            return None
        self._acting = acting_optimizers(saved.log, model)
        return self._site.fired(Scope(optimized))
