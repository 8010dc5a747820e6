"""A trtexec log as metadata, with the section and key names that trt-engine-explorer uses."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, convert

from otxgraph.common.bounds import check_plain
from otxgraph.profiles.formats import SECTIONS
from otxgraph.trt.readers.times import microseconds

_PREFIX = re.compile(r"(?:\[[\d/]+-[\d:]+\] ?)*\[([VIWEF])\](?: |$)")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_BANNER = re.compile(r"&&&& (RUNNING|PASSED|FAILED) TensorRT\.trtexec(?: \[TensorRT v(\d+)\])?")
_DEVICE_NUMBERS = frozenset(
    ["Compute Capability", "SMs", "Compute Clock Rate", "Memory Bus Width", "Memory Clock Rate"]
)


def split_lines(text: str) -> list[str]:
    """``str.splitlines`` would also split at the U+001E between a layer's ONNX names."""
    return re.split(r"\r*\n|\r", text)


def messages(lines: Sequence[str]) -> list[tuple[str, str]]:
    """Each line's severity letter, or ``""``, and its text without the time."""
    found = []
    for line in lines:
        line = line.lstrip(" \t")
        prefix = _PREFIX.match(line)
        text = line[prefix.end() :] if prefix else line
        found.append((prefix[1] if prefix else "", text.strip(" \t")))
    return found


def log_metadata(entries: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """The options, device, performance summary and outcome of one run of trtexec.

    Raises:
        ValueError: The log holds several runs.
    """
    found: dict[str, Any] = {"tensorrt_version": None, "command": None, "passed": None}
    found |= {name: {} for name in SECTIONS} | {"build_s": None, "engine_mib": None}
    section = None
    for severity, text in entries:
        if banner := _BANNER.match(text):
            _read_banner(found, banner, text)
        elif title := re.fullmatch(r"=== (.*) ===", text):
            section = title[1].lower().replace(" ", "_")
        elif text.startswith("TensorRT version: "):
            found["tensorrt_version"], section = text.partition(": ")[2], None
        elif built := re.match(r"Engine built in ([\d.]+) sec", text):
            found["build_s"] = float(built[1])
        elif size := re.match(r"Created engine with size: ([\d.]+) MiB", text):
            found["engine_mib"] = float(size[1])
        elif section in SECTIONS and severity == "I":
            key, colon, value = (part.strip() for part in text.partition(":"))
            if not colon or text.startswith("[TRT]"):
                section = None
            else:
                _read_setting(found[section], section, key, value)
    for key, letters in (("errors", "EF"), ("log_warnings", "W")):
        said = (text for severity, text in entries if severity and severity in letters and text)
        found[key] = list(dict.fromkeys(said))
    return found


class _Outcome(Struct):
    tensorrt_version: str | None = None
    passed: bool | None = None
    errors: list[str] = []
    log_warnings: list[str] = []
    devices: list[str] = []


def checked(metadata: dict[str, Any]) -> dict[str, Any]:
    """Metadata from a log or from JSON, with the types that later code takes for granted.

    Raises:
        ValueError, msgspec.ValidationError: It has others.
    """
    check_plain(metadata)
    convert(metadata, _Outcome)
    convert({name: metadata.get(name, {}) for name in SECTIONS}, dict[str, dict[str, Any]])
    summary = metadata.get("performance_summary", {})
    if (figures := summary.get("GPU Compute Time")) is not None:
        if not isinstance(figures, list):
            raise ValueError("its GPU Compute Time is not a list of times")
        for index, figure in enumerate(figures):
            if figure is not None:
                microseconds(figure)
                figures[index] = round(float(figure), 9)
    return metadata


def _read_banner(found: dict[str, Any], banner: re.Match[str], text: str) -> None:
    if banner[1] != "RUNNING":
        found["passed"] = banner[1] == "PASSED"
    elif found["command"] is not None:
        raise ValueError("it holds several runs of trtexec")
    found["command"] = text.partition(" # ")[2]
    if (digits := banner[2]) and not found["tensorrt_version"]:
        # 8601 is 8.6.1, and 101601 is 10.16.1.
        major, minor = (digits[:2], digits[2:4]) if len(digits) > 4 else (digits[:1], digits[1:2])
        found["tensorrt_version"] = f"{major}.{int(minor or 0)}.{int(digits[-2:])}"


def _read_setting(values: dict[str, Any], section: str, key: str, value: str) -> None:
    number = _NUMBER.match(value)
    if section == "performance_summary" and "=" in value:
        # Minimum, maximum, mean, median and the percentiles that were asked for.
        figures = (_NUMBER.match(part.strip()) for part in value.split("=")[1:])
        values[key] = [float(figure[0]) if figure else None for figure in figures]
    elif number and (section == "performance_summary" or key in _DEVICE_NUMBERS):
        values[key] = float(number[0])
    else:
        # A shape is a line per input, each with the same key.
        values[key] = f"{values[key]}, {value}" if key in values else value
