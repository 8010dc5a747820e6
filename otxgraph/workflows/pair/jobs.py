"""A's job and B's, from arguments that are given once for both or once for each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from otxgraph.common.errors import OtxgraphError
from otxgraph.runtime.deployed import SessionArguments, deployed_pair
from otxgraph.runtime.specs import RunOptions


def options_for_both(
    options: RunOptions,
    provider: str | Sequence[str],
    python: str | Sequence[str | None] | None,
    **session: Unpack[SessionArguments],
) -> tuple[RunOptions, RunOptions]:
    """``options`` with each side's provider, Python and session."""
    sides = zip(both(provider, "--provider"), both(python, "--python"), strict=True)
    first, second = (replace(options, provider=name, python=exe) for name, exe in sides)
    return deployed_pair(first, second, **session)


def is_twice(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 1


def both(value: Any, flag: str) -> tuple[Any, Any]:
    values = value if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, 2):
        raise OtxgraphError(f"{flag}: give it once for both sides, or twice for A and then B.")
    return values[0], values[-1]
