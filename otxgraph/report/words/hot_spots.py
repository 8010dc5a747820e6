"""Where the time goes, in words."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from otxgraph.analysis.attribution.products import PRODUCTS, Products
from otxgraph.analysis.attribution.rows import ExplanationResult, HotSpotRow
from otxgraph.common.groups import grouped
from otxgraph.common.units import duration
from otxgraph.model.places import module_holding, without_indexes
from otxgraph.report.text import joined, percent, shape
from otxgraph.report.words.source import where

# Shares of the latency. Node times come from other runs, so a smaller remainder may be noise.
_MUCH_OUTSIDE, _DOMINANT, _MUCH_OVER, _SLIGHT = 0.3, 0.4, 0.1, 0.01

WASTED = "Wasted is the time beyond what this machine needs for the arithmetic and the data."
_REASONS = {
    "cpu_fallback": "falls back to the CPU",
    "device_copy": "a copy between the CPU and the device",
    "layout_copy": "a layout copy",
    "cast": "a cast to another type",
    "copy": "only copies data",
    "dispatch": "mostly the fixed cost of calling a node",
    "launches": "mostly waits for its kernels to be launched",
    "compute": "bound by arithmetic",
    "memory": "bound by memory",
    "slow_kernel": "a slow kernel for this shape or type",
}


def reason(spot: HotSpotRow) -> str:
    """Why it takes its time. Empty where its work cannot be counted."""
    return _REASONS[spot.cause] if spot.cause else ""


def operands(spot: HotSpotRow) -> str:
    """``1x128x384, 384x1536``, after the element type if that is not float32."""
    shapes = ", ".join(shape(sizes) or "?" for sizes in spot.shapes)
    return shapes if spot.dtype in (None, "float32") else f"{spot.dtype} {shapes}".strip()


def located(spot: HotSpotRow) -> str:
    """Its module and source line, or else its name."""
    if spot.scope and spot.module_class and spot.source:
        return f"{spot.scope} ({where(spot)})"
    return where(spot) or spot.name


def leading(spots: Sequence[HotSpotRow], slowest: int, wasteful: int) -> list[HotSpotRow]:
    """The slowest few, and then those of the others that are among the most wasteful."""
    shown = list(spots[:slowest])
    worst = sorted(spots, key=lambda spot: -(spot.wasted_us or 0))[:wasteful]
    least_us = _SLIGHT * sum(spot.time_us for spot in spots)
    return shown + [s for s in spots[slowest:] if s in worst and (s.wasted_us or 0) > least_us]


def overshoot(result: ExplanationResult) -> str | None:
    """A caution where the nodes take clearly longer than the whole run."""
    latency_us = result.levels[-1].latency_us
    excess_us = _whole_us(result) - latency_us
    if excess_us < _MUCH_OVER * latency_us:
        return None
    return (
        f"The nodes' times add up to {percent(excess_us, latency_us)} more than the latency, so "
        "they are too high: other work or the profiler slowed the runs that timed them."
    )


def dominant(result: ExplanationResult) -> str | None:
    """What takes so much of the time that fusion hardly matters, if anything does."""
    if not result.outside_nodes or not result.hot_spots:
        return None
    whole_us, outside_us = _whole_us(result), max(result.outside_nodes.after_us, 0)
    maps_us = _time_us(spot for spot in result.hot_spots if spot.op == "ZipMap")
    if maps_us and maps_us + outside_us > _MUCH_OUTSIDE * whole_us:
        return (
            f"ZipMap takes about {percent(maps_us + outside_us, whole_us)} of the time: "
            f"{duration(maps_us)} in the node, and {duration(outside_us)} outside the nodes, where "
            "its maps become Python dicts. Export without it (`zipmap=False` in skl2onnx)."
        )
    lines = []
    if outside_us > _MUCH_OUTSIDE * whole_us:
        lines.append(
            f"{percent(outside_us, whole_us)} of the time ({duration(outside_us)}) is outside the "
            "nodes, where ORT starts the run, takes the inputs and returns the outputs."
        )
    others = [spot for spot in result.hot_spots if spot.op not in PRODUCTS]
    same = _slowest_group(others, lambda spot: spot.op)
    if _time_us(same) > _DOMINANT * whole_us:
        share = f"{percent(_time_us(same), whole_us)} of the time ({duration(_time_us(same))})"
        because = f": {reason(same[0])}" if same[0].cause else ""
        lines.append(f"{same[0].op} takes {share}{because}.")
    return " ".join(lines) or None


class SlowestModule(NamedTuple):
    """``line`` is a hot spot on its slowest source line, all of which takes ``line_us``."""

    name: str
    time: str
    line: HotSpotRow | None
    line_us: float


def slowest_module(result: ExplanationResult) -> SlowestModule | None:
    """The class with most time in all its instances, or without classes the repeated module."""
    named = [spot for spot in result.hot_spots if spot.module_class or spot.scope]
    spots = _slowest_group(named, lambda spot: spot.module_class or without_indexes(spot.scope))
    if not spots:
        return None
    name, scope = spots[0].module_class, _common_scope([spot.scope for spot in spots])
    if name and scope:
        name += f" ({scope})"
    share = percent(_time_us(spots), _whole_us(result))
    on_line = _slowest_group([spot for spot in spots if spot.source], lambda spot: spot.source)
    time = f"{duration(_time_us(spots))} or {share}" + ("" if name else " in its own nodes")
    return SlowestModule(name or scope, time, next(iter(on_line), None), _time_us(on_line))


def ceiling(products: Products) -> str:
    """The share of the matrix products, with a bound on further fusion only where it holds."""
    families_us, whole_us, missed_us, slow_us = products
    ranked = sorted(families_us, key=lambda name: -families_us[name])
    heavy = round(100 * sum(families_us.values()) / whole_us)
    share = f"{joined(ranked)} {'are' if ranked[1:] else 'is'} {heavy}% of the time in nodes"
    if missed_us > _SLIGHT * whole_us:
        return f"{share}. Missed fusions could change the kernels behind {duration(missed_us)}."
    if slow_us > _SLIGHT * whole_us:
        return f"{share}. {duration(slow_us)} of it is in kernels that are slow for their work."
    left = f"at most {100 - heavy}%" if heavy < 100 else "under 1%"
    return f"{share}. While those kernels stay as they are, fusing the rest could save {left}."


def _time_us(spots: Iterable[HotSpotRow]) -> float:
    return sum(spot.time_us for spot in spots)


def _whole_us(result: ExplanationResult) -> float:
    return max(result.levels[-1].latency_us, _time_us(result.hot_spots))


def _slowest_group(
    spots: Iterable[HotSpotRow], key: Callable[[HotSpotRow], Hashable]
) -> list[HotSpotRow]:
    return max(grouped(spots, key).values(), key=_time_us, default=[])


def _common_scope(scopes: Sequence[str]) -> str:
    """The module that holds them all, with ``*`` for the indexes in which they differ."""
    if len(set(scopes)) == 1:
        return scopes[0]
    return module_holding(["*".join(without_indexes(scope)) for scope in scopes])
