"""``conformance`` and its result."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Unpack

from otxgraph.analysis.conformance import ConformanceResult
from otxgraph.capture.records import Environment
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.progress import Progress, silent
from otxgraph.common.rows import as_json
from otxgraph.report.frames import DataFrame, PublicResult, frame
from otxgraph.runtime.deployed import SessionArguments, deployed
from otxgraph.runtime.specs import DEFAULT_TIMEOUT_S, RunOptions
from otxgraph.workflows.conformance import Selection, run_conformance

DEFAULT_KINDS = ("node", "simple")


@dataclass(frozen=True)
class Conformance(PublicResult):
    """ONNX's test suite on one ORT build and provider.

    Attributes:
        onnx_version: Whose cases they are.
        environment: The ORT version, provider and machine.
        levels: Those that were run.
        warnings: What to know before relying on the result.
    """

    onnx_version: str
    environment: Environment = field(repr=False)
    levels: list[str]
    warnings: list[str]
    _result: ConformanceResult = field(repr=False)

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each outcome."""
        return dict(as_json(self._result.counts))

    @property
    def cases(self) -> DataFrame:
        """One row per case, with its status at each level."""
        rows = (
            as_json(case) | {level: trial.status for level, trial in case.levels.items()}
            for case in self._result.cases
        )
        return frame(
            rows, " ".join(["name kind outcome reason first_level culprits", *self.levels])
        )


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
    **session: Unpack[SessionArguments],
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
    options = deployed(options, **session)
    patterns = _patterns("--include", include), _patterns("--exclude", exclude)
    selection = Selection(_several(kinds) or DEFAULT_KINDS, *patterns, download)
    found = run_conformance(selection, options, junit, output_dir, progress)
    return Conformance(found.onnx_version, found.environment, found.levels, found.warnings, found)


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
