"""``conformance``: ONNX's own test suite, at every level."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase

from otxgraph.analysis import conformance
from otxgraph.analysis.conformance import OUTCOMES, CaseResult, ConformanceResult, Trial
from otxgraph.analysis.culprits import Search
from otxgraph.analysis.determinism import random_nodes, run_baseline
from otxgraph.analysis.outputs import Mismatch
from otxgraph.analysis.rows import EnvironmentRow
from otxgraph.common import files
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.progress import Progress
from otxgraph.common.rows import as_json
from otxgraph.model.convert import name_nodes, to_graph
from otxgraph.model.optimizers import RULES
from otxgraph.model.suite import list_cases, needs_download, open_case
from otxgraph.report.junit import junit_xml
from otxgraph.runtime.client import Worker
from otxgraph.runtime.inputs.feed import npz_bytes
from otxgraph.runtime.providers import Purpose
from otxgraph.runtime.refusals import refusal
from otxgraph.runtime.runner import Runner
from otxgraph.runtime.specs import RunOptions
from otxgraph.runtime.trials import Trials, patience

FILE_NAMES = JSON_FILE, JUNIT_FILE = "conformance.json", "junit.xml"


@dataclass(frozen=True)
class Selection:
    """Which cases to run. The fields are the arguments of :func:`otxgraph.conformance`."""

    kinds: Sequence[str]
    include: Sequence[re.Pattern[str]]
    exclude: Sequence[re.Pattern[str]]
    download: bool

    def cases(self) -> list[tuple[TestCase, str]]:
        """Each included case, with the reason if it is excluded."""
        found = [
            (case, self._exclusion(case))
            for case in list_cases(self.kinds)
            if not self.include or any(pattern.search(case.name) for pattern in self.include)
        ]
        if all(reason for _, reason in found):
            raise OtxgraphError(
                "No case is left to run. Loosen --include or --exclude: they are regular "
                "expressions, searched in names such as test_conv_with_strides_padding."
            )
        return found

    def _exclusion(self, case: TestCase) -> str:
        if pattern := next((p.pattern for p in self.exclude if p.search(case.name)), None):
            return f"matches --exclude {pattern}"
        return "needs a download (--download)" if needs_download(case) and not self.download else ""


def run_conformance(
    selection: Selection,
    options: RunOptions,
    junit: files.StrPath | None,
    output_dir: files.StrPath | None,
    progress: Progress,
) -> ConformanceResult:
    """One worker runs all cases. It starts again after a crash or a hang."""
    directory = None if output_dir is None else files.make_directory(output_dir)
    if junit is not None:
        files.require_replaceable(junit)
        files.make_directory(Path(junit).parent)
    with (
        files.temporary_folder() as folder,
        Worker(options, folder) as worker,
        Runner(options, folder, worker) as runner,
    ):
        trials = Trials(runner)
        environment = EnvironmentRow.of(runner.environment(Purpose.COMPARING))
        progress("Building the cases", 0)
        selected, cases = selection.cases(), []
        for done, (test, reason) in enumerate(selected):
            progress("Running the cases", done / len(selected))
            excluded = CaseResult(test.name, test.kind, "excluded", reason)
            cases.append(excluded if reason else _CaseRun(runner, trials, test).run(directory))
    result = ConformanceResult(
        onnx_version=onnx.__version__,
        environment=environment,
        levels=runner.levels,
        counts={each: sum(case.outcome == each for case in cases) for each in OUTCOMES},
        cases=cases,
        warnings=runner.warnings,
    )
    if directory:
        text = json.dumps(as_json(result))
        files.write_together(directory, {JSON_FILE: text, JUNIT_FILE: junit_xml(result)})
    if junit:
        files.write_atomically(junit, junit_xml(result))
    return result


class _CaseRun:
    def __init__(self, runner: Runner, trials: Trials, test: TestCase) -> None:
        self._runner, self._trials, self._test = runner, trials, test
        self._start, self._case = time.monotonic(), open_case(test)
        self._model = self._case.model.SerializeToString()
        path = runner.folder / "case.onnx"
        path.write_bytes(self._model)
        self._spec = runner.spec_of(path, purpose=Purpose.COMPARING)

    def run(self, directory: Path | None) -> CaseResult:
        tried = {"disable": self._try("disable", None)}
        baseline_s = time.monotonic() - self._start

        def limit_s() -> float:
            hung = any(trial.status == "hang" for trial, _ in tried.values())
            return min(self._runner.options.timeout, patience(baseline_s, hung))

        def repairs(level: str, disabled: tuple[str, ...]) -> bool:
            return self._try(level, limit_s(), disabled)[0].status == "pass"

        for level in self._runner.levels[1:]:
            tried[level] = self._try(level, limit_s())
        differs = any(mismatch for _, mismatch in tried.values())
        random_ops = self._random_ops() if differs else []
        result = conformance.sort_case(self._test.name, self._test.kind, tried, random_ops)
        culprits = None
        if result.outcome == "broken":
            level = [name for name, trial in result.levels.items() if trial.status != "pass"][-1]
            search = Search(self._trials.optimizers(level), RULES, partial(repairs, level))
            culprits = search.culprits()
            if directory:
                self._save(directory / "broken" / result.name)
        seconds = round(time.monotonic() - self._start, 4)
        return msgspec.structs.replace(result, culprits=culprits or [], seconds=seconds)

    def _try(
        self, level: str, limit_s: float | None, disabled: tuple[str, ...] = ()
    ) -> tuple[Trial, Mismatch | None]:
        spec, test = replace(self._spec, level=level, disabled=disabled), self._test
        try:
            for inputs, expected in self._case.data:
                for outputs in self._trials.run(spec, inputs, 2, limit_s):
                    if found := conformance.first_mismatch(expected, outputs, test.rtol, test.atol):
                        return found
        except WorkerError as error:
            return _failed(error), None
        return Trial("pass"), None

    def _random_ops(self) -> list[str]:
        """The random operators of a case, if its runs do differ from each other."""
        model = onnx.ModelProto.FromString(self._model)
        graph = to_graph(model, name_nodes(model))
        ops = list(dict.fromkeys(node.op for node in random_nodes(graph)))
        run = partial(self._trials.run, self._spec, self._case.data[0][0])
        with suppress(WorkerError):  # Its trial at disable has the failure.
            if ops and not run_baseline(graph, run).deterministic:
                return ops
        return []

    def _save(self, folder: Path) -> None:
        """Write what `otxgraph check` needs to find the place."""
        inputs, _ = self._case.data[0]
        tensors = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
        files.write_together(folder, {"model.onnx": self._model, "inputs.npz": npz_bytes(tensors)})


def _failed(error: WorkerError) -> Trial:
    if error.kind != "error":
        return Trial("crash" if error.kind == "crash" else "hang", str(error))
    reason = refusal(str(error))
    return Trial("unsupported", reason) if reason else Trial("error", str(error))
