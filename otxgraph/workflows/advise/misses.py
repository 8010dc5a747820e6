"""Finding the fusions that ORT missed, and asking it why. Nothing is run or timed."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import ModelProto

from otxgraph.capture.records import CPU, Capture, distinct
from otxgraph.common.errors import WorkerError
from otxgraph.fusions import proof, survey, tidy
from otxgraph.fusions.counterfactuals import SMALL
from otxgraph.fusions.extraction import common_candidates, extract, fingerprint
from otxgraph.fusions.proof import Verdict
from otxgraph.fusions.rules.nchwc import LAYOUT
from otxgraph.fusions.site import Candidate, Site
from otxgraph.fusions.survey import Finding, Outcome
from otxgraph.model.scope import Scope, scopes
from otxgraph.model.weights import embed_weights
from otxgraph.runtime.runner import ModelRunner, Progress, silent
from otxgraph.workflows.advise.editor import Lab, actors

_QUICK_S = 6.0
_LATE = "Time ran out before ORT could be asked; `otxgraph advise` takes longer."


def record_misses(runner: ModelRunner, capture: Capture) -> None:
    """Add the misses to a measured capture. Whatever goes wrong costs only a warning."""
    try:
        findings = Diagnosis(Lab(runner), capture.levels[-1].name).run(_QUICK_S)
        level, graph = distinct(capture.levels)[-1]
        rows = [
            profile.device_us
            or np.subtract(profile.host_us, each.overhead_us * np.array(profile.calls))
            for each in capture.replicates
            if (profile := each.profiles.get(level.name))
        ]
        times = np.median(rows, axis=0).tolist() if rows else []
        survey.rank(findings, graph, dict(zip(graph.by_name, times, strict=False)))
    except Exception as error:  # A measurement of a minute is worth more than this part of it.
        runner.warnings.append(
            f"The search for missed fusions failed ({error!r}); `otxgraph advise` shows more."
        )
    else:
        capture.missed = [finding.miss for finding in findings]


class Diagnosis:
    """The misses of a lab's model, up to a level.

    Attributes:
        actors: The optimizers that fire on the model, once it has run.
    """

    def __init__(self, lab: Lab, top: str) -> None:
        self._lab = lab
        lab.top = top
        self.actors: list[str] = []
        self._outcomes: dict[tuple[str, ...], dict[str, Outcome]] = {}
        self._proven: dict[object, tuple[Verdict, Site, Sequence[Candidate]]] = {}
        self._has_layout = False

    def run(self, seconds: float, progress: Progress = silent) -> list[Finding]:
        """Sites that there is no time to prove are left suspected.

        Raises:
            WorkerError: ORT cannot optimize the model.
        """
        if self._lab.top in ("disable", "basic"):
            return []  # It fails before most fusions have had their turn.
        progress("Looking for missed fusions", 0)
        outcomes, view = self._outcome(()), self._view()
        missed: list[tuple[Scope, Site]] = []
        judged: list[tuple[Site, Verdict]] = []
        for key, scope in scopes(view).items():
            if key in outcomes:
                sites = [
                    site
                    for site in survey.sites_of(scope)
                    if outcomes[key].missed(scope, site)
                    and (site.optimizer != LAYOUT or self._has_layout)
                ]
                missed += [(scope, site) for site in sites]
                rest = survey.epilogues(scope, outcomes[key], sites)
                judged += [(site, Verdict(site.candidates, False)) for site in rest]
        self._lab.deadline = time.monotonic() + seconds
        verdicts: dict[int, Verdict] = {}
        for index in _varied_first([site for _, site in missed]):
            progress("Asking ORT about each miss", len(verdicts) / len(missed))
            verdicts[index] = self._judge(*missed[index])
        return survey.fold([*((site, verdicts[i]) for i, (_, site) in enumerate(missed)), *judged])

    def _view(self) -> ModelProto:
        lab = self._lab
        cleaned = lab.optimize(lab.model, level="basic", disabled=tidy.BASIC_FUSIONS)[0]
        embed_weights(cleaned, lab.data_folder, SMALL)
        view = tidy.tidy(lab.model, cleaned)
        exposing = tidy.exposing(view)
        tidy.infer_types(view)
        with suppress(WorkerError):
            exposed = lab.optimize_hollow(exposing, level="basic", disabled=tidy.BASIC_FUSIONS)[0]
            tidy.adopt_types(view, exposed)
        tidy.drop_idle_casts(view)
        return view

    def _outcome(self, disabled: tuple[str, ...]) -> dict[str, Outcome]:
        if disabled not in self._outcomes:
            lab = self._lab
            extended = scopes(lab.optimize(lab.model, level="extended", disabled=disabled)[0])
            optimized, log = lab.optimize(lab.model, disabled=disabled)
            final = scopes(optimized)
            self._outcomes[disabled] = {
                key: Outcome(scope, final[key]) for key, scope in extended.items() if key in final
            }
            if not disabled:
                self.actors = actors(log, lab.model)
                self._has_layout = LAYOUT in log.ran and lab.provider == CPU
        return self._outcomes[disabled]

    def _judge(self, scope: Scope, site: Site) -> Verdict:
        candidates = [*common_candidates(scope, site), *site.candidates]
        subgraph = extract(scope, site)
        key = site.joint == site.output, survey.kind_of(site, candidates), fingerprint(subgraph)
        try:
            if key not in self._proven:
                self._proven[key] = (
                    proof.prove(self._lab, site, subgraph, candidates),
                    site,
                    candidates,
                )
            verdict, first, its_candidates = self._proven[key]
            verdict = proof.carry_over(verdict, (first, its_candidates), (site, candidates))
            return verdict if verdict.blockers else self._from_outside(scope, site)
        except TimeoutError:
            verdict = proof.unproven(site, candidates, self._lab.provider)
            late = [replace(b, message=_LATE) for b in verdict.blockers if b.code == "unknown"]
            return Verdict(late or verdict.blockers, False)

    def _from_outside(self, scope: Scope, site: Site) -> Verdict:
        """The site fuses on its own, so look for a rival in the whole model."""
        for rival in sorted(set(self.actors) - {site.optimizer}, key=_last_if_cleaning):
            if (rival,) not in self._outcomes:
                self._lab.check_time()
            try:
                outcome = self._outcome((rival,)).get(scope.key)
            except WorkerError:
                outcome = self._outcomes.setdefault((rival,), {}).get(scope.key)
            if outcome and not outcome.missed(scope, site):
                return Verdict([proof.preempted(site, rival)], True)
        message = "These nodes fuse when they are cut out of the model, but not within it."
        return Verdict([Candidate("unknown", site.nodes[-1].name, message)], False)


def _last_if_cleaning(optimizer: str) -> tuple[bool, bool, str]:
    return "MatMul" not in optimizer, "Fusion" not in optimizer, optimizer


def _varied_first(sites: Sequence[Site]) -> list[int]:
    """One site of each kind before the second of any, in case time runs out."""
    seen: Counter[object] = Counter()
    turns = []
    for site in sites:
        kind = survey.kind_of(site, site.candidates)
        turns.append(seen[kind])
        seen[kind] += 1
    return sorted(range(len(sites)), key=turns.__getitem__)
