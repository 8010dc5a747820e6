"""Telling what an ORT build does not support from what it gets wrong, by its own words."""

import re

_REFUSALS = (
    (
        r"Opset (\d+) is under development.*domain (\S+) is till opset (\d+)",
        "opset {0} of {1} is newer than {2}, the last that this ONNX Runtime supports",
    ),
    (
        r"Unsupported model IR version: (\d+), max supported IR version: (\d+)",
        "IR version {0} is newer than {1}, the last that this ONNX Runtime reads",
    ),
    (r"Could not find an implementation for (\w+\(\d+\))", "no kernel for {0} with these types"),
    (r"Failed to find kernel for ([\w.]+\(\d+\))", "no kernel for {0} with these types"),
    (r"No Op registered for (\w+) with domain_version of (\d+)", "no operator {0} at opset {1}"),
    (r"(\S+) is not a registered function/op", "no operator {0}"),
    (r"Failed to construct locale with name:([\w.-]+)", "this system lacks the locale {0}"),
    (r"(ONNX Runtime's Python API cannot pass .*)", "{0}"),
    (
        r"([^.:]*\b(?:unsupported|not (?:currently |yet )?(?:supported|implemented)"
        r"|only supports?|does not support)\b[^.]*)",
        "{0}",
    ),
)


def refusal(message: str) -> str | None:
    """Why ORT declines a model, or None if its message is of something going wrong."""
    for pattern, reason in _REFUSALS:
        if found := re.search(pattern, message, re.IGNORECASE):
            return reason.format(*found.groups()).strip()
    return None
