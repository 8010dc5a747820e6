"""``conformance``: ONNX's own test suite, at every level."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase

from otxgraph.analysis.culprits import Search
from otxgraph.analysis.outputs import Tolerance, compare
from otxgraph.analysis.results.conformance import CaseResult, Conformance, Trial, sort_case
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import (
    StrPath,
    make_directory,
    staged,
    temporary_folder,
    write_atomically,
)
from otxgraph.model.convert import name_nodes, to_graph
from otxgraph.model.optimizers import RULES
from otxgraph.model.randomness import random_nodes
from otxgraph.model.suite import Case, list_cases, needs_download, open_case
from otxgraph.report.junit import junit_xml
from otxgraph.runtime.client import Worker
from otxgraph.runtime.inputs.feed import npz_bytes
from otxgraph.runtime.probe import write_probe
from otxgraph.runtime.providers import choose_provider
from otxgraph.runtime.refusals import refusal
from otxgraph.runtime.runner import Progress, describe_machine, silent
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions, SessionSpec
from otxgraph.runtime.trials import Trials, Values, exact_options, patience

DEFAULT_KINDS = ("node", "simple")

FILE_NAMES = JSON_FILE, JUNIT_FILE = "conformance.json", "junit.xml"

_DRAWS = 16
_BFLOAT16_RTOL = 2**-6  # As ONNX's own runner allows.


def conformance(
    *,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    kinds: str | Sequence[str] = DEFAULT_KINDS,
    download: bool = False,
    provider: str = "auto",
    device_id: int = 0,
    provider_options: Mapping[str, str] | None = None,
    threads: int = 1,
    python: str | None = None,
    custom_ops: Sequence[StrPath] = (),
    timeout: float = DEFAULT_TIMEOUT_S,
    junit: StrPath | None = None,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Conformance:
    """Run the installed onnx's backend tests at every level, and sort each case.

    Arguments not listed here are those of :func:`otxgraph.explain`.

    Args:
        include: Regular expressions. If any are given, only cases whose names match one are run.
        exclude: Regular expressions. Cases that match one are listed as excluded.
        kinds: Parts of the suite: ``node``, ``simple``, ``real``.
        download: Fetch the cases that onnx does not ship. Otherwise they are excluded.
        junit: A file for the results as JUnit XML.
        output_dir: For ``conformance.json``, ``junit.xml`` and each broken case's model and inputs.

    Raises:
        OtxgraphError: An argument is unusable, or no case is left to run.
    """
    options = RunOptions(
        provider, device_id, provider_options or {}, threads, python, timeout, custom_ops
    )
    wanted, unwanted = _patterns("--include", include), _patterns("--exclude", exclude)
    directory = None if output_dir is None else make_directory(output_dir)
    if junit is not None:
        if os.path.isdir(junit):
            raise OtxgraphError(f"--junit {junit}: is a directory. Name a file.")
        make_directory(Path(junit).parent)
    with temporary_folder() as folder, Worker(options, folder) as worker:
        runner = _Runner(worker, options, folder)
        progress("Building the cases", 0)
        cases = list_cases(_several(kinds) or DEFAULT_KINDS)
        cases = [c for c in cases if not wanted or any(p.search(c.name) for p in wanted)]
        reasons = [_exclusion(case, unwanted, download) for case in cases]
        if all(reasons):
            raise OtxgraphError(
                "No case is left to run. Loosen --include or --exclude: they are regular "
                "expressions, searched in names such as test_conv_with_strides_padding."
            )
        results = []
        for done, (case, reason) in enumerate(zip(cases, reasons, strict=True)):
            progress("Running the cases", done / len(cases))
            excluded = CaseResult(case.name, case.kind, "excluded", reason)
            results.append(excluded if reason else runner.run(case, directory))
    result = Conformance(
        onnx.__version__, runner.environment, runner.levels, runner.warnings, results
    )
    record = result.to_dict()
    if directory:
        with staged(directory) as staging:
            write_atomically(staging / JSON_FILE, json.dumps(record))
            write_atomically(staging / JUNIT_FILE, junit_xml(record))
    if junit:
        write_atomically(junit, junit_xml(record))
    return result


def _several(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def _patterns(flag: str, texts: str | Sequence[str]) -> list[re.Pattern[str]]:
    try:
        return [re.compile(text) for text in _several(texts)]
    except re.error as error:
        raise OtxgraphError(
            f"{flag} {error.pattern!s}: is not a regular expression ({error.msg}). "
            "Write .* for any text."
        ) from error


def _exclusion(case: TestCase, unwanted: Sequence[re.Pattern[str]], download: bool) -> str:
    if pattern := next((p.pattern for p in unwanted if p.search(case.name)), None):
        return f"matches --exclude {pattern}"
    return "needs a download (--download)" if needs_download(case) and not download else ""


class _Runner:
    """One worker for all cases, which starts again after a crash or a hang."""

    def __init__(self, worker: Worker, options: RunOptions, folder: Path) -> None:
        self.warnings: list[str] = []
        probe = write_probe(folder)
        provider = choose_provider(worker, probe, options, self.warnings)
        provider = replace(provider, options=exact_options(provider))
        self.levels: list[str] = worker.description["levels"]
        self.environment = msgspec.structs.replace(
            describe_machine(),
            ort_version=worker.description["version"],
            provider=provider.name,
            provider_options=provider.effective | provider.options,
            threads=options.threads,
        )
        self._timeout = options.timeout
        self._trials = Trials(worker, probe, provider)
        self._spec = SessionSpec(
            str(folder / "case.onnx"),
            provider=provider.name,
            provider_options=provider.options,
            threads=options.threads,
            custom_ops=tuple(map(os.path.abspath, options.custom_ops)),
        )

    def run(self, test: TestCase, directory: Path | None) -> CaseResult:
        start, case = time.monotonic(), open_case(test)
        write_atomically(self._spec.path, case.model.SerializeToString())
        levels = {self.levels[0]: self._try(test, case, self.levels[0], None)}
        baseline_s = time.monotonic() - start

        def limit_s() -> float:
            hung = any(trial.status == "hang" for trial in levels.values())
            return min(self._timeout, patience(baseline_s, hung))

        for level in self.levels[1:]:
            levels[level] = self._try(test, case, level, limit_s())
        if any(trial.status == "differs" for trial in levels.values()) and (
            ops := self._draws(case)
        ):
            drawn = Trial("random", f"its values are drawn at random by {ops}")
            levels = {
                level: drawn if trial.status == "pass" or "off by" in trial.detail else trial
                for level, trial in levels.items()
            }
        result = sort_case(test.name, test.kind, levels)
        if result.outcome == "broken":
            level = [name for name, trial in levels.items() if trial.status != "pass"][-1]
            search = Search(
                self._trials.optimizers(level),
                RULES,
                lambda disabled: self._try(test, case, level, limit_s(), disabled).status == "pass",
            )
            result.culprits = search.culprits() or []
            if directory:
                _save(case, directory / "broken" / test.name)
        result.seconds = round(time.monotonic() - start, 4)
        return result

    def _try(
        self,
        test: TestCase,
        case: Case,
        level: str,
        limit_s: float | None,
        disabled: tuple[str, ...] = (),
    ) -> Trial:
        spec = replace(self._spec, level=level, disabled=disabled)
        for inputs, expected in case.data:
            attempt = self._trials.attempt(spec, inputs, 2, limit_s)
            if failure := attempt.failure:
                message = failure.message
                if failure.kind != "error":
                    return Trial("crash" if failure.kind == "crash" else "hang", message)
                reason = refusal(message)
                return Trial("unsupported", reason) if reason else Trial("error", message)
            for outputs in attempt.runs:
                if detail := _mismatch(test, expected, outputs):
                    return Trial("differs", detail)
        return Trial("pass")

    def _draws(self, case: Case) -> str:
        """The random operators of a case, if its runs do differ from each other."""
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        ops = dict.fromkeys(node.op for node in random_nodes(to_graph(model, name_nodes(model))))
        runs = self._trials.attempt(self._spec, case.data[0][0], _DRAWS).runs if ops else []
        varies = any(not compare(runs[0][name], v).identical for r in runs for name, v in r.items())
        return ", ".join(ops) if varies else ""


def _mismatch(test: TestCase, expected: Values, outputs: Values) -> str:
    for name, want in expected.items():
        coarse = isinstance(want, np.ndarray) and want.dtype.name == "bfloat16"
        rtol = max(test.rtol, _BFLOAT16_RTOL) if coarse else test.rtol
        found = compare(want, outputs[name], Tolerance(rtol, test.atol))
        if not found.same:
            slight = ", within `check`'s default tolerance" * compare(want, outputs[name]).same
            return f"output {name}: {found.detail}{slight}"
    return ""


def _save(case: Case, folder: Path) -> None:
    """What `otxgraph check` needs to find the place."""
    inputs: dict[str, Any] = case.data[0][0]
    tensors = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    with staged(folder) as staging:
        write_atomically(staging / "model.onnx", case.model.SerializeToString())
        write_atomically(staging / "inputs.npz", npz_bytes(tensors))
