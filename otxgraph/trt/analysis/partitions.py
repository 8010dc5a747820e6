"""What a provider that compiles nodes took of a graph, and what fell back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from otxgraph.analysis.results.records import SCHEMA, Record, frame
from otxgraph.model.graph import Graph

if TYPE_CHECKING:
    import pandas as pd

# ORT's record: a provider, and the name, op and domain of each node that it took as one.
Assignment = Sequence[tuple[str, Sequence[tuple[str, str, str]]]]
_COPIES = ("MemcpyFromHost", "MemcpyToHost")


@dataclass(frozen=True)
class Partitions:
    """A model on a provider that compiles, whose graph ORT cannot save.

    Attributes:
        model: The model as it was named.
        warnings: What to know before relying on the result.
    """

    model: str
    warnings: list[str]
    _record: Record = field(repr=False)

    @property
    def partitions(self) -> "pd.DataFrame":
        """One row per compiled part of the graph."""
        return frame(self._record["partitions"], "name nodes time_us")

    @property
    def fallback(self) -> "pd.DataFrame":
        """One row per node that another provider runs."""
        return frame(self._record["fallback"], "name op domain provider origins time_us")

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        return {"schema": SCHEMA, "model": self.model, **self._record, "warnings": self.warnings}


def describe(assignment: Assignment, provider: str, graph: Graph, plain: Record | None) -> Record:
    """The partitions and the fallback, with the levels and rewrites that lead to them.

    Args:
        graph: The file's.
        plain: The JSON of the model's diff on the CPU. Providers are given the graph at
            ``basic``, which is the same for all of them.
    """
    rewrites = [r for r in plain["rewrites"] if r["level"] == "basic"] if plain else []
    levels = [r for r in plain["levels"] if r["level"] in ("disable", "basic")] if plain else []
    earlier = [*plain.get("lineage", {}).get("loading", ()), *rewrites] if plain else []
    origins = {name: [name] for name in graph.by_name}
    for rewrite in earlier:
        sources = [name for old in rewrite["before"] for name in origins.get(old["name"], ())]
        origins |= {new["name"]: list(dict.fromkeys(sources)) for new in rewrite["after"]}
    partitions: list[Record] = []
    fallback = []
    for taker, nodes in assignment:
        members = [
            {"name": name, "op": op, "domain": domain, "origins": origins.get(name, [])}
            for name, op, domain in nodes
        ]
        if taker == provider:
            name = f"partition {len(partitions)}"
            partitions.append({"name": name, "nodes": members, "time_us": None})
        else:
            fallback += [member | {"provider": taker, "time_us": None} for member in members]
    compiled = [
        {
            "level": "all",
            "kind": "compiled partition",
            "optimizers": [provider],
            "scope": "",
            "before": [{key: m[key] for key in ("name", "op", "domain")} for m in part["nodes"]],
            "after": [{"name": part["name"], "op": "Partition", "domain": provider}],
        }
        for part in partitions
    ]
    return {
        "file_nodes": len(graph.nodes),
        "partitions": partitions,
        "fallback": fallback,
        "levels": [*levels, {"level": "all", "nodes": len(partitions) + len(fallback)}],
        "rewrites": rewrites + compiled,
    }


def add_times(record: Record, provider: str, times: Mapping[tuple[str, str], float]) -> None:
    """Put in a profile's time per inference, given by node name and op.

    ORT names a partition's node after its provider, and ends the name with its number. Fallback
    nodes may have been fused since they were assigned; their time is then in ``other_us``.
    """
    waiting = {(row["name"], row["op"]): row for row in record["fallback"]}
    record |= {"copies": 0, "copy_us": 0.0, "other_us": 0.0}
    for (name, op), time_us in times.items():
        number = re.fullmatch(rf"{re.escape(provider)}_.*_(\d+)", name, re.S)
        if number and int(number[1]) < len(record["partitions"]):
            record["partitions"][int(number[1])]["time_us"] = time_us
        elif (name, op) in waiting:
            waiting[name, op]["time_us"] = time_us
        elif op in _COPIES:
            record["copies"] += 1
            record["copy_us"] += time_us
        else:
            record["other_us"] += time_us
