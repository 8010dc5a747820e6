"""``check``: whether optimization breaks a model, which optimizers do it, and where."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

from otxgraph.analysis.culprits import Search
from otxgraph.analysis.diff.rewrites import find_steps
from otxgraph.analysis.outputs import Tolerance
from otxgraph.analysis.results.check import Check, LevelResult, Place, Workaround
from otxgraph.analysis.results.records import member_record
from otxgraph.common.errors import MachineError, OtxgraphError
from otxgraph.common.files import StrPath, earlier_files, staged, write_atomically
from otxgraph.model.optimizers import RULES
from otxgraph.model.randomness import random_nodes
from otxgraph.report.reproducer import FILE_NAMES as REPRODUCER_FILES
from otxgraph.report.reproducer import workaround_lines
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.runner import Progress, open_runner, silent
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.tasks.workflows.accuracy import score_levels
from otxgraph.tasks.workflows.task import task_inputs, task_options
from otxgraph.workflows.check.model_under_test import NotObservableError, Subject
from otxgraph.workflows.check.pairing import make_pair
from otxgraph.workflows.check.places import find_places
from otxgraph.workflows.check.reference import Referee
from otxgraph.workflows.check.reproduce import make_reproducer, prepare_directory
from otxgraph.workflows.diff.run import record_levels
from otxgraph.workflows.outputs import feed_for

FILE_NAME = "check.json"


def check(
    model: StrPath,
    *,
    provider: str = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: StrPath | Mapping[str, Any] | None = None,
    seed: int = 0,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    int_atol: int = 0,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Check:
    """Compare every level with ``disable``, and trace any fault to its optimizers and its place.

    Arguments not listed here are those of :func:`otxgraph.explain`.

    Args:
        model: With an :class:`otxgraph.Model`, its whole dataset runs at every level, and the
            search is about the sample that fails or differs most.
        timeout: Seconds after which a session counts as hung. If None, 300 for the baseline, and
            for the others 50 times what the baseline took, but at least 20.
        rtol: Relative tolerance of floats. If None, it suits the dtype.
        atol: Absolute tolerance of floats. If None, it suits the dtype and the tensor's scale.
        int_atol: By how much integers may be off.
        output_dir: Where to write ``check.json`` and a reproducer. Nothing is written if None.

    Raises:
        OtxgraphError: The model or an argument is unusable, or the baseline does not run.
    """
    limit = DEFAULT_TIMEOUT_S if timeout is None else timeout
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, limit, custom_ops
    )
    options = task_options(model, options)
    tolerance = Tolerance(rtol, atol, int_atol)
    progress("Reading the model", 0)
    with open_runner(model, options) as runner:
        directory = None if output_dir is None else prepare_directory(output_dir, model, inputs)
        dataset = score_levels(model, runner, progress=progress, tolerance=tolerance)
        given = task_inputs(model, runner, inputs, dataset)
        feed = feed_for(runner, InputOptions(dims or {}, shapes or {}, given, seed))
        progress("Running the baseline", 0.05)
        subject = Subject(runner, feed, tolerance, timeout is not None)
        levels = _survey(subject, progress)
        result = _describe(subject, levels)
        result._dataset = dataset
        fault = next((level for level in levels if level.faulty), None)
        if fault:
            progress("Searching for culprits", 0.3)
            _find_culprits(subject, levels, result)
            progress("Finding the place", 0.6)
            if wrong := _wrong_outputs(levels):
                with Referee(subject) as referee:
                    _find_places(subject, referee, wrong, result)
        with staged(directory) if directory else nullcontext() as staging:
            if fault and (directory or fault.failure):
                progress("Cutting the model down", 0.8)
                result.reproducer = make_reproducer(subject, fault, result, directory, staging)
            if directory and staging:
                result.warnings.extend(earlier_files(directory, staging, REPRODUCER_FILES))
            result.warnings[:] = dict.fromkeys(result.warnings)
            if staging:
                write_atomically(staging / FILE_NAME, json.dumps(result.to_dict()))
    return result


def _survey(subject: Subject, progress: Progress) -> list[LevelResult]:
    """Every level. The user's own file has the last word, where the working copy differs."""
    levels = [subject.own]
    names = subject.runner.worker.description["levels"][1:]
    for done, name in enumerate(names):
        progress(f"Comparing {name}", 0.1 + 0.2 * done / len(names))
        levels.append(found := subject.test(name))
        subject.hasty |= found.failure is not None and found.failure.kind == "hang"
    if not subject.on_file and subject.test_file(names[-1]).verdict != levels[-1].verdict:
        subject.on_file = True
        subject.runner.warnings.append(
            "The result depends on the file's node names or on where its weights are stored, "
            "or it varies from one session to the next."
        )
        return _survey(subject, progress)
    return levels


def _describe(subject: Subject, levels: list[LevelResult]) -> Check:
    runner = subject.runner
    fault = next((level for level in levels if level.faulty), None)
    environment = runner.environment()
    environment.provider_options |= subject.spec("disable").provider_options
    runner.warnings.extend(_blind_spots(levels))
    return Check(
        model=runner.model.label,
        verdict=(fault or subject.own).verdict,
        environment=environment,
        inputs=subject.feed.inputs,
        assumed=subject.feed.assumed,
        _levels=levels,
        first_level=fault.level if fault else None,
        failure=fault.failure if fault else None,
        unstable=[name for name in subject.baseline if name in subject.unstable],
        random_nodes=[member_record(node) for node in random_nodes(runner.model.graph)],
        warnings=runner.warnings,
    )


def _blind_spots(levels: list[LevelResult]) -> Iterable[str]:
    """Outputs whose match says little."""
    same = {name: found for name, found in levels[-1].outputs.items() if found.same}
    spots = {
        "mostly NaN or infinity even at disable. Give real values with --inputs": [
            name for name, c in same.items() if c.baseline_nan + c.baseline_inf > c.elements / 2
        ],
        "empty. Give other sizes with --dim, or real values with --inputs": [
            name for name, c in same.items() if c.shape and not c.elements
        ],
        "within the absolute tolerance of zero. Lower --atol": [
            name for name, c in same.items() if not c.identical and (c.largest or 0) < (c.atol or 0)
        ],
    }
    for problem, names in spots.items():
        if names:
            more = f" and {len(names) - 1} more" * (len(names) > 1)
            yield f"The match of {names[0]}{more} says little: the output is {problem}."


def _find_culprits(subject: Subject, levels: list[LevelResult], result: Check) -> None:
    """At the highest level with a fault: ``all``, unless a later optimizer hides the fault."""
    faults = [level for level in levels if level.faulty]
    level = faults[-1].level
    if not subject.hasty:  # A second run doubles the cost of each trial, and is seldom needed.
        subject.runs = 1
        subject.runs = 1 if subject.test(level).faulty else 2
    search = Search(
        subject.trials.optimizers(level),
        RULES,
        lambda disabled: not subject.test(level, disabled).faulty,
        lambda disabled: subject.trials.fired(
            subject.spec(level, disabled), subject.limit_s(subject.hasty)
        ),
    )
    culprits = search.culprits()
    if culprits is None:
        result.warnings.append(
            f"Level {level} stays wrong with every optimizer disabled, so the cause is something "
            "that cannot be disabled by name."
        )
        level = levels[levels.index(faults[0]) - 1].level
    else:
        result.culprits, result.alternatives = culprits, search.alternatives(culprits)
        first = faults[0].level
        if first != level and subject.test(first, culprits).faulty:
            result.warnings.append(
                f"The culprits are those of level {level}. Level {first} stays wrong without them, "
                "so they are not its cause: the error may be rounding near the tolerance."
            )
    verified = subject.confirm(level, result.culprits)
    if not verified:
        result.warnings.append(
            "The workaround failed when it was tried again in a fresh process: the fault comes "
            "and goes, and the culprits may be wrong."
        )
    lines = workaround_lines(result.model, asdict(subject.spec(level, result.culprits)))
    result.workaround = Workaround(level, result.culprits, lines, verified)


def _wrong_outputs(levels: list[LevelResult]) -> dict[str, list[str]]:
    """The outputs that each level is the first to spoil."""
    wrong: dict[str, list[str]] = {}
    for level in levels[1:]:
        known = {name for names in wrong.values() for name in names}
        if names := [n for n, found in level.outputs.items() if not found.same and n not in known]:
            wrong[level.level] = names
    return wrong


def _find_places(
    subject: Subject, referee: Referee, wrong: dict[str, list[str]], result: Check
) -> None:
    worker = subject.runner.worker
    usual, worker.timeout = worker.timeout, subject.limit_s()
    try:
        steps = find_steps(record_levels(subject.runner, silent)[0])
    except MachineError:
        raise
    except OtxgraphError as error:  # Such as a provider that compiles the graph.
        result.warnings.append(f"The place of the fault is unknown. {error}")
        return
    finally:
        worker.timeout = usual
    order = [level.level for level in result._levels]
    folded = "ConstantFolding" in set(result.culprits).union(*result.alternatives.values())
    places: dict[str, Place] = {}
    for name, outputs in wrong.items():
        so_far = [step for step in steps if order.index(step.target) <= order.index(name)]
        try:
            pair = make_pair(subject, name, so_far, folded)
            for place in find_places(subject, referee, name, pair, so_far, outputs):
                places.setdefault(place.tensor, place)
        except NotObservableError as error:
            result.warnings.append(f"The place of the fault at {name} is unknown: {error}.")
    result._places = list(places.values())
    if places and all(place.origin in ("inherited", "rounding") for place in places.values()):
        result.warnings.append(
            "No rewrite is out of tolerance by itself: the model amplifies their rounding, as "
            "quantizers and comparisons do. Other inputs may name other culprits."
        )
    first = (p for p in result._places if p.level == result.first_level and not p.total.same)
    result.first_tensor = next((place.tensor for place in first), None)
