"""Which suspects really block a site: the fewest that must be lifted for ORT to fuse it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from onnx import ModelProto

from otxgraph.capture.misses import CODES
from otxgraph.capture.records import CPU
from otxgraph.fusions.edits import Draft
from otxgraph.fusions.opsets import convert
from otxgraph.fusions.rules.nchwc import LAYOUT
from otxgraph.fusions.scope import Scope, opset_of
from otxgraph.fusions.site import Fix, Site, Suspect, disable, reordering

_SETTINGS = ("opset", "preempted")  # Their fix is what lifts them.


class Ort(Protocol):
    """The installed ORT. Every call may raise TimeoutError."""

    @property
    def provider(self) -> str: ...

    def has(self, provider: str) -> bool: ...

    def try_out(
        self, excerpt: ModelProto, disabled: Sequence[str], config: dict[str, str], provider: str
    ) -> tuple[Scope, list[str]] | None:
        """The optimized graph and the optimizers that may have acted; None if it is refused."""


@dataclass(frozen=True)
class Verdict:
    """``blockers`` is empty, and ``confirmed`` true, if the excerpt fuses as it is."""

    blockers: list[Suspect]
    confirmed: bool


def swaps(site: Site) -> list[Suspect]:
    """Each commutative node on its own, for orders that no rule knows to matter."""
    return [
        reordering(
            [node], f"ORT matches this {node.op_type} only with its operands swapped.", False
        )
        for node in site.nodes
        if node.op_type in ("Add", "Mul") and node.input[0] != node.input[1]
    ]


def preempted(site: Site, rival: str) -> Suspect:
    message = f"{rival} runs first and rewrites these nodes; without it, the fusion fires."
    return Suspect("preempted", site.nodes[-1].name, message, None, disable(rival))


def unproven(site: Site, suspects: Sequence[Suspect], provider: str) -> Verdict:
    """What the rules alone would say."""
    likely = [suspect for suspect in suspects if suspect.likely]
    if site.only_on and site.only_on != provider:
        likely.append(_elsewhere(site, site.only_on))
    likely = likely or [suspect for suspect in suspects if suspect.code == "dtype"]
    unknown = Suspect("unknown", site.nodes[-1].name, "No cause could be shown.")
    return Verdict(_by_code(likely) or [unknown], False)


def prove(ort: Ort, site: Site, excerpt: ModelProto, suspects: Sequence[Suspect]) -> Verdict:
    """Try the suspects in the order of their codes, so that the first code that fits is named."""
    if site.only_on and not ort.has(site.only_on):
        return unproven(site, suspects, ort.provider)
    trials = _Trials(ort, site, excerpt)
    control = trials.fires([])
    if control:
        return Verdict([], True)
    found = None if control is None else trials.search(_by_code(suspects))
    if found is None:
        return unproven(site, suspects, ort.provider)
    for suspect in reversed(found[:-1]):
        fewer = [each for each in found if each is not suspect]
        if trials.fires(fewer):
            found = fewer
    if any(suspect.code == "pattern" and not suspect.likely for suspect in found):
        found = trials.by_swapping([each for each in found if each.code != "pattern"]) or found
    return Verdict(_by_code(found), True)


def _by_code(suspects: Sequence[Suspect]) -> list[Suspect]:
    return sorted(suspects, key=lambda suspect: CODES.index(suspect.code))


def _elsewhere(site: Site, provider: str) -> Suspect:
    name = provider.removesuffix("ExecutionProvider")
    return Suspect("provider", site.nodes[-1].name, f"ORT fuses this on {name}, but not here.")


class _Trials:
    def __init__(self, ort: Ort, site: Site, excerpt: ModelProto) -> None:
        self._ort, self._site, self._excerpt = ort, site, excerpt
        self._other = site.only_on or CPU
        self._actors: list[str] = []

    def search(self, suspects: list[Suspect]) -> list[Suspect] | None:
        """Some set that makes it fire. Its last member is needed; the others may not be."""
        lifted: list[Suspect] = []
        for suspect in (each for each in suspects if each.lift):
            result = self.fires([*lifted, suspect])
            if result:
                return [*lifted, suspect]
            if result is not None:
                lifted.append(suspect)
        if any(suspect.likely and not suspect.lift for suspect in suspects):
            return None
        for outside in self._surroundings(lifted):
            if self.fires([*lifted, *outside]):
                return [*lifted, *outside]
        # One lift may have got in the way of another.
        alone = ([suspect] for suspect in lifted[1:])
        return next(filter(self.fires, alone), None) or self.by_swapping([])

    def by_swapping(self, lifted: list[Suspect]) -> list[Suspect] | None:
        return next(filter(self.fires, ([*lifted, each] for each in swaps(self._site))), None)

    def _surroundings(self, lifted: list[Suspect]) -> Iterator[list[Suspect]]:
        """Another opset, provider or set of optimizers."""
        site, opset = self._site, opset_of(self._excerpt)
        conversions = [
            Suspect(
                "opset",
                site.nodes[-1].name,
                f"The same nodes fuse at opset {target}, but not at the model's opset {opset}.",
                None,
                Fix("opset", f"Convert the model to opset {target}", opset=target),
            )
            for target in site.opsets
            if target != opset
        ]
        yield from ([conversion] for conversion in conversions)
        if self._other != self._ort.provider:
            yield [_elsewhere(site, self._other)]
        for base in ([], *([conversion] for conversion in conversions[:1])):
            self.fires([*lifted, *base])
            rivals = [name for name in self._actors if name != site.optimizer]
            yield from ([*base, preempted(site, rival)] for rival in rivals)

    def fires(self, lifted: Sequence[Suspect]) -> bool | None:
        """None if the excerpt is not a valid model with these lifts."""
        fixes = [suspect.fix for suspect in lifted if suspect.fix and suspect.code in _SETTINGS]
        draft = Draft(self._excerpt)
        try:
            # Types last, so that they reach the nodes that other lifts have written.
            for suspect in sorted(lifted, key=lambda suspect: suspect.code == "dtype"):
                if suspect.lift:
                    suspect.lift(draft)
            model = draft.finish()
            for fix in fixes:
                model = convert(model, fix.opset) if fix.opset else model
        except (KeyError, ValueError):
            return None
        disabled = [name for fix in fixes for name in fix.disabled]
        # It replaces fused convolutions with its own, and only the last level's rules compete.
        disabled += [] if self._site.missed else [LAYOUT]
        moved = any(suspect.code == "provider" for suspect in lifted)
        config = dict(entry for fix in fixes for entry in fix.config)
        result = self._ort.try_out(
            model, disabled, config, self._other if moved else self._ort.provider
        )
        if result is None:
            return None
        self._actors = result[1]
        return self._site.fired(result[0])


def carry_over(
    verdict: Verdict, old: tuple[Site, Sequence[Suspect]], new: tuple[Site, Sequence[Suspect]]
) -> Verdict:
    """The verdict on one site, for another with the same excerpt and the same suspects."""
    twins = dict(zip([*old[1], *swaps(old[0])], [*new[1], *swaps(new[0])], strict=True))
    blockers = [
        twins.get(each) or replace(each, node=new[0].nodes[-1].name) for each in verdict.blockers
    ]
    return Verdict(blockers, verdict.confirmed)
