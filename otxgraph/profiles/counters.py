"""Pairing Nsight Compute's launches with another profiler's record of the same run."""

import functools
import re
from collections.abc import Sequence

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.groups import grouped
from otxgraph.profiles.events import DeviceEvent, Recording


def base_name(name: str) -> str:
    """A kernel's name without return type, namespaces, template arguments and parameters.

    Profilers print those parts differently, and ncu shortens them.
    """
    name = re.sub(r"\(anonymous namespace\)|<?unnamed>", "", name)
    depth, kept = 0, []
    for character in name:
        depth += (character in "<(") - (character in ">)")
        if depth == 0 and character not in ">)":
            kept.append(character)
    return re.split(r"::|\s", "".join(kept).strip())[-1]


def check_same_launches(launched: Sequence[str], counted: Sequence[str]) -> None:
    """Raise unless two lists of kernel names describe the same launches in the same order."""
    if len(launched) != len(counted):
        raise OtxgraphError(f"ncu saw {len(counted)} kernels where {len(launched)} were launched")
    for number, (ours, theirs) in enumerate(zip(launched, counted, strict=True), 1):
        if base_name(ours) != base_name(theirs):
            raise OtxgraphError(
                f"launch {number} is {base_name(theirs)[:80]} to ncu but was {base_name(ours)[:80]}"
            )


def pair_launches(
    recording: Recording, counted: Recording
) -> list[tuple[DeviceEvent, DeviceEvent]]:
    """A recording's kernels with ncu's, by launch order checked by name.

    ncu may have seen every launch, one or many inferences among other work, or part of one.

    Raises:
        OtxgraphError: They are not the same launches. The message is only the reason.
    """
    if not (recording.in_order and counted.in_order):
        raise OtxgraphError("a summary does not tell the order of launches")
    kernels = [event for event in recording.device if event.kind == "kernel"]
    runs = grouped((event for event in kernels if event.run is not None), lambda event: event.run)

    # A character per kernel name makes this a search for a substring.
    letters: dict[str, str] = {}
    letter = functools.cache(lambda n: letters.setdefault(base_name(n), chr(len(letters))))

    def spell(events: Sequence[DeviceEvent]) -> str:
        return "".join(letter(event.name) for event in events)

    def owner(event: DeviceEvent) -> tuple[str, int | None] | None:
        node = None if event.owner is None else recording.nodes[event.owner]
        return None if node is None else (node.name, node.slot)

    theirs, ours = spell(counted.device), spell(kernels)
    if theirs == ours:
        return list(zip(kernels, counted.device, strict=True))
    # The last inference is the warmest.
    for word, run in reversed({spell(run): run for run in runs.values()}.items()):
        if (start := theirs.rfind(word)) >= 0:
            overlapped = word in theirs[max(start - len(word) + 1, 0) : start + len(word) - 1]
            if overlapped and theirs.replace(word, ""):
                raise OtxgraphError("the kernels repeat, so where an inference starts is not clear")
            return list(zip(run, counted.device[start:], strict=False))
    starts = [found.start() for found in re.finditer(f"(?={re.escape(theirs)})", ours)]
    if len({tuple(map(owner, kernels[at : at + len(theirs)])) for at in starts}) > 1:
        raise OtxgraphError("several nodes launch these kernels. Let ncu see a whole inference")
    if not starts:
        last = [*runs.values()][-1] if runs else kernels
        check_same_launches([e.name for e in last], [e.name for e in counted.device])
    return list(zip(kernels[starts[-1] :], counted.device, strict=False))
