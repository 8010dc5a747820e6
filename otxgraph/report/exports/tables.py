"""The result's tables as CSV."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from otxgraph.common.rows import as_json
from otxgraph.report.page.view import View
from otxgraph.report.text import printable

_TABLES = """levels gains by_optimizer rewrites clusters kernels hot_spots modules op_times roofline
    missed""".split()
# What a row is about goes before its figures.
_FIRST_COLUMNS = {
    "gains": "level kind optimizers sites gain_us low_us high_us verdict",
    "by_optimizer": "optimizers sites",
    "clusters": "anchor op scope nodes elementwise",
    "kernels": "node kind name duration_us bytes level",
}
_FORMULA_STARTS = ("=", "+", "-", "@")
_BOM = "\ufeff"  # Excel reads UTF-8 only after it.


def as_csv(view: View) -> dict[str, str]:
    """One file for each table that has rows."""
    tables = {name: as_json(getattr(view.result, name)) for name in _TABLES}
    for row in tables["rewrites"]:
        row |= {side: [node["name"] for node in row[side]] for side in ("before", "after")}
    tables |= {"outputs": as_json(view.result.outputs.differences), "nodes": [*_nodes(view)]}
    return {
        f"{name}.csv": _BOM + csv_text(rows, _FIRST_COLUMNS.get(name, "").split())
        for name, rows in tables.items()
        if rows
    }


def _nodes(view: View) -> Iterator[dict[str, object]]:
    for level, graph in view.history.graphs.items():
        times = view.times(level)
        for name, node in graph.by_name.items():
            row = {"level": level, "name": name, "op": node.op, "time_us": times.get(name)}
            yield row | {"origins": view.origin_names(level, name)}


def csv_text(rows: Sequence[Mapping[str, object]], first: Sequence[str] = ()) -> str:
    """JSON rows as a table in which names stay text. Nested keys are joined by dots."""
    flat = [_flatten(row) for row in rows]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(dict.fromkeys(chain(first, *flat))))
    writer.writeheader()
    writer.writerows(flat)
    return buffer.getvalue()


def _flatten(row: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    cells: dict[str, object] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            cells |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple):
            plain = json.dumps(value, ensure_ascii=False)
            cells[prefix + key] = plain if printable(plain) == plain else json.dumps(value)
        elif isinstance(value, str):
            # A spreadsheet would run it as a formula, quoted or not.
            guard = "'" if value.lstrip().startswith(_FORMULA_STARTS) else ""
            cells[prefix + key] = guard + printable(value)
        else:
            cells[prefix + key] = value
    return cells
