"""``check``: whether optimization breaks a model, which optimizers do it, and where."""

import dataclasses
import json
from contextlib import nullcontext
from typing import Any

from msgspec.structs import asdict, replace

from otxgraph.analysis.check.pairing import Pair
from otxgraph.analysis.check.parts import NotObservableError, against_itself, newly_wrong
from otxgraph.analysis.check.places import find_places
from otxgraph.analysis.check.rows import CheckResult, Cure, LevelResult, Place
from otxgraph.analysis.culprits import Search
from otxgraph.analysis.determinism import random_nodes
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.outputs import Tolerance
from otxgraph.analysis.rows import EnvironmentRow, InputRow, NodeRow
from otxgraph.capture.scores import DatasetScores
from otxgraph.common.errors import MachineError, OtxgraphError
from otxgraph.common.files import StrPath, earlier_files, staged, write_atomically
from otxgraph.common.progress import Progress, silent
from otxgraph.common.rows import as_json
from otxgraph.model.graph import Graph
from otxgraph.model.optimizers import RULES
from otxgraph.model.places import place_of
from otxgraph.report import reproducer
from otxgraph.report.words import check_inputs as words
from otxgraph.report.words.check import blind_spots
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.reference import open_reference
from otxgraph.workflows.check.cures import find_workaround
from otxgraph.workflows.check.model_under_test import ModelUnderTest
from otxgraph.workflows.check.other_inputs import Explorer
from otxgraph.workflows.check.reproduce import make_reproducer, prepare_directory
from otxgraph.workflows.check.rounding import baseline_moves_as_much, lenient_levels
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.job import Job

FILE_NAME = "check.json"


def run_check(
    job: Job,
    tolerance: Tolerance,
    fixed_timeout: bool,
    output_dir: StrPath | None,
    progress: Progress,
) -> CheckResult:
    """Check a model. Without ``fixed_timeout``, time limits follow from the baseline's time."""
    progress("Reading the model", 0)
    with job.open() as runner:
        if len(runner.levels) < 2:
            raise OtxgraphError(
                "--level disable: leaves check nothing to compare. Use a higher one."
            )
        sources = job.model, job.inputs.given
        directory = None if output_dir is None else prepare_directory(output_dir, *sources)
        scores = job.score(runner, progress, purpose=Purpose.COMPARING, tolerance=tolerance)
        feed = job.feed(runner, (scores and scores.worst_sample) or 0)
        progress("Running the baseline", 0.05)
        model = ModelUnderTest(runner, feed, tolerance, fixed_timeout)
        result = _examine(model, scores, progress)
        if not result.first_level and not job.dataset:
            progress("Trying other inputs", 0.3)
            model, result = _on_other_inputs(model, job.inputs, result, progress)
        if result.first_level:
            progress("Timing the workaround", 0.7)
            result = _with_workaround(model, result)
        with staged(directory) if directory else nullcontext() as staging:
            if result.first_level and (directory or result.failure):
                progress("Cutting the model down", 0.8)
                found = make_reproducer(model, result, directory, staging)
                result = replace(result, reproducer=found)
            result = _with_source(runner.model.graph, result)
            if directory and staging:
                runner.warnings += earlier_files(directory, staging, reproducer.FILE_NAMES)
            result = replace(result, warnings=list(dict.fromkeys(runner.warnings)))
            if staging:
                write_atomically(staging / FILE_NAME, json.dumps(as_json(result)))
    return result


def _examine(
    model: ModelUnderTest, scores: DatasetScores | None, progress: Progress
) -> CheckResult:
    """The verdict on one set of inputs and, for a fault, its culprits, its cause and its place."""
    warnings = model.runner.warnings
    earlier = len(warnings)
    result = _describe(model, _test_levels(model, progress), scores)
    if not result.first_level:
        return result
    # Near the tolerance, a search would blame whichever optimizer happens to tip the balance.
    if lenient := lenient_levels(model, result):
        progress("Tracing a small difference", 0.3)
        if (
            baseline_moves_as_much(model, result)
            or _with_places(model, result).is_amplified_rounding
        ):
            warnings[earlier:] = [words.only_rounding(result)]
            model.judge_by(dataclasses.replace(model.tolerance, lenient=True))
            return _describe(model, lenient, scores)
    progress("Searching for culprits", 0.3)
    result = _with_culprits(model, result)
    result = replace(result, stale_shapes=model.stale_shapes(result.last_faulty.level))
    progress("Finding the place", 0.6)
    return _blame_the_rewriter(model, _with_places(model, result))


def _on_other_inputs(
    model: ModelUnderTest, wanted: InputOptions, passed: CheckResult, progress: Progress
) -> tuple[ModelUnderTest, CheckResult]:
    """The first fault on other inputs becomes the result, unless they replace the user's own."""
    warnings, explorer, rows = model.runner.warnings, Explorer(model, wanted), []
    for variation in explorer.variations():
        rows.append(row := variation.row)
        if not row.faulty:
            continue
        earlier = len(warnings)
        other = model.on(variation.feed)
        found = replace(_examine(other, None, progress), found_with=row.change, other_inputs=rows)
        if not found.first_level:
            rows[-1] = replace(row, verdict=found.verdict)
        elif found.is_amplified_rounding:
            warnings[earlier:] = [words.rounding_elsewhere(found)]
        elif row.replaces_given:
            warnings[earlier:] = [words.fault_elsewhere(found)]
        else:
            return other, found
    return model, replace(passed, other_inputs=rows, unchecked_branches=explorer.left)


def _test_levels(model: ModelUnderTest, progress: Progress) -> list[LevelResult]:
    """Test every level, and again on the user's own file if that differs from the working copy."""
    levels = [against_itself(model.baseline)]
    names = model.runner.levels[1:]
    for done, name in enumerate(names):
        progress(f"Comparing {name}", 0.1 + 0.2 * done / len(names))
        levels.append(found := model.test(name))
        model.expects_hang |= found.failure is not None and found.failure.kind == "hang"
    if not model.on_file and model.test_file(Cure(names[-1], [])).verdict != levels[-1].verdict:
        model.on_file = True
        model.runner.warnings.append(
            "The result depends on the file's node names or on where its weights are stored, "
            "or it varies from one session to the next."
        )
        return _test_levels(model, progress)
    model.runner.warnings += blind_spots(levels[-1])
    return levels


def _describe(
    model: ModelUnderTest, levels: list[LevelResult], scores: DatasetScores | None
) -> CheckResult:
    runner, baseline = model.runner, model.baseline
    fault = next((level for level in levels if level.faulty), None)
    return CheckResult(
        model=runner.model.label,
        verdict=(fault or levels[0]).verdict,
        environment=EnvironmentRow.of(runner.environment(Purpose.COMPARING)),
        inputs=list(map(InputRow.of, model.feed.inputs)),
        assumed=model.feed.assumed,
        levels=levels,
        first_level=fault.level if fault else None,
        failure=fault.failure if fault else None,
        unstable=[name for name in baseline.outputs if name in baseline.unstable],
        random_nodes=list(map(NodeRow.of, random_nodes(runner.model.graph))),
        seeded=model.seeded,
        dataset=scores,
        warnings=[],
    )


def _with_culprits(model: ModelUnderTest, result: CheckResult) -> CheckResult:
    """Add the culprits of the highest faulty level: ``all``, unless that hides the fault."""
    warnings = model.runner.warnings
    faulty = [level.level for level in result.levels if level.faulty]
    first, level = faulty[0], faulty[-1]
    if not model.expects_hang:  # A second run doubles the cost of each trial, and is seldom needed.
        model.runs = 1
        model.runs = 1 if model.test(level).faulty else 2
    search = Search(
        model.trials.optimizers(level),
        RULES,
        lambda disabled: not model.test(level, disabled).faulty,
        lambda disabled: model.trials.fired(
            model.spec(level, disabled), model.limit_s(model.expects_hang)
        ),
    )
    culprits = search.culprits()
    if culprits is None:
        warnings.append(
            f"Level {level} stays wrong with every optimizer disabled, so the cause is something "
            "that cannot be disabled by name."
        )
        return result
    result = replace(result, culprits=culprits, alternatives=search.alternatives(culprits))
    if first != level and model.test(first, culprits).faulty:
        warnings.append(
            f"The culprits are those of level {level}. Level {first} stays wrong without them, "
            "so they are not its cause: the error may be rounding near the tolerance."
        )
    return result


def _blame_the_rewriter(model: ModelUnderTest, result: CheckResult) -> CheckResult:
    """Where a fault needs two optimizers, the culprit is the one whose rewrite is wrong."""
    makers = {name for place in result.places if place.origin == "new" for name in place.optimizers}
    for culprit, others in result.alternatives.items():
        maker = next((name for name in others if name in makers), None)
        if maker is None or culprit in makers:
            continue
        culprits = [maker if name == culprit else name for name in result.culprits]
        if not model.test(result.last_faulty.level, culprits).faulty:
            alternatives = {n: names for n, names in result.alternatives.items() if n != culprit}
            alternatives[maker] = [culprit if name == maker else name for name in others]
            result = replace(result, culprits=culprits, alternatives=alternatives)
    return result


def _with_workaround(model: ModelUnderTest, result: CheckResult) -> CheckResult:
    workaround = find_workaround(model, result)
    if not workaround.verified:
        model.runner.warnings.append(
            "The workaround failed when it was tried again in a fresh process: the fault comes "
            "and goes, and the culprits may be wrong."
        )
    return replace(result, workaround=workaround)


def _with_source(graph: Graph, result: CheckResult) -> CheckResult:
    """Add where in the user's code each place is, and the fault as a whole."""

    def fields(nodes: list[NodeRow]) -> dict[str, Any]:
        return asdict(place_of(graph.by_name[n.name] for n in nodes if n.name in graph.by_name))

    result = replace(result, places=[replace(p, **fields(p.before)) for p in result.places])
    if place := result.first_new_error or result.first_place:
        return replace(result, **fields(place.before))
    return replace(result, **fields(result.reproducer.nodes)) if result.reproducer else result


def _with_places(model: ModelUnderTest, result: CheckResult) -> CheckResult:
    runner = model.runner
    if not (wrong := newly_wrong(result.levels)):
        return result
    try:
        with runner.time_limit(model.limit_s()):
            history = History(record_levels(runner, silent)[0])
    except MachineError:
        raise
    except OtxgraphError as error:  # Such as a provider that compiles the graph.
        runner.warnings.append(f"The place of the fault is unknown. {error}")
        return result
    folded = "ConstantFolding" in set(result.culprits).union(*result.alternatives.values())
    places: dict[str, Place] = {}
    with open_reference(runner.folder) as reference:
        for level, outputs in wrong.items():
            try:
                saved = model.save("disable", "before"), model.save(level, "after")
                pair = Pair(model, *saved, history, level, folded)
                for place in find_places(model, reference, pair, outputs):
                    places.setdefault(place.tensor, place)
            except NotObservableError as error:
                runner.warnings.append(f"The place of the fault at {level} is unknown: {error}.")
    found = list(places.values())
    result = replace(result, places=found)
    if result.is_amplified_rounding:
        runner.warnings.append(
            "No rewrite is out of tolerance by itself: the model amplifies their rounding, as "
            "quantizers and comparisons do. Other inputs may name other culprits."
        )
    differing = (p.tensor for p in found if p.level == result.first_level and not p.total.same)
    return replace(result, first_tensor=next(differing, None))
