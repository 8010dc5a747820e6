"""A model's external data: which files it names, and that they are its own."""

import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import onnx

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import require_regular_file, unreadable
from otxgraph.model.protos import external_entries, external_length

_IN_MEMORY = "_ORT_MEM_ADDR_"  # With this in its location, ORT takes an offset for an address.


def least_sizes(tensors: Iterable[onnx.TensorProto], label: str) -> dict[str, int]:
    """The least size that each file must have, by its location."""
    sizes: dict[str, int] = {}
    for tensor in tensors:
        entries = external_entries(tensor)
        location = entries.get("location", "")
        numbers = [entries.get(key, "0") for key in ("offset", "length")]
        if not (location and "\0" not in location and all(map(_is_size, numbers))):
            raise OtxgraphError(
                f"{label}: '{tensor.name}' has a corrupt external data entry. Export it again."
            )
        parts = PureWindowsPath(location)  # Reads both kinds of separator.
        if parts.anchor or ".." in parts.parts or _IN_MEMORY in location:
            raise OtxgraphError(
                f"{label}: external data '{location}' is outside the model's folder. "
                "Save the model again with its data beside it."
            )
        sizes[location] = max(sizes.get(location, 0), int(numbers[0]) + external_length(tensor))
    return sizes


def _is_size(number: str) -> bool:
    return number.isascii() and number.isdigit() and len(number) < 20


def beside(model: Path, location: str, label: str) -> Path:
    """A location's file. Links may lead only to where the model itself is kept."""
    file = model.parent / location
    real = Path(os.path.realpath(file))
    if not any(map(real.is_relative_to, _homes(model))):
        raise OtxgraphError(
            f"{label}: external data '{location}' is a link to {real}, outside the model's "
            "folder. If that is its data, copy or move it beside the model."
        )
    return file


def _homes(model: Path) -> list[Path]:
    """Its folder; its real file's, as ORT allows; and in the Hub's cache, the blobs."""
    folder = model.parent.resolve()
    homes = [folder, model.resolve().parent]
    for snapshots in folder.parents:
        if snapshots.name == "snapshots" and "--" in snapshots.parent.name:
            # A repository's blobs may be links in turn, to those that the whole cache shares.
            homes += [snapshots.parent / "blobs", snapshots.parent.parent / "blobs"]
    return homes


def checked(file: Path, size: int, label: str) -> Path:
    """The real path of a data file that is whole and can be read."""
    if not os.path.exists(file) or file.is_dir():
        raise OtxgraphError(
            f"{label}: its external data file {file} is missing. Put it beside the model."
        )
    try:
        require_regular_file(file)
        with file.open("rb") as stream:
            found = stream.seek(0, os.SEEK_END)
    except OSError as error:
        raise unreadable(file, error) from error
    if found < size:
        raise OtxgraphError(
            f"{label}: its external data file {file} is truncated or a Git LFS pointer "
            f"({found:,} of {size:,} bytes). Download it again."
        )
    return file.resolve()
