"""Why did this ONNX Runtime optimization make my model faster, slower or wrong?

The public names are those in ``__init__.pyi``. Each is imported on first use, so that
``otxgraph --help`` does not wait for numpy and onnx.
"""

import ast as _ast
import importlib as _importlib

_HOMES = {
    name.name: statement.module
    for statement in _ast.parse(__spec__.loader.get_data(f"{__path__[0]}/__init__.pyi")).body
    for name in statement.names
}
__all__ = sorted(name for name, home in _HOMES.items() if home)


def __getattr__(name):
    if name not in _HOMES:
        raise AttributeError(f"module 'otxgraph' has no attribute {name!r}")
    module = _importlib.import_module(f"otxgraph.{_HOMES[name] or name}")
    return getattr(module, name) if _HOMES[name] else module


def __dir__():
    return sorted(_HOMES)
