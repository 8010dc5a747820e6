"""Passing trtexec's own warnings on, without letting a thousand alike bury the one that counts."""

import re
from collections.abc import Sequence

from otxgraph.common.groups import grouped
from otxgraph.common.units import count

# trtexec marks with a star what makes its timing unreliable. A guessed shape changes what is timed.
_ON_THE_TIMES = re.compile(r"^\* |unstable|Automatically (overriding|setting) shape|CUDA graph")
_ADVICE = re.compile(r"If not already in use|Add --noDataTransfers")  # On the line after a star.
# TensorRT 11 warns of the flags with which `trt process` measures on every version.
_OF_OUR_FLAGS = re.compile(
    r"--(noDataTransfers|useCudaGraph|useSpinWait|separateProfileRun)\b.* deprecated"
)
_OTHERS_SHOWN, _LENGTH = 5, 400


def trtexec_warnings(log_name: str, messages: Sequence[str]) -> list[str]:
    """All that bear on the times, and then a few others. Those alike in all but numbers fold."""
    whole: list[str] = []
    for message in messages:
        if whole and _ADVICE.match(message):
            whole[-1] += f" {message}"
        elif not _OF_OUR_FLAGS.search(message):
            whole.append(message.removeprefix("[TRT] "))
    kinds = grouped(whole, lambda message: re.sub(r"0x[0-9a-f]+|\d+", "0", message)).values()
    others = [alike for alike in kinds if not _ON_THE_TIMES.search(alike[0])]
    shown = [alike for alike in kinds if _ON_THE_TIMES.search(alike[0])] + others[:_OTHERS_SHOWN]
    warnings = []
    for first, *rest in shown:
        more = f" ({len(rest):,} more like it)" if rest else ""
        warnings.append(f"{log_name}: trtexec warns: {first.removeprefix('* ')[:_LENGTH]}{more}")
    if left := sum(map(len, others[_OTHERS_SHOWN:])):
        warnings.append(f"{log_name} has {count(left, 'more warning')}.")
    return warnings
