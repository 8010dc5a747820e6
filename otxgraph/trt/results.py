"""What ``trt layers`` and ``trt compare`` return."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from otxgraph.analysis.results.records import SCHEMA, Record, frame
from otxgraph.common.errors import OtxgraphError
from otxgraph.trt.analysis import records
from otxgraph.trt.analysis.align import Group, align
from otxgraph.trt.analysis.clusters import engine_units, side_by_side
from otxgraph.trt.analysis.origins import Mapped

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

_WELL_ALIGNED = 0.9


def _clusters(engines: dict[str, Mapped], ort: Record | None) -> Record:
    """``ort`` is the JSON of the model's diff, if ORT could load it."""
    model = next(iter(engines.values())).model
    units = {"ort": ort["lineage"]["executed"]} if ort else {}
    units |= {key: engine_units(mapped) for key, mapped in engines.items()}
    return {
        "clusters": side_by_side(model, units) if model else [],
        "ort": ort and ort["environment"],
    }


@dataclass(frozen=True)
class EngineLayers:
    """One engine's layers, with the ONNX nodes that each stands for.

    Attributes:
        warnings: What to know before relying on the result.
    """

    warnings: list[str]
    _mapped: Mapped = field(repr=False)
    _ort: Record | None = field(default=None, repr=False)

    @cached_property
    def _record(self) -> Record:
        return records.engine_record(self._mapped)

    @property
    def layers(self) -> "pd.DataFrame":
        """One row per layer."""
        return frame(self._record["layers"], "name op role precision time_us nodes assists tactic")

    @property
    def rewrites(self) -> "pd.DataFrame":
        """ONNX nodes before and layers after, as in :attr:`otxgraph.Diff.rewrites`."""
        return frame(self._record["rewrites"], "level kind optimizers scope before after")

    @property
    def findings(self) -> "pd.DataFrame":
        """Costly reformats, unfused Q/DQ and layers in higher precision."""
        return frame(self._record["findings"], "code layer time_us share message remedy")

    def graph(self) -> "nx.MultiDiGraph[str]":
        """The layers, in the form that :func:`otxgraph.load` gives."""
        return self._mapped.graph.to_networkx()

    def model_graph(self) -> "nx.MultiDiGraph[str] | None":
        """The ONNX model's graph, if it was given."""
        return self._mapped.model.to_networkx() if self._mapped.model else None

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        clusters = _clusters({"tensorrt": self._mapped}, self._ort)
        return {"schema": SCHEMA, **self._record, **clusters, "warnings": self.warnings}


@dataclass(frozen=True)
class EngineComparison:
    """Where the difference between two engines comes from. A gain is time that B saves.

    Attributes:
        warnings: What to know before relying on the result.
    """

    a: EngineLayers = field(repr=False)
    b: EngineLayers = field(repr=False)
    warnings: list[str]
    _groups: list[Record] = field(repr=False)
    _aligned: dict[str, float] = field(repr=False)
    _ort: Record | None = field(repr=False)

    @property
    def groups(self) -> "pd.DataFrame":
        """One row per group of layers. Every layer of both engines is in one."""
        return frame(self._groups, " ".join(self._groups[0]))

    @property
    def gains(self) -> "pd.DataFrame":
        """One row per kind of group, and one for reformats and Q/DQ."""
        return frame(records.gain_records(self._groups), "kind sites a_us b_us gain_us")

    def to_dict(self) -> Record:
        """What ``--json`` prints."""
        a, b = self.a._record, self.b._record

        def change(key: str) -> Record | None:
            known = a[key] is not None and b[key] is not None
            return {"a_us": a[key], "b_us": b[key], "gain_us": a[key] - b[key]} if known else None

        return {
            "schema": SCHEMA,
            "total": change("layer_us"),
            "latency": change("latency_us"),
            "gap": change("gap_us"),
            "aligned": self._aligned,
            "gains": records.gain_records(self._groups),
            "groups": self._groups,
            "a": a,
            "b": b,
            **_clusters({"a": self.a._mapped, "b": self.b._mapped}, self._ort),
            "warnings": self.warnings,
        }


def compare_engines(
    a: EngineLayers, b: EngineLayers, ort: Record | None, warnings: list[str]
) -> EngineComparison:
    """Align two profiled engines.

    Raises:
        OtxgraphError: They have nothing in common.
    """
    groups, same_names = align(a._mapped, b._mapped)
    if not any(group.evidence for group in groups):
        raise OtxgraphError(
            f"{a._mapped.engine.files[0]} and {b._mapped.engine.files[0]}: no layer of one "
            "matches a layer of the other. Compare two engines of one model."
        )
    aligned = {"a": _share(groups, 0), "b": _share(groups, 1)}
    warnings = [*a.warnings, *b.warnings, *warnings, *_differences(a._record, b._record)]
    if not same_names:
        warnings.append(
            "The engines are of different ONNX files, so numbered node names were not used. "
            "Layers were aligned by other names, weights, shapes and edges."
        )
    warnings += [
        f"{side._mapped.engine.files[0]}: its real latency is unknown, and is usually below "
        "the layers' sum. Keep its .timing.json or .profile.log beside it."
        for side in (a, b)
        if side._mapped.engine.latency_us is None
    ]
    if min(aligned.values()) < _WELL_ALIGNED:
        warnings.append(
            f"Only {aligned['a']:.0%} of A's time and {aligned['b']:.0%} of B's is in "
            "aligned groups. Check that both are of one model, and give it with --model."
        )
    rows = [records.group_record(group, a._mapped, b._mapped) for group in groups]
    return EngineComparison(a, b, list(dict.fromkeys(warnings)), rows, aligned, ort)


def _share(groups: list[Group], side: int) -> float:
    whole = sum(records.total_us(group.sides[side]) for group in groups)
    alone = sum(records.total_us(group.sides[side]) for group in groups if not group.evidence)
    return 1 - alone / whole


def _differences(a: Record, b: Record) -> list[str]:
    """What else differs, and so is part of the gain."""

    def shapes(record: Record) -> str:
        sizes = ("x".join(str(n or "?") for n in s) for s in record["inputs"].values() if s)
        return ", ".join(sorted(sizes))

    pairs = {
        "GPUs": (a["device"], b["device"]),
        "versions of TensorRT": (a["tensorrt_version"], b["tensorrt_version"]),
        "input shapes": (shapes(a), shapes(b)),
    }
    return [
        f"The engines have different {what} ({first} and {second}), which is part of every gain."
        for what, (first, second) in pairs.items()
        if first and second and first != second
    ]
