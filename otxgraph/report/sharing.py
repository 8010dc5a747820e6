"""What goes into a file that is sent to other people: no path names a home folder."""

import os
import re

from msgspec.structs import replace

from otxgraph.analysis.attribution.pair_rows import PairRow
from otxgraph.analysis.attribution.rows import ExplanationResult
from otxgraph.analysis.rows import EnvironmentRow, InputRow
from otxgraph.capture.scores import DatasetScores

# A capture may come from another user and system, so the usual places count as well as our own.
_HOMES = r"/(?:var/)?home/[^/]+|/Users/[^/]+|/root|[A-Za-z]:[\\/]Users[\\/][^\\/]+"


def from_home(text: str) -> str:
    """With ``~`` in place of a home folder at the start of any path."""
    own = os.path.expanduser("~").rstrip("/\\")
    homes = f"{re.escape(own)}|{_HOMES}" if own else _HOMES
    return re.sub(rf"(?<![\w./\\-])(?:{homes})(?=[/\\])", "~", text)


def without_home(result: ExplanationResult) -> ExplanationResult:
    """Only what can hold a file's path is changed: a node may well be called ``/root/Conv``."""
    failure, dataset, pair = result.failure, result.dataset, result.pair
    return replace(
        result,
        model=from_home(result.model),
        other=result.other and from_home(result.other),
        environment=_environment(result.environment),
        inputs=_inputs(result.inputs),
        pair=pair and _pair(pair),
        failure=replace(failure, message=from_home(failure.message)) if failure else None,
        dataset=_dataset(dataset) if dataset else None,
        warnings=list(map(from_home, result.warnings)),
    )


def _environment(environment: EnvironmentRow) -> EnvironmentRow:
    options = {key: from_home(value) for key, value in environment.provider_options.items()}
    config = {key: from_home(value) for key, value in environment.session.config.items()}
    session = replace(environment.session, config=config)
    return replace(environment, provider_options=options, session=session)


def _inputs(inputs: list[InputRow]) -> list[InputRow]:
    return [replace(fed, values=from_home(fed.values)) for fed in inputs]


def _pair(pair: PairRow) -> PairRow:
    return replace(
        pair,
        environment=_environment(pair.environment),
        inputs=_inputs(pair.inputs),
        problem=pair.problem and from_home(pair.problem),
    )


def _dataset(scores: DatasetScores) -> DatasetScores:
    unreadable = {from_home(file): from_home(why) for file, why in scores.unreadable.items()}
    worst_name = scores.worst_name and from_home(scores.worst_name)
    return replace(scores, unreadable=unreadable, worst_name=worst_name)
