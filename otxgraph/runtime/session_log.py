"""What ORT's verbose log of creating a session tells: where time went, and why nodes fell back."""

import re
from collections import defaultdict
from datetime import datetime
from itertools import pairwise

_MANAGER = re.compile(
    r"(\d{4}-\d\d-\d\d [\d:]+\.\d+) \[V:onnxruntime[^\]]* graph_transformer_mgr\.cc:[^\]]*\] "
    r"(?:Applying graph transformer (\S+) on step)?"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A later reason takes the place of an earlier one.
_FALLBACKS = {
    "no_kernel": r"kernel not found in registries for Op type: \S+ node name: (.*)",
    "declined": r"kernel not supported\. Fallback to CPU .*? Op type: \S+ node name: (.*)",
    "requested": r"Force CPU execution for node: (.*)",
    "shape_work": r"Force fallback to CPU execution for node:? (.*) because the CPU execution",
}


def optimizer_times(log: str) -> dict[str, list[float]]:
    """The microseconds of each pass of each transformer. Empty if this ORT does not log them.

    A pass lasts until the manager speaks again, and so includes resolving the changed graph.
    """
    times = defaultdict(list)
    for (start, name), (end, _) in pairwise(_MANAGER.findall(log)):
        if name:
            taken = datetime.fromisoformat(end) - datetime.fromisoformat(start)
            times[name].append(max(taken.total_seconds(), 0) * 1e6)
    return dict(times)


def fallback_reasons(log: str) -> dict[str, str]:
    """Why the provider left a node to the CPU, by the name that it had after level ``basic``."""
    text = _COLOUR.sub("", log).replace("\r\n", "\n")
    return {
        name: reason for reason, pattern in _FALLBACKS.items() for name in re.findall(pattern, text)
    }
