"""Which times matter on a device, where the host launches work while earlier work still runs.

The host takes the nodes in turn and the device takes their kernels in turn, so a stretch
without synchronization lasts ``max over j of (host time up to j + device time from j on)``.
Before that node only launching counts, and after it only kernels.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from otxgraph.analysis.statistics import Floats

_BLEND_STEPS = 8


def critical_path(host: Floats, device: Floats, waits: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Mark with 1 the host times and the device times that add up to the latency.

    Args:
        host: Replicates by nodes, in execution order.
        device: The same shape.
        waits: The nodes in which the host waits for the device to finish.
    """
    on_host, on_device = np.zeros_like(host), np.zeros_like(device)
    for start, end in pairwise(sorted({0, *(np.flatnonzero(waits) + 1), host.shape[1]})):
        launched = host[:, start:end].cumsum(axis=1)
        remaining = device[:, start:end][:, ::-1].cumsum(axis=1)[:, ::-1]
        switch = (launched + remaining).argmax(axis=1)[:, None]
        on_host[:, start:end] = np.arange(end - start) <= switch
        on_device[:, start:end] = np.arange(end - start) >= switch
    return on_host, on_device


def blended_path(
    before: tuple[Floats, Floats], after: tuple[Floats, Floats], waits: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """The critical path averaged while one timeline turns gradually into another.

    Changes weighted by it add up to the change in latency, even if the bottleneck moves.
    """
    paths = [
        critical_path(
            before[0] * (1 - share) + after[0] * share,
            before[1] * (1 - share) + after[1] * share,
            waits,
        )
        for share in (np.arange(_BLEND_STEPS) + 0.5) / _BLEND_STEPS
    ]
    on_host, on_device = np.mean(paths, axis=0)
    return on_host, on_device
