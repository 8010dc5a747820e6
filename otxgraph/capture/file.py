"""Writing a capture, and reading one back only if its parts fit together."""

import gzip
import statistics
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import Struct

from otxgraph.capture.pair import AFTER, BEFORE
from otxgraph.capture.records import (
    CONTROL,
    FORMAT,
    LEVELS,
    VERSION,
    Capture,
    Pair,
    ablation_key,
    distinct,
    what_if_key,
)
from otxgraph.common import limits
from otxgraph.common.bounds import check_plain
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, write_atomically
from otxgraph.common.reading import read_utf8
from otxgraph.common.rows import json_bytes
from otxgraph.model.graph import Graph

FILE_NAME = "capture.json.gz"
_TICK_US = 1e-3


def save_capture(capture: Capture, path: StrPath) -> Path:
    """Write a capture atomically."""
    return write_atomically(path, gzip.compress(json_bytes(capture), 6, mtime=0))


class _Header(Struct):
    format: str = ""
    version: int = 0


class _Verdicts(Struct):
    """Always written. Their defaults would say that all is well."""

    failure: msgspec.Raw
    deterministic: msgspec.Raw
    outputs: msgspec.Raw


def read_capture(path: StrPath) -> Capture:
    """Read a capture from its file, or from the directory that ``explain`` wrote."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    data = read_utf8(file, limits.CAPTURE_BYTES)
    remedy = "Make one with `otxgraph explain MODEL -o DIR`."
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.format != FORMAT or header.version < 1:
            raise OtxgraphError(f"{file}: is not an otxgraph capture. {remedy}")
        if header.version > VERSION:
            raise OtxgraphError(
                f"{file}: has capture format {header.version}, and this otxgraph reads up to "
                f"{VERSION}. Upgrade otxgraph."
            )
        capture = msgspec.json.decode(data, type=Capture)
        msgspec.json.decode(data, type=_Verdicts)
        _check(capture)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise OtxgraphError(f"{file}: is damaged or not a capture ({error}). {remedy}") from error
    # A tool that sorts keys would otherwise reorder the kernels.
    levels = [level.name for level in capture.levels]
    capture.executions = {n: capture.executions[n] for n in levels if n in capture.executions}
    return capture


def _check(capture: Capture) -> None:
    """Raise ValueError where the parts of a well-typed capture do not fit together."""
    if not capture.levels or capture.levels[0].graph is None or len(capture.replicates) < 2:
        raise ValueError("it holds no measurements")
    _check_levels(capture)
    _check_graphs(capture)
    _check_timings(capture)
    profiled = distinct(capture.levels) if capture.executions else []
    for level, graph in profiled:
        if not _fits(capture, level.name, graph):
            raise ValueError(f"a profile of level {level.name} does not fit its graph")
    if capture.pieces:
        _check_pieces(capture)
    ceilings = capture.ceilings
    if ceilings and not ("float32" in ceilings.flops_per_s and ceilings.bytes_per_s):
        raise ValueError("its ceilings are incomplete")
    listed = {*capture.executions, *(name for r in capture.replicates for name in r.profiles)}
    if listed - {level.name for level, _ in profiled}:
        raise ValueError("a profile is of no level that was measured")


def _check_levels(capture: Capture) -> None:
    """Their names become parts of file names."""
    names = [level.name for level in capture.levels]
    if capture.pair:
        _check_pair(capture, capture.pair)
    elif names[0] != LEVELS[0] or names != [name for name in LEVELS if name in names]:
        raise ValueError(f"its levels are not {', '.join(LEVELS)}, in that order")
    named = {output.level for output in capture.outputs}
    named |= {capture.failure.level} if capture.failure else set()
    for score in capture.dataset.levels if capture.dataset else ():
        named |= {score.level, score.same_as or score.level}
    if unknown := named - {*LEVELS, *names}:
        raise ValueError(f"there is no level {min(unknown)!r:.80}")


def _check_pair(capture: Capture, pair: Pair) -> None:
    levels = distinct(capture.levels)
    if [level.name for level in capture.levels] != [BEFORE, AFTER] or len(levels) != 2:
        raise ValueError(f"its levels are not {BEFORE} and {AFTER}")
    old = [*pair.kept.values(), *(name for site in pair.sites for name in site.before)]
    new = [*pair.kept, *(name for site in pair.sites for name in site.after)]
    for names, (level, graph) in zip((old, new), levels, strict=True):
        if sorted(names) != sorted(graph.by_name):
            raise ValueError(f"its sites do not fit the graph of level {level.name}")
    if capture.file_graph or capture.what_ifs or not all(s.before or s.after for s in pair.sites):
        raise ValueError("it is not a whole comparison of two models")


def _check_graphs(capture: Capture) -> None:
    graphs = {f"level {level.name}": graph for level, graph in distinct(capture.levels)}
    for name, graph in (graphs | {"the file": capture.file_graph}).items():
        try:
            if graph:
                _check_graph(graph)
        except ValueError as error:
            raise ValueError(f"in the graph of {name}, {error}") from error
    if capture.file_graph and len(capture.file_graph.nodes) != capture.file_nodes:
        raise ValueError("the file's graph does not have the file's number of nodes")
    for (_, before), (level, after) in pairwise(distinct(capture.levels)):
        if level.changed_by.keys() - before.by_name or level.added_by.keys() - after.by_name:
            raise ValueError(f"level {level.name} credits a node that is not there")


def _check_timings(capture: Capture) -> None:
    keys = [CONTROL]
    for level, _ in distinct(capture.levels):
        steps = len(level.rungs) if capture.ablated or not capture.executions else 0
        keys += [level.name, *(ablation_key(level, index) for index in range(steps))]
    keys += [what_if_key(i) for i, tried in enumerate(capture.what_ifs) if tried.changed]
    keys += capture.replicates[0].latency_us
    for replicate in capture.replicates:
        for key in dict.fromkeys(keys):
            if statistics.median(replicate.latency_us.get(key) or [0]) < _TICK_US:
                raise ValueError(f"{key:.80} lacks timings")
        for key, times in (*replicate.waited_us.items(), *replicate.launch_us.items()):
            if len(times) != len(replicate.latency_us.get(key, ())):
                raise ValueError(f"the waits or launches of {key:.80} do not fit its timings")
        for key, times in replicate.latency_us.items():
            if not times or len(times) % (replicate.rounds or 1):
                raise ValueError(f"the timings of {key:.80} do not fit their rounds")


def _check_pieces(capture: Capture) -> None:
    levels = distinct(capture.levels)
    steps = list(pairwise(levels)) or [(levels[0], levels[0])]
    for (_, before), (level, after) in steps:
        pairs = capture.pieces.get(level.name)
        if pairs is None or not capture.executions or capture.kernel_source:
            raise ValueError(f"level {level.name} was not timed in place as the others were")
        sides = [n for p in pairs for n in p.before], [n for p in pairs for n in p.after]
        for used, graph in zip(sides, (before, after), strict=True):
            if len(set(used)) < len(used) or max(used, default=-1) >= len(graph.nodes):
                raise ValueError(f"the pieces of level {level.name} do not fit its graph")
    for key, pairs in capture.pieces.items():
        stages = 1 + max((pair.stage for pair in pairs), default=0)
        for replicate in capture.replicates:
            found = replicate.piece_us.get(key, ())
            if len(found) != stages + 1 or any(
                len(times) != len(pairs) or sum(times) < _TICK_US for times in found
            ):
                raise ValueError(f"the pieces of {key:.80} lack timings")


def _fits(capture: Capture, level: str, graph: Graph) -> bool:
    execution = capture.executions.get(level)
    if execution is None:
        return False
    columns: list[list[float] | None] = []
    for replicate in capture.replicates[: 1 if capture.pieces else None]:
        profile = replicate.profiles.get(level)
        if profile is None:
            return False
        columns += [profile.host_us, profile.calls]
        columns += [profile.device_us, profile.launches] if capture.kernel_source else []
    named = {*execution.order, *execution.on_cpu}
    named |= {kernel.node for kernel in execution.kernels if kernel.node is not None}
    sizes = {None if column is None else len(column) for column in columns}
    return named <= graph.by_name.keys() and sizes == {len(graph.nodes)}


def _check_graph(graph: Graph) -> None:
    """Raise ValueError, with the reason, unless ONNX Runtime could have run such a graph."""
    import networkx as nx

    if len(graph.by_name) < len(graph.nodes) or "" in graph.by_name:
        raise ValueError("its nodes do not each have a name of their own")
    used = {tensor for node in graph.nodes for tensor in (*node.reads, *node.writes)}
    if unlisted := {*used, *graph.inputs, *graph.outputs} - graph.tensors.keys():
        raise ValueError(f"the tensor {min(unlisted)!r:.80} is not listed")
    written = [tensor for node in graph.nodes for tensor in node.writes]
    if len(written) > len(graph.producer) or not graph.producer.keys().isdisjoint(graph.inputs):
        raise ValueError("a tensor has two sources")
    for index, node in enumerate(graph.nodes):
        nested = node.parent is not None or node.branch is not None
        if nested and (node.branch is None or graph.position.get(node.parent or "", 0) <= index):
            raise ValueError(f"no node holds the subgraph of {node.name!r:.80}")
        check_plain(node.attributes)
    sizes = (size for tensor in graph.tensors.values() for size in tensor.shape or ())
    if any(isinstance(size, int) and abs(size) >= 2**63 for size in sizes):
        raise ValueError("a tensor has an impossible size")
    if not nx.is_directed_acyclic_graph(graph.topology):
        raise ValueError("it has a cycle")
