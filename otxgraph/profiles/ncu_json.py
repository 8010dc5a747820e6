"""The JSON of the kernel_analyzer tool: ORT's Kernel events, each with ncu's details page."""

from pathlib import Path

import msgspec
from msgspec import Struct

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import read_text
from otxgraph.profiles.tables import Table


class _Kernel(Struct):
    """``ncu`` has the keys ``LABEL Value`` and ``LABEL Unit``. Copies have none."""

    name: str
    index: int | None = msgspec.field(default=None, name="Index")
    ncu: dict[str, str] = {}


class _Node(Struct):
    kernels: list[_Kernel]


class _File(Struct):
    data: dict[str, list[_Node]]


def is_ncu_json(head: bytes) -> bool:
    return b'"kernels"' in head and b'"ncu"' in head and b'"Index"' in head


def read_ncu_json(path: Path) -> Table:
    """The details page that it was made from."""
    try:
        ops = msgspec.json.decode(read_text(path), type=_File, strict=False).data
    except (msgspec.MsgspecError, RecursionError) as error:
        raise OtxgraphError(f"{path}: is damaged ({error}). Give ncu's own CSV.") from error
    table = Table(path, ["ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"], ",")
    for kernel in (kernel for nodes in ops.values() for node in nodes for kernel in node.kernels):
        for key, value in kernel.ncu.items():
            label, _, part = key.rpartition(" ")
            if part == "Value":
                unit = kernel.ncu.get(f"{label} Unit", "")
                table.rows.append((1, [str(kernel.index), kernel.name, label, unit, value]))
    return table
