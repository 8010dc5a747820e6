"""``check``: whether optimization breaks a model, which optimizers do it, and where."""

import json
from contextlib import nullcontext

from msgspec.structs import replace

from otxgraph.analysis.check.pairing import Pair
from otxgraph.analysis.check.parts import NotObservableError, against_itself, newly_wrong
from otxgraph.analysis.check.places import Evaluate, find_places
from otxgraph.analysis.check.rows import CheckResult, LevelResult, Place, Workaround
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
from otxgraph.model.optimizers import RULES
from otxgraph.report import reproducer
from otxgraph.report.words.check import blind_spots
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.reference import open_reference
from otxgraph.workflows.check.model_under_test import ModelUnderTest
from otxgraph.workflows.check.reproduce import make_reproducer, prepare_directory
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
        sources = job.model, job.inputs.given
        directory = None if output_dir is None else prepare_directory(output_dir, *sources)
        scores = job.score(runner, progress, purpose=Purpose.COMPARING, tolerance=tolerance)
        feed = job.feed(runner, (scores and scores.worst_sample) or 0)
        progress("Running the baseline", 0.05)
        model = ModelUnderTest(runner, feed, tolerance, fixed_timeout)
        result = _describe(model, _test_levels(model, progress), scores)
        if result.first_level:
            progress("Searching for culprits", 0.3)
            result = _with_culprits(model, result)
            progress("Finding the place", 0.6)
            if wrong := newly_wrong(result.levels):
                with open_reference(runner.folder) as reference:
                    result = _with_places(model, reference, wrong, result)
        with staged(directory) if directory else nullcontext() as staging:
            if result.first_level and (directory or result.failure):
                progress("Cutting the model down", 0.8)
                found = make_reproducer(model, result, directory, staging)
                result = replace(result, reproducer=found)
            if directory and staging:
                runner.warnings += earlier_files(directory, staging, reproducer.FILE_NAMES)
            result = replace(result, warnings=list(dict.fromkeys(runner.warnings)))
            if staging:
                write_atomically(staging / FILE_NAME, json.dumps(as_json(result)))
    return result


def _test_levels(model: ModelUnderTest, progress: Progress) -> list[LevelResult]:
    """Test every level, and again on the user's own file if that differs from the working copy."""
    levels = [against_itself(model.baseline)]
    names = model.runner.levels[1:]
    for done, name in enumerate(names):
        progress(f"Comparing {name}", 0.1 + 0.2 * done / len(names))
        levels.append(found := model.test(name))
        model.expects_hang |= found.failure is not None and found.failure.kind == "hang"
    if not model.on_file and model.test_file(names[-1]).verdict != levels[-1].verdict:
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
        level = model.runner.levels[model.runner.levels.index(first) - 1]
    else:
        result = replace(result, culprits=culprits, alternatives=search.alternatives(culprits))
        if first != level and model.test(first, culprits).faulty:
            warnings.append(
                f"The culprits are those of level {level}. Level {first} stays wrong without them, "
                "so they are not its cause: the error may be rounding near the tolerance."
            )
    verified = model.confirm(level, result.culprits)
    if not verified:
        warnings.append(
            "The workaround failed when it was tried again in a fresh process: the fault comes "
            "and goes, and the culprits may be wrong."
        )
    lines = reproducer.workaround_lines(result.model, model.settings(level, result.culprits))
    return replace(result, workaround=Workaround(level, result.culprits, lines, verified))


def _with_places(
    model: ModelUnderTest, reference: Evaluate, wrong: dict[str, list[str]], result: CheckResult
) -> CheckResult:
    runner = model.runner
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
    for level, outputs in wrong.items():
        try:
            saved = model.save("disable", "before"), model.save(level, "after")
            pair = Pair(model, *saved, history, level, folded)
            for place in find_places(model, reference, pair, outputs):
                places.setdefault(place.tensor, place)
        except NotObservableError as error:
            runner.warnings.append(f"The place of the fault at {level} is unknown: {error}.")
    found = list(places.values())
    if found and all(place.origin in ("inherited", "rounding") for place in found):
        runner.warnings.append(
            "No rewrite is out of tolerance by itself: the model amplifies their rounding, as "
            "quantizers and comparisons do. Other inputs may name other culprits."
        )
    differing = (p.tensor for p in found if p.level == result.first_level and not p.total.same)
    return replace(result, places=found, first_tensor=next(differing, None))
