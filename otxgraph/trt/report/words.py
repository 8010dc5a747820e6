"""Sentences and rows about engines, for the terminal, the page and the drawing alike."""

from otxgraph.common.groups import grouped
from otxgraph.common.units import count, duration
from otxgraph.report.text import shape, times
from otxgraph.trt import rows

_FINDINGS = {
    "reformat": "Costly reformats",
    "unfused_qdq": "Unfused Q/DQ",
    "higher_precision": "Left in higher precision",
}
_WELL_ALIGNED = 0.9
_ROLES = {"reformat": "reformats", "qdq": "Q/DQ"}


def setting(engine: rows.EngineSummary) -> str:
    version = engine.tensorrt_version
    parts = [
        count(len(engine.layers), "layer"),
        engine.precision,
        " and ".join(shape(sizes) for sizes in list(engine.inputs.values())[:2]),
        engine.device,
        version and f"TensorRT {version}",
    ]
    return ", ".join(filter(None, parts))


def timing(engine: rows.EngineSummary) -> list[str]:
    """The layers' sum beside the real latency, and the sum by precision."""
    layer_us, latency_us = engine.layer_us, engine.latency_us
    if not layer_us:
        return ["No layer times"]
    real = ""
    if latency_us:
        real = f"; latency {milliseconds(latency_us)}, gap {duration(engine.gap_us, '+')}"
    shares = (
        f"{_ROLES.get(key, key)} {us / layer_us:.0%}" for key, us in engine.by_precision.items()
    )
    lines = [f"Layers sum to {milliseconds(layer_us)}{real}"]
    if engine.detailed:
        lines.append(f"Time: {', '.join(shares)}")
    return lines


def trace_notes(engine: rows.EngineSummary) -> list[str]:
    """What an engine's figures in ``trace`` mean."""
    notes = []
    if engine.layer_us is not None:
        notes.append(
            "Times are means per inference. A fused layer's time is on its main node; "
            "`otxgraph trt layers` shows the members and the evidence."
        )
    if engine.latency_us is not None:
        notes.append(f"Without the profiler, an inference takes {engine.latency_us:,.1f} µs.")
    return notes


def milliseconds(us: float) -> str:
    """As trtexec's own totals are quoted."""
    return f"{us / 1000:,.3f} ms" if us >= 100 else duration(us)


def headline(result: rows.EngineComparisonResult) -> str:
    total = result.latency or result.total
    a_us, b_us = total.a_us, total.b_us
    what = "latency" if result.latency else "summed layer times"
    ratio = max(a_us, b_us) / min(a_us, b_us)
    # One run of each says nothing of how much runs differ.
    verdict = f"B is {ratio:.2f}x {'faster' if b_us < a_us else 'slower'}"
    verdict = "Within 2%" if ratio < 1.02 else verdict
    return f"{verdict}: {what} {milliseconds(a_us)} to {milliseconds(b_us)}"


def alignment(result: rows.EngineComparisonResult) -> str:
    groups = [group for group in result.groups if group.aligned]
    evidence = dict.fromkeys(kind for group in groups for kind in group.evidence)
    return (
        f"{count(len(groups), 'group')} aligned by {', '.join(evidence)} hold "
        f"{result.aligned.a:.1%} of A's time and {result.aligned.b:.1%} of B's."
    )


def comparison_warnings(
    a: rows.EngineRow, b: rows.EngineRow, same_names: bool, aligned: rows.AlignedShares
) -> list[str]:
    """What else differs between two engines, and what is missing for comparing them."""

    def shapes(engine: rows.EngineRow) -> str:
        sizes = ("x".join(str(n or "?") for n in s) for s in engine.inputs.values() if s)
        return ", ".join(sorted(sizes))

    pairs = {
        "GPUs": (a.device, b.device),
        "versions of TensorRT": (a.tensorrt_version, b.tensorrt_version),
        "input shapes": (shapes(a), shapes(b)),
    }
    warnings = [
        f"The engines have different {what} ({first} and {second}), which is part of every gain."
        for what, (first, second) in pairs.items()
        if first and second and first != second
    ]
    if not same_names:
        warnings.append(
            "The engines are of different ONNX files, so numbered node names were not used. "
            "Layers were aligned by other names, weights, shapes and edges."
        )
    warnings += [
        f"{engine.files[0]}: its real latency is unknown, and is usually below "
        "the layers' sum. Keep its .timing.json or .profile.log beside it."
        for engine in (a, b)
        if engine.latency_us is None
    ]
    if min(aligned.a, aligned.b) < _WELL_ALIGNED:
        warnings.append(
            f"Only {aligned.a:.0%} of A's time and {aligned.b:.0%} of B's is in "
            "aligned groups. Check that both are of one model, and give it with --model."
        )
    return warnings


def total_rows(result: rows.EngineComparisonResult) -> list[tuple[str, rows.Change]]:
    """From the layers' sum to the real latency."""
    totals = [("all layers", result.total)]
    if (gap := result.gap) and result.latency:
        less = rows.Change(-gap.a_us, -gap.b_us, -gap.gain_us)
        totals += [("gap to real latency", less), ("latency", result.latency)]
    return totals


def figures(row: rows.Change | rows.GroupRow) -> list[str]:
    """A's time, B's and the gain, in one unit so that a column can be added up."""
    return [f"{row.a_us:,.1f}", f"{row.b_us:,.1f}", f"{row.gain_us:+z,.1f}"]


def precisions(group: rows.GroupRow) -> str:
    first, second = group.a_precision or "-", group.b_precision or "-"
    return first if first == second else f"{first} to {second}"


def findings(engine: rows.EngineRow) -> list[tuple[str, list[rows.FindingRow]]]:
    """A heading and the rows for each kind of finding, the costliest kind first."""
    kinds = grouped(engine.findings, lambda row: row.code)
    time_us = {code: sum(row.time_us or 0 for row in kinds[code]) for code in kinds}
    found = []
    for code in sorted(kinds, key=lambda code: -time_us[code]):
        title = "Reformats" if code == "reformat" and not engine.layer_us else _FINDINGS[code]
        heading = f"{title}: {count(len(kinds[code]), 'layer')}"
        if engine.layer_us:
            heading += f", {duration(time_us[code])} ({time_us[code] / engine.layer_us:.1%})"
        found.append((heading, kinds[code]))
    return found


def members(layer: rows.LayerRow) -> tuple[str, str]:
    """What a layer stands for, and the evidence."""
    if layer.nodes:
        evidence = dict.fromkeys(node.evidence for node in layer.nodes)
        return ", ".join(node.name for node in layer.nodes), ", ".join(evidence)
    return (f"for {layer.assists}", "assists") if layer.assists else (layer.name, "none")


def _fusions(units: list[rows.UnitRow]) -> str:
    """``Conv+Relu | Add``: a bar between the kernels, a plus within one."""
    parts = ("+".join(u.ops) if len(u.ops) <= 4 else f"{u.op} of {len(u.ops)} nodes" for u in units)
    return " | ".join(parts) or "-"


def cluster_rows(
    result: rows.LayersResult | rows.EngineComparisonResult,
) -> tuple[list[str], list[list[str]]]:
    """Headers and rows, clusters that fare alike folded into one."""
    titles = {"tensorrt": "TensorRT"}
    if isinstance(result, rows.EngineComparisonResult):
        titles = {"a": "TensorRT A", "b": "TensorRT B"}
    if ort := result.ort:
        titles = {"ort": f"ORT on {ort.provider.removesuffix('ExecutionProvider')}"} | titles
    anchors = {cluster.anchor for cluster in result.clusters}
    alike: dict[tuple[str, ...], list[str]] = {}
    for cluster in result.clusters:
        cells = []
        for runtime in titles:
            units: list[rows.UnitRow] = getattr(cluster, runtime)
            # A kernel built around another cluster's anchor is shown in that one's row.
            own = [u for u in units if cluster.anchor in u.nodes or anchors.isdisjoint(u.nodes)]
            cells.append(_fusions(own))
        alike.setdefault(tuple(cells), []).append(cluster.anchor)
    lines = [[times(same[0], len(same)), *cells] for cells, same in alike.items()]
    return ["Cluster", *titles.values()], lines
