"""Joining an engine's files by layer name, and refusing files of different engines."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.groups import grouped
from otxgraph.trt.engine import Engine, Layer
from otxgraph.trt.readers.log_warnings import trtexec_warnings
from otxgraph.trt.readers.parts import Part, read_part

# In the order of preference. A log is read only if its metadata is not there.
_SUFFIXES = (
    (".graph.json",),
    (".profile.json",),
    (".timing.json",),
    (".build.metadata.json", ".build.log"),
    (".profile.metadata.json", ".profile.log"),
)
_KINDS = {"layers": "layer lists", "profile": "profiles", "compute_us": "timings"}
_REMEDY = "Export the layers and the profile in one run, as `otxgraph trt process` does."
_SAME_RUN = 0.1  # A log's mean is that of the timing file, give or take the warm-up.


def prefix_of(path: Path) -> Path:
    """The engine's path, for a file that is named after it."""
    for suffix in (*(s for choices in _SUFFIXES for s in choices), ".metadata.json"):
        if path.name.endswith(suffix) and path.name != suffix:
            return path.with_name(path.name.removesuffix(suffix))
    return path


def find_files(path: Path) -> list[Path]:
    """The files of the engine that a folder, an engine's path or one of its files stands for."""
    if path.is_dir():
        graphs = sorted(path.glob("*.graph.json")) or sorted(path.glob("*.profile.json"))
        if len(graphs) != 1:
            raise OtxgraphError(
                f"{path}: holds {len(graphs)} *.graph.json files. Name the engine's file itself."
            )
        path = graphs[0]
    prefix = prefix_of(path)
    found = [path] if prefix != path else []
    for choices in _SUFFIXES:
        there = (Path(f"{prefix}{suffix}") for suffix in choices)
        found += [file for file in there if os.path.isfile(file)][:1]
    return list(dict.fromkeys(found)) or [path]


def read_engines(paths: Sequence[Path]) -> list[Engine]:
    """One engine; or, if the files hold several exports of one kind, one per name prefix."""
    parts = list(map(read_part, dict.fromkeys(paths)))
    if not _repeated(parts):
        return [_join(parts)]
    return [_join(group) for group in grouped(parts, lambda part: prefix_of(part.path)).values()]


def read_engine(paths: Sequence[Path]) -> Engine:
    """Join files that are all said to be of one engine.

    Raises:
        OtxgraphError: A file is unusable, or they are of different engines.
    """
    return _join(list(map(read_part, dict.fromkeys(paths))))


def _repeated(parts: list[Part]) -> str | None:
    """Says so if two exports are of one kind, and so cannot be of one engine."""
    for kind, what in _KINDS.items():
        twice = [part.path for part in parts if getattr(part, kind) and not part.is_log]
        if len(twice) > 1:
            return f"{twice[0]} and {twice[1]}: are both {what}. Give one of them."
    return None


def _join(parts: list[Part]) -> Engine:
    if problem := _repeated(parts):
        raise OtxgraphError(problem)
    engine = Engine([str(part.path) for part in parts])
    parts = sorted(parts, key=lambda part: part.is_log)
    # A build log's list has less than a dumped one, which has the bindings.
    graphs = sorted((p for p in parts if p.layers), key=lambda p: (p.is_log, not p.bindings))
    profiles = [part for part in parts if part.profile]
    rebuilt = [w for other in graphs[1:] for w in _check_same_layers(graphs[0], other)]
    if graphs:
        engine.layers, engine.bindings = graphs[0].layers, graphs[0].bindings
    for part in reversed(profiles):  # Each is checked, and the first is kept.
        assert part.profile
        engine.warnings = []
        engine.samples = part.profile.iterations
        engine.layers = part.profile.layers
        if graphs:
            engine.layers = _timed(graphs[0], part.path, part.profile.layers, engine.warnings)
    if not profiles:
        engine.layers = _one_profile(engine.layers, 0, engine.warnings)
    engine.warnings += rebuilt
    _add_runs(engine, parts)
    if graphs and not engine.detailed:
        engine.warnings.append(
            f"{graphs[0].path} is a layer list without detail: names only, with no tensors, "
            "precisions or ONNX metadata. Build the engine with --profilingVerbosity=detailed."
        )
    if profiles and engine.samples == 1:
        engine.warnings.append(
            f"{profiles[0].path} is a single-sample profile: each layer was timed once, so small "
            "differences mean nothing. Profile again, and without CUDA graphs if it stays so."
        )
    elif profiles and not engine.samples:
        engine.samples = None
        engine.warnings.append(f"{profiles[0].path} does not say how many runs its times are of.")
    return engine


def _different(first: Path, second: Path, reason: str) -> OtxgraphError:
    files = f"{first}: its parts" if first == second else f"{first} and {second}:"
    return OtxgraphError(f"{files} are of different engines. {reason:.400}. {_REMEDY}")


def _check_same_layers(first: Part, other: Part) -> list[str]:
    """Refuse other layers, and warn of the same layers with other kernels."""
    names = {layer.plain_name for layer in first.layers}
    for layer in other.layers:
        # A build log has a region where the inspector has its kernels.
        if layer.plain_name not in names and not layer.is_region and not layer.is_idle:
            raise _different(first.path, other.path, f"Only the second has '{layer.name}'")
    tactics = {(layer.name, layer.tactic) for layer in first.layers if layer.tactic}
    changed = (x.name for x in other.layers if x.tactic and (x.name, x.tactic) not in tactics)
    if tactics and (name := next(changed, None)):
        return [f"{first.path} and {other.path} are of two builds: '{name}' has another kernel."]
    return []


def _one_profile(layers: list[Layer], number: int, warnings: list[str]) -> list[Layer]:
    """An engine has a set of layers for each optimization profile, and one of them runs."""
    count = len({layer.optimization_profile for layer in layers})
    if count <= 1:
        return layers
    warnings.append(f"The engine has {count} optimization profiles. This is number {number}.")
    return [layer for layer in layers if layer.optimization_profile == number]


def _timed(graph: Part, path: Path, rows: list[Layer], warnings: list[str]) -> list[Layer]:
    """The graph's layers with the profile's times."""
    number = max(row.optimization_profile for row in rows) if rows else 0
    layers = [replace(layer) for layer in _one_profile(graph.layers, number, warnings)]
    waiting: dict[str, deque[Layer]] = defaultdict(deque)
    for layer in layers:
        waiting[layer.plain_name].append(layer)
    strangers = []
    for row in rows:
        if waiting[row.plain_name]:
            waiting[row.plain_name].popleft().time_us = row.time_us
        elif row.region is not None and row.region < len(layers) and layers[row.region].is_region:
            # A Myelin kernel's name holds the number of its region among the engine's layers.
            region = layers[row.region]
            region.time_us = (region.time_us or 0) + (row.time_us or 0)
        else:
            strangers.append(row.name)
    missing = [layer.name for layer in layers if layer.time_us is None and not layer.is_idle]
    # A branch may not have run, but the reformat of a layer that ran did.
    ran = {layer.plain_name for layer in layers if layer.time_us}
    skipped = any(x.time_us is None and x.type == "Reformat" and x.serves in ran for x in layers)
    if strangers or skipped or 2 * len(missing) > len(layers):
        unmatched, side = (strangers, "profile") if strangers else (missing, "layer list")
        raise _different(
            graph.path,
            path,
            f"The layer list has {len(layers)} layers and the profile {len(rows)}; "
            f"{len(unmatched)} are only in the {side}, such as '{unmatched[0]}'",
        )
    if missing:
        warnings.append(
            f"{path} has no time for {len(missing)} of the layers, such as '{missing[0]}'. "
            "Either they did not run, or the files are of different engines."
        )
    repeated = [name for name, n in Counter(row.name for row in rows).items() if n > 1]
    if repeated:
        warnings.append(
            f"Some layers share a name, such as '{repeated[0]}'. Among those, times are taken "
            "in order of execution."
        )
    return layers


def _add_runs(engine: Engine, parts: list[Part]) -> None:
    """Add the timings and the logs' sections."""
    # A log that loaded an engine prints default build options, and a build log its inference's.
    for part in sorted(
        parts, key=lambda p: bool(p.metadata.get("performance_summary") or p.profile)
    ):
        engine.compute_us = part.compute_us or engine.compute_us
        loaded = part.metadata.get("model_options", {}).get("Format") == "*"
        for key, value in part.metadata.items():
            if value and not (loaded and key in ("model_options", "build_options")):
                engine.metadata[key] = value
        if part.metadata.get("passed") is False:
            cause = next(iter(part.metadata.get("errors") or ()), "it gives no error")
            engine.warnings.append(f"{part.path} is of a run that failed: {cause}")
        engine.warnings += trtexec_warnings(str(part.path), part.metadata.get("log_warnings", ()))
    logged, timed = engine.logged_us, engine.latency_us
    if logged and timed and abs(logged - timed) > _SAME_RUN * timed:
        raise _different(
            next(part.path for part in parts if part.compute_us),
            next(part.path for part in parts if part.metadata.get("performance_summary")),
            f"An inference takes {timed / 1000:.3f} ms in one, {logged / 1000:.3f} ms in the other",
        )
