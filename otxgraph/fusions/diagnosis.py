"""Finding the fusions that ORT missed, and asking it why. Nothing is run or timed."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from otxgraph.capture.records import CPU
from otxgraph.common.errors import WorkerError
from otxgraph.common.progress import Progress, silent
from otxgraph.fusions import coverage, proof, survey
from otxgraph.fusions.data_sizes import DataSizes
from otxgraph.fusions.editor import Editor, acting_optimizers
from otxgraph.fusions.epilogues import epilogues
from otxgraph.fusions.extraction import common_candidates, extract, fingerprint
from otxgraph.fusions.outcome import Outcome
from otxgraph.fusions.proof import Verdict
from otxgraph.fusions.rules.nchwc import LAYOUT
from otxgraph.fusions.rules.quantized import NHWC
from otxgraph.fusions.site import Candidate, Site
from otxgraph.fusions.survey import Finding
from otxgraph.fusions.tidy import tidy_view
from otxgraph.model.scope import Scope, scopes

_LATE = "Time ran out before ORT could be asked; `otxgraph advise` takes longer."


class Diagnosis:
    """The misses of an editor's model, up to its level."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._acting: list[str] = []
        self._outcomes: dict[tuple[str, ...], dict[str, Outcome]] = {}
        self._proven: dict[object, Verdict] = {}
        self._optimizers: set[str] = set()

    def run(self, seconds: float, progress: Progress = silent) -> list[Finding]:
        """Sites that there is no time to prove are left suspected.

        Raises:
            WorkerError: ORT cannot optimize the model.
        """
        editor = self._editor
        cut_short = editor.level == "basic" != editor.runner.levels[-1]
        if editor.level == "disable" or cut_short:
            return []  # Most fusions have not had their turn.
        progress("Looking for missed fusions", 0)
        outcomes, view = self._outcome(()), tidy_view(self._editor)
        missed: list[tuple[Scope, Site]] = []
        judged: list[Verdict] = []
        views = scopes(view)
        for key, scope in views.items():
            if key in outcomes:
                known = survey.recognise(scope)
                sites = survey.missed_sites(scope, known, outcomes[key])
                sizes = DataSizes(scope)
                for site in sites:
                    site.candidates = [sizes.checked(c, site.output) for c in site.candidates]
                missed += [(scope, site) for site in sites if self._could_fire(site)]
                rest = epilogues(scope, known, outcomes[key], sites)
                judged += [Verdict(site, site.candidates, False) for site in rest]
        self._editor.deadline = time.monotonic() + seconds
        verdicts: dict[int, Verdict] = {}
        for index in _varied_first([site for _, site in missed]):
            progress("Asking ORT about each miss", len(verdicts) / len(missed))
            verdicts[index] = self._judge(*missed[index])
        judged = _with_rivals_of_parts([verdicts[index] for index in sorted(verdicts)]) + judged
        findings = survey.fold(judged, views, editor.runner.model.graph)
        survey.rank(findings)
        return findings

    @property
    def not_searched(self) -> list[str]:
        """After :meth:`run`, the session's optimizers for which there is no rule."""
        return coverage.not_searched(self._optimizers)

    def _could_fire(self, site: Site) -> bool:
        """Whether the session has its optimizers: at its level, in its ORT, and not disabled."""
        if site.optimizer in (LAYOUT, NHWC) and self._editor.provider != CPU:
            return False
        wanted = {site.optimizer, *(part.optimizer for part in site.parts)}
        present = {coverage.family(name) for name in self._optimizers}
        disabled = wanted.intersection(self._editor.runner.deployed.without)
        return present.issuperset(map(coverage.family, wanted)) and not disabled

    def _outcome(self, disabled: tuple[str, ...]) -> dict[str, Outcome]:
        if disabled not in self._outcomes:
            editor = self._editor
            level = "basic" if editor.level == "basic" else "extended"
            extended = scopes(editor.optimize(editor.model, level=level, disabled=disabled)[0])
            optimized, saved = editor.optimize(editor.model, disabled=disabled)
            final = scopes(optimized)
            self._outcomes[disabled] = {
                key: Outcome(scope, final[key]) for key, scope in extended.items() if key in final
            }
            if not disabled:
                self._acting = acting_optimizers(saved.log, editor.model)
                without = editor.runner.deployed.without
                self._optimizers = coverage.in_session(saved.log.ran, without)
        return self._outcomes[disabled]

    def _judge(self, scope: Scope, site: Site) -> Verdict:
        site = replace(site, candidates=common_candidates(scope, site) + site.candidates)
        subgraph = extract(scope, site)
        kind = survey.kind_of(site, site.candidates)
        key = site.joint == site.output, kind, fingerprint(subgraph)
        try:
            if key not in self._proven:
                self._proven[key] = proof.prove(self._editor, site, subgraph)
            verdict = self._proven[key].at(site)
            return verdict if verdict.blockers else self._from_outside(scope, site)
        except TimeoutError:
            verdict = proof.unproven(site, self._editor.provider)
            late = [replace(b, message=_LATE) for b in verdict.blockers if b.code == "unknown"]
            return Verdict(site, late or verdict.blockers, False)

    def _from_outside(self, scope: Scope, site: Site) -> Verdict:
        """The site fuses on its own, so look for a rival in the whole model."""
        for rival in sorted(set(self._acting) - {site.optimizer}, key=_last_if_cleaning):
            if (rival,) not in self._outcomes:
                self._editor.check_time()
            try:
                outcome = self._outcome((rival,)).get(scope.key)
            except WorkerError:
                outcome = self._outcomes.setdefault((rival,), {}).get(scope.key)
            if outcome and not outcome.missed(scope, site):
                return Verdict(site, [proof.preempted(site, rival)], True, from_outside=True)
        message = "These nodes fuse when they are cut out of the model, but not within it."
        unknown = Candidate("unknown", site.nodes[-1].name, message)
        return Verdict(site, [unknown], False, from_outside=True)


def _with_rivals_of_parts(verdicts: list[Verdict]) -> list[Verdict]:
    """What stops a part only within the whole model stops the sites that build on it as well."""
    preempted = {
        (verdict.site.optimizer, verdict.site.joint): verdict.blockers
        for verdict in verdicts
        if verdict.from_outside
    }
    found = []
    for verdict in verdicts:
        inherited = (preempted.get((p.optimizer, p.joint), []) for p in verdict.site.parts)
        more = [blocker for blockers in inherited for blocker in blockers]
        # In another type the part would not meet that rival.
        if more and not verdict.from_outside and all(b.code != "dtype" for b in verdict.blockers):
            confirmed = verdict.confirmed and all(blocker.code != "unknown" for blocker in more)
            verdict = Verdict(verdict.site, verdict.blockers + more, confirmed)
        found.append(verdict)
    return found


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
