"""Sentences and rows about engines, for the terminal, the page and the drawing alike."""

from otxgraph.analysis.results.records import Record
from otxgraph.common.units import count, duration
from otxgraph.report.text import shape, times

_FINDINGS = {
    "reformat": "Costly reformats",
    "unfused_qdq": "Unfused Q/DQ",
    "higher_precision": "Left in higher precision",
}
_ROLES = {"reformat": "reformats", "qdq": "Q/DQ"}


def setting(engine: Record) -> str:
    version = engine["tensorrt_version"]
    parts = [
        count(len(engine["layers"]), "layer"),
        engine["precision"],
        " and ".join(shape(sizes) for sizes in list(engine["inputs"].values())[:2]),
        engine["device"],
        version and f"TensorRT {version}",
    ]
    return ", ".join(filter(None, parts))


def timing(engine: Record) -> list[str]:
    """The layers' sum beside the real latency, and the sum by precision."""
    layer_us, latency_us = engine["layer_us"], engine["latency_us"]
    if not layer_us:
        return ["No layer times"]
    real = ""
    if latency_us:
        real = f"; latency {milliseconds(latency_us)}, gap {duration(engine['gap_us'], '+')}"
    shares = (
        f"{_ROLES.get(key, key)} {us / layer_us:.0%}" for key, us in engine["by_precision"].items()
    )
    lines = [f"Layers sum to {milliseconds(layer_us)}{real}"]
    return lines + [f"Time: {', '.join(shares)}"] * engine["detailed"]


def milliseconds(us: float) -> str:
    """As trtexec's own totals are quoted."""
    return f"{us / 1000:,.3f} ms" if us >= 100 else duration(us)


def headline(result: Record) -> str:
    total = result["latency"] or result["total"]
    a_us, b_us = total["a_us"], total["b_us"]
    what = "latency" if result["latency"] else "summed layer times"
    ratio = max(a_us, b_us) / min(a_us, b_us)
    # One run of each says nothing of how much runs differ.
    verdict = f"B is {ratio:.2f}x {'faster' if b_us < a_us else 'slower'}"
    verdict = "Within 2%" if ratio < 1.02 else verdict
    return f"{verdict}: {what} {milliseconds(a_us)} to {milliseconds(b_us)}"


def alignment(result: Record) -> str:
    groups = [group for group in result["groups"] if group["aligned"]]
    evidence = dict.fromkeys(kind for group in groups for kind in group["evidence"])
    return (
        f"{count(len(groups), 'group')} aligned by {', '.join(evidence)} hold "
        f"{result['aligned']['a']:.1%} of A's time and {result['aligned']['b']:.1%} of B's."
    )


def total_rows(result: Record) -> list[tuple[str, Record]]:
    """From the layers' sum to the real latency."""
    rows = [("all layers", result["total"])]
    if result["gap"]:
        less = {key: -us for key, us in result["gap"].items()}
        rows += [("gap to real latency", less), ("latency", result["latency"])]
    return rows


def figures(row: Record) -> list[str]:
    """A's time, B's and the gain, in one unit so that a column can be added up."""
    return [f"{row['a_us']:,.1f}", f"{row['b_us']:,.1f}", f"{row['gain_us']:+z,.1f}"]


def precisions(group: Record) -> str:
    first, second = (group[f"{side}_precision"] or "-" for side in "ab")
    return first if first == second else f"{first} to {second}"


def findings(engine: Record) -> list[tuple[str, list[Record]]]:
    """A heading and the rows for each kind of finding, the costliest kind first."""
    kinds: dict[str, list[Record]] = {}
    for row in engine["findings"]:
        kinds.setdefault(row["code"], []).append(row)
    found = []
    for code, rows in sorted(kinds.items(), key=lambda k: -sum(r["time_us"] or 0 for r in k[1])):
        title = "Reformats" if code == "reformat" and not engine["layer_us"] else _FINDINGS[code]
        heading = f"{title}: {count(len(rows), 'layer')}"
        if engine["layer_us"]:
            us = sum(row["time_us"] or 0 for row in rows)
            heading += f", {duration(us)} ({us / engine['layer_us']:.1%})"
        found.append((heading, rows))
    return found


def members(layer: Record) -> tuple[str, str]:
    """What a layer stands for, and the evidence."""
    if layer["nodes"]:
        evidence = dict.fromkeys(node["evidence"] for node in layer["nodes"])
        return ", ".join(node["name"] for node in layer["nodes"]), ", ".join(evidence)
    return (f"for {layer['assists']}", "assists") if layer["assists"] else (layer["name"], "none")


def fusions(units: list[Record]) -> str:
    """``Conv+Relu | Add``: a bar between the kernels, a plus within one."""
    parts = []
    for unit in units:
        ops = unit["ops"]
        parts.append("+".join(ops) if len(ops) <= 4 else f"{unit['op']} of {len(ops)} nodes")
    return " | ".join(parts) or "-"


def cluster_rows(result: Record) -> tuple[list[str], list[list[str]]]:
    """Headers and rows, clusters that fare alike folded into one."""
    titles = {"tensorrt": "TensorRT", "a": "TensorRT A", "b": "TensorRT B"}
    if ort := result["ort"]:
        titles = {"ort": f"ORT on {ort['provider'].removesuffix('ExecutionProvider')}"} | titles
    keys = [key for key in titles if result["clusters"] and key in result["clusters"][0]]
    alike: dict[tuple[str, ...], list[Record]] = {}
    anchors = {cluster["anchor"] for cluster in result["clusters"]}
    for cluster in result["clusters"]:
        # A kernel built around another cluster's anchor is shown in that one's row.
        own = (
            [
                u
                for u in cluster[key]
                if cluster["anchor"] in u["nodes"] or anchors.isdisjoint(u["nodes"])
            ]
            for key in keys
        )
        alike.setdefault(tuple(map(fusions, own)), []).append(cluster)
    rows = [[times(same[0]["anchor"], len(same)), *cells] for cells, same in alike.items()]
    return ["Cluster", *(titles[key] for key in keys)], rows
