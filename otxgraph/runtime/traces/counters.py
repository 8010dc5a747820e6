"""Pairing Nsight Compute's launches with another profiler's record of the same run."""

import re
from collections.abc import Sequence

from otxgraph.errors import OtxgraphError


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
