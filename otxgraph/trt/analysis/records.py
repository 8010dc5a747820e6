"""Engines, and the difference between two, as JSON."""

from collections.abc import Iterable

import msgspec

from otxgraph.analysis.results.records import Record, rewrite_record
from otxgraph.trt.analysis.align import Group
from otxgraph.trt.analysis.findings import find_faults
from otxgraph.trt.analysis.origins import Mapped, Origin
from otxgraph.trt.analysis.rewrites import engine_rewrites, kind_of


def total_us(origins: Iterable[Origin]) -> float:
    """The sum of the times that there are."""
    return sum(origin.layer.time_us or 0.0 for origin in origins)


def layer_record(mapped: Mapped, origin: Origin) -> Record:
    layer = origin.layer
    return {
        "name": origin.node.name,
        "op": origin.node.op,
        "type": layer.type,
        "role": mapped.role(origin),
        "precision": layer.precision,
        "time_us": layer.time_us,
        "nodes": [
            {"name": name, "op": mapped.sources[name].op, "evidence": evidence}
            for name, evidence in origin.members.items()
        ],
        "assists": None if origin.host is None else mapped.origins[origin.host].node.name,
        "region": layer.region,
        "tactic": layer.tactic,
        "inputs": [msgspec.structs.asdict(port) for port in layer.inputs],
        "outputs": [msgspec.structs.asdict(port) for port in layer.outputs],
    }


def summary_record(mapped: Mapped) -> Record:
    """An engine's setting and totals. ``gap_us`` is what profiling adds to the real latency."""
    engine = mapped.engine
    layer_us, latency_us = engine.layer_us, engine.latency_us
    devices = set(engine.metadata.get("devices", ()))
    by_precision: dict[str, float] = {}
    for origin in mapped.origins:
        if origin.layer.time_us:
            role = mapped.role(origin)
            key = (origin.layer.precision or "unknown") if role == "compute" else role
            by_precision[key] = by_precision.get(key, 0.0) + origin.layer.time_us
    return {
        "files": engine.files,
        "tensorrt_version": engine.metadata.get("tensorrt_version"),
        "device": engine.setting("device_information", "Selected Device")
        or (devices.pop() if len(devices) == 1 else None),
        "precision": engine.setting("build_options", "Precision"),
        "inputs": {
            mapped.graph.tensors[key].name: mapped.graph.tensors[key].shape
            for key in mapped.graph.inputs
        },
        "detailed": engine.detailed,
        "samples": engine.samples,
        "iterations": len(engine.compute_us) or None,
        "layer_us": layer_us,
        "latency_us": latency_us,
        "gap_us": None if layer_us is None or latency_us is None else layer_us - latency_us,
        "by_precision": dict(sorted(by_precision.items(), key=lambda item: -item[1])),
    }


def engine_record(mapped: Mapped) -> Record:
    return summary_record(mapped) | {
        "layers": [layer_record(mapped, origin) for origin in mapped.origins],
        "rewrites": [rewrite_record(rewrite) for rewrite in engine_rewrites(mapped)],
        "findings": find_faults(mapped),
    }


def group_record(group: Group, a: Mapped, b: Mapped) -> Record:
    """``*_overhead_us`` is the part of a side's time that is reformats and lone Q/DQ layers."""
    record: Record = {"aligned": bool(group.evidence), "evidence": group.evidence}
    kinds = []
    for key, mapped, origins in zip("ab", (a, b), group.sides, strict=True):
        working = [origin for origin in origins if mapped.role(origin) == "compute"]
        precisions = dict.fromkeys(o.layer.precision for o in working if o.layer.precision)
        kinds += [kind_of(mapped, origins)] if origins else []
        record |= {
            f"{key}_layers": [origin.node.name for origin in origins],
            f"{key}_nodes": list(dict.fromkeys(n for origin in origins for n in origin.members)),
            f"{key}_precision": "+".join(precisions) or None,
            f"{key}_us": total_us(origins),
            f"{key}_overhead_us": total_us(o for o in origins if mapped.role(o) != "compute"),
        }
    mapped, origins = (a, group.sides[0]) if group.sides[0] else (b, group.sides[1])
    main = max(origins, key=lambda o: (mapped.role(o) == "compute", o.layer.time_us or 0))
    label = {"name": mapped.main_member(main) or main.node.name, "kind": kinds[0]}
    return label | record | {"gain_us": record["a_us"] - record["b_us"]}


def gain_records(groups: list[Record]) -> list[Record]:
    """Disjoint rows that add up to the whole difference, the largest first."""
    rows: dict[str, Record] = {}

    def add(kind: str, a_us: float, b_us: float) -> None:
        row = rows.setdefault(kind, {"kind": kind, "sites": 0, "a_us": 0.0, "b_us": 0.0})
        row |= {"sites": row["sites"] + 1, "a_us": row["a_us"] + a_us, "b_us": row["b_us"] + b_us}

    for group in groups:
        overhead = group["a_overhead_us"], group["b_overhead_us"]
        work = group["a_us"] - overhead[0], group["b_us"] - overhead[1]
        only = "" if group["aligned"] else f", only in {'A' if group['a_layers'] else 'B'}"
        if any(work):
            add(group["kind"] + only, *work)
        if any(overhead):
            add("reformats and Q/DQ", *overhead)
    found = [row | {"gain_us": row["a_us"] - row["b_us"]} for row in rows.values()]
    return sorted(found, key=lambda row: -abs(row["gain_us"]))
