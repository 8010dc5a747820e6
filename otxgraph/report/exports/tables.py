"""The result's tables as CSV."""

import csv
import io
import json
from collections.abc import Sequence

from otxgraph.analysis.results.records import Record
from otxgraph.report.page.view import View
from otxgraph.report.text import printable

_TABLES = "levels gains by_optimizer rewrites clusters kernels op_times roofline missed".split()
_FORMULA_STARTS = ("=", "+", "-", "@")
_BOM = "\ufeff"  # Excel reads UTF-8 only after it.


def as_csv(view: View) -> dict[str, str]:
    """One file for each table that has rows."""
    result = view.result
    tables = {name: result[name] for name in _TABLES}
    tables["rewrites"] = [
        row | {side: [node["name"] for node in row[side]] for side in ("before", "after")}
        for row in result["rewrites"]
    ]
    tables |= {"outputs": result["outputs"]["differences"], "nodes": _nodes(view)}
    return {f"{name}.csv": _BOM + csv_text(rows) for name, rows in tables.items() if rows}


def _nodes(view: View) -> list[Record]:
    return [
        {
            "level": level,
            "name": name,
            "op": node["op"],
            "time_us": view.times(level).get(name),
            "origins": view.origin_names(level, name),
        }
        for level in view.levels
        for name, node in view.graph(level).nodes(data=True)
    ]


def csv_text(rows: Sequence[Record]) -> str:
    """Records as a table in which names stay text. Nested keys are joined by dots."""
    flat = [_flatten(row) for row in rows]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(dict.fromkeys(key for row in flat for key in row)))
    writer.writeheader()
    writer.writerows(flat)
    return buffer.getvalue()


def _flatten(row: Record, prefix: str = "") -> Record:
    cells: Record = {}
    for key, value in row.items():
        if isinstance(value, dict):
            cells |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple):
            plain = json.dumps(value, ensure_ascii=False)
            cells[prefix + key] = plain if printable(plain) == plain else json.dumps(value)
        elif isinstance(value, str):
            # A spreadsheet would run it as a formula, quoted or not.
            guard = "'" * value.lstrip().startswith(_FORMULA_STARTS)
            cells[prefix + key] = guard + printable(value)
        else:
            cells[prefix + key] = value
    return cells
