"""Handing cells to an executor, with their files, a few at a time."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from contextlib import contextmanager
from functools import partial

from otxgraph.capture.sweep import Outcome
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.progress import Progress
from otxgraph.workflows.sweep.cell import Parcel, failed, measure_cell
from otxgraph.workflows.sweep.plan import Cell, Plan

Finished = tuple[Outcome, bytes | None]

_PIECE_BYTES = 2**28  # Transports limit the size of one message.
_CONNECT_S, _POLL_S = 10, 2.0
_UNKNOWN_WIDTH = 32


def run_cells(
    cells: Sequence[Cell],
    plan: Plan,
    executor: Executor | None,
    scheduler: str | None,
    report: Progress,
) -> Iterator[Finished]:
    """Measure the cells on a scheduler, on an executor, or else here. Yield each as it ends."""
    if scheduler and cells:
        with _dask_executor(scheduler) as (remote, width):
            yield from _spread(cells, plan, remote, width, report)
    elif executor:
        size = getattr(executor, "_max_workers", _UNKNOWN_WIDTH)  # The standard pools have it.
        yield from _spread(cells, plan, executor, lambda: size, report)
    else:
        for cell in cells:
            report("Waiting for the device", 0)
            yield measure_cell(cell, plan, None, report)


@contextmanager
def _dask_executor(address: str) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """A scheduler's executor, and a count of its workers' threads at any moment."""
    try:
        from distributed import Client
    except ImportError as error:
        raise OtxgraphError(
            "--scheduler: needs dask.distributed. Install otxgraph's `cluster` extra."
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise OtxgraphError(
            f"--scheduler {address}: cannot connect ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from error

    def threads() -> int:
        try:
            return int(sum(client.nthreads().values()))  # type: ignore[no-untyped-call]
        except Exception:  # The scheduler is gone, which the cells will report.
            return 0

    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield client.get_executor(pure=False), threads  # type: ignore[no-untyped-call]


def _spread(
    cells: Sequence[Cell],
    plan: Plan,
    executor: Executor,
    width: Callable[[], int],
    report: Progress,
) -> Iterator[Finished]:
    """Keep as many cells running as ``width`` says that the executor can take.

    No more are sent than can run, so a zoo is never in memory at once, and a cell does not queue
    behind a slow machine while another is idle.
    """
    queue = deque(cells)
    running: dict[Future[Finished], Cell] = {}
    model: str | None = None
    parcel: Parcel = {}
    try:
        while queue or running:
            room = width()
            while queue and len(running) < max(room, 1):
                cell = queue.popleft()
                try:
                    if cell.model != model:
                        model, parcel = cell.model, _pack(cell)
                    # Bound, so that Dask does not search the arguments for keys and collections.
                    running[executor.submit(partial(measure_cell, cell, plan, parcel))] = cell
                except Exception as error:
                    yield failed(cell, f"It could not be sent: {error!r}"), None
            report("Measuring" if room else "Waiting for the scheduler to get a worker", 0)
            for future in wait(running, _POLL_S, FIRST_COMPLETED).done:
                cell = running.pop(future)
                try:
                    finished = future.result()
                except (Exception, CancelledError) as error:
                    finished = failed(cell, f"The executor lost it: {error!r}"), None
                yield finished
    finally:
        for future in running:
            future.cancel()


def _pack(cell: Cell) -> Parcel:
    parcel = {}
    for name, path in cell.files.items():
        with path.open("rb") as file:
            parcel[name] = list(iter(partial(file.read, _PIECE_BYTES), b""))
    return parcel
