"""Plugin execution providers: shared libraries that are registered, and then offer devices."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from typing import Any

import onnxruntime as ort


def installed() -> dict[str, str]:
    """The library of each plugin package in this Python, by its provider's name."""
    found = {}
    for package in pkgutil.iter_modules():
        if package.name.startswith("onnxruntime_ep_"):
            try:
                module = importlib.import_module(package.name)
                found.update(dict.fromkeys(module.get_ep_names(), str(module.get_library_path())))
            except Exception:  # One broken package must not hide the others.
                continue
    return found


@functools.cache
def _devices(library: str) -> list[Any]:
    known = len(ort.get_ep_devices())
    ort.register_execution_provider_library(library, library)
    return list(ort.get_ep_devices()[known:])


def register(library: str) -> list[str]:
    """Load a library. Returns the provider of each device that it offers."""
    return [device.ep_name for device in _devices(library)]


def devices(libraries: list[str], provider: str) -> list[Any]:
    """The devices on which these libraries run a provider."""
    return [each for library in libraries for each in _devices(library) if each.ep_name == provider]
