"""What the results have in common: JSON records, tables, and HTML for notebooks."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.capture.records import Input
from otxgraph.capture.scores import DatasetScores
from otxgraph.model.graph import Node

if TYPE_CHECKING:
    import pandas as pd

SCHEMA = 1
ESTIMATE_COLUMNS = "gain_us low_us high_us verdict"
Record = dict[str, Any]


def frame(records: Iterable[Record], columns: str) -> "pd.DataFrame":
    """A table that has its columns even with no rows. Missing figures are NaN."""
    import pandas as pd

    table = pd.DataFrame(list(records), columns=columns.split())
    figures = [name for name in table.columns if name.endswith(("_us", "_before", "_after"))]
    return table.astype(dict.fromkeys(figures, "float64"))


def input_records(inputs: list[Input]) -> list[Record]:
    return [msgspec.structs.asdict(fed) | {"shape": list(fed.shape)} for fed in inputs]


def levels_frame(records: list[Record]) -> "pd.DataFrame":
    table = frame(records, " ".join(name for name in records[0] if name != "percentiles_us"))
    return table.assign(percentiles_us=[record["percentiles_us"] for record in records])


def dataset_frame(scores: DatasetScores | None) -> "pd.DataFrame | None":
    if scores is None:
        return None
    records = msgspec.to_builtins(scores.levels)
    return frame(records, " ".join(records[0]))


def member_record(node: Node) -> Record:
    return {"name": node.name, "op": node.op, "domain": node.domain}


def rewrite_record(rewrite: Rewrite) -> Record:
    return {
        "level": rewrite.level,
        "kind": rewrite.kind,
        "optimizers": list(rewrite.optimizers),
        "scope": rewrite.scope,
        "before": [member_record(node) for node in rewrite.before],
        "after": [member_record(node) for node in rewrite.after],
        "shared": [member_record(node) for node in rewrite.shared],
        "evidence": rewrite.evidence,
        "certain": rewrite.certain,
    }


def as_html(result: object) -> str:
    """Looked up by name, since analysis does not depend on report."""
    return str(importlib.import_module("otxgraph.report.notebook").as_html(result))
