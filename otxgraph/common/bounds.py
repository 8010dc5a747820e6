"""The values that a file may hold. msgspec checks these types as it decodes."""

import math
from typing import Annotated, Any

from msgspec import Meta

# A time, size, rate or share. Sums and squares of these stay finite.
Figure = Annotated[float, Meta(ge=0, le=1e18)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
# A control character comes from a Windows path whose backslashes were taken for escapes.
FileName = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f]*\Z")]

_DEEPEST = 70  # A tensor as nested lists has at most 64 axes.


def check_plain(value: Any, depth: int = 0) -> None:
    """Raise ValueError unless an untyped value can be shown and written as JSON again."""
    if isinstance(value, str):
        value.encode()
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"it holds {value}")
    elif isinstance(value, list | dict):
        if depth > _DEEPEST:
            raise ValueError("it is nested too deeply")
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            check_plain(item, depth + 1)
