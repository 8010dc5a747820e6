"""A profile's events, summed by run and node."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from otxgraph.profiles.events import Recording

Key = TypeVar("Key", bound=Hashable)
_Table = NDArray[np.float64]


@dataclass(frozen=True)
class NodeTable(Generic[Key]):
    """Arrays with a row per run and a column per node. A last column holds what is no node's.

    Attributes:
        nodes: The key of each column but the last.
        host_us: Time in the node, without its subgraphs.
        device_us: The kernels, copies and memsets that it launched; zeros if none was recorded.
        launches: How many those were.
    """

    nodes: list[Key]
    host_us: _Table
    calls: _Table
    device_us: _Table
    launches: _Table

    def by_node(self, row: _Table) -> dict[Key, float]:
        """One run's row, or a statistic over the runs, by each node's key."""
        return dict(zip(self.nodes, row[:-1].tolist(), strict=True))


def node_table(
    recording: Recording,
    keys: Sequence[Key | None],
    runs: Sequence[int] | None = None,
    nodes: Iterable[Key] | None = None,
) -> NodeTable[Key]:
    """Sum the events of each node in each run.

    Args:
        keys: For each of ``recording.nodes``, what identifies its node, or None if it has none.
        runs: The number of each row's run. By default there is one row, for the whole recording.
        nodes: The columns. By default every key, in the order of its first event.
    """
    if nodes is None:
        nodes = (key for key in dict.fromkeys(keys) if key is not None)
    listed = list(nodes)
    column_of: dict[Key | None, int] = {key: column for column, key in enumerate(listed)}
    columns = [column_of.get(key, len(listed)) for key in keys]
    row_of: dict[int | None, int] = {run: row for row, run in enumerate(runs or ())}
    height, width = 1 if runs is None else len(runs), len(listed) + 1

    def cell(run: int | None, column: int) -> int:
        row = 0 if runs is None else row_of.get(run, height)  # Other runs go to a spare row.
        return row * width + column

    def summed(cells: list[int], values: Sequence[float]) -> _Table:
        table = np.zeros((height + 1) * width)
        np.add.at(table, np.array(cells, np.intp), values)
        return table.reshape(-1, width)[:height]

    calls, work = recording.nodes, recording.device
    on_host = [cell(call.run, column) for call, column in zip(calls, columns, strict=True)]
    on_device = [cell(e.run, len(listed) if e.owner is None else columns[e.owner]) for e in work]
    return NodeTable(
        listed,
        host_us=summed(on_host, [call.self_us for call in calls]),
        calls=summed(on_host, [call.calls for call in calls]),
        device_us=summed(on_device, [event.duration_us or 0 for event in work]),
        launches=summed(on_device, [event.launches for event in work]),
    )
