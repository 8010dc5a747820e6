"""The packages that wrote the ``onnxruntime`` folder. Finding them does not import it."""

import importlib.util
from pathlib import Path


def own_ort_file() -> str | None:
    """The ``onnxruntime/__init__.py`` that this Python would import."""
    spec = importlib.util.find_spec("onnxruntime")
    return spec.origin if spec else None


def distributions(ort_file: str | None) -> dict[str, str]:
    """Their versions by name, for the ORT whose ``__init__.py`` that is."""
    if ort_file is None:
        return {}
    found = {}
    for record in sorted(Path(ort_file).parent.parent.glob("[oO]*.dist-info/RECORD")):
        name, _, version = record.parent.stem.partition("-")
        if any(line.startswith(b"onnxruntime/__init__.py,") for line in _lines(record)):
            found[name.replace("_", "-")] = version
    return found


def _lines(file: Path) -> list[bytes]:
    try:
        return file.read_bytes().splitlines()
    except OSError:
        return []


def clash(packages: dict[str, str], python: str) -> str | None:
    """What to tell the user if there are several. ``python`` is the one that has them."""
    if len(packages) < 2:
        return None
    listed = " and ".join(f"{name} {version}" for name, version in packages.items())
    return (
        f"{listed} overwrite each other's files, so this may not be the ONNX Runtime that you "
        f"deploy. Run `{python} -m pip uninstall {' '.join(packages)}`, then install one of them."
    )
