"""``sweep``: ``explain`` over models, dimensions, threads and providers."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import msgspec

from otxgraph.analysis.results.sweep import Outcome, Sweep
from otxgraph.capture.file import FILE_NAME
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, make_directory, staged, write_atomically
from otxgraph.report.exports.tables import csv_text
from otxgraph.report.page.sweep import sweep_page
from otxgraph.runtime.runner import Progress, silent
from otxgraph.workflows.sweep.cell import failed, measure_cell
from otxgraph.workflows.sweep.plan import Cell, Plan, make_cells, make_plan
from otxgraph.workflows.sweep.spread import Finished, dask_executor, spread, width_of

FILE_NAMES = "sweep.html", "sweep.csv"


def sweep(
    models: StrPath | Sequence[StrPath] = (),
    *,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    threads: int | Sequence[int] | None = None,
    providers: str | Sequence[str] | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    output_dir: StrPath | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Sweep:
    """Measure each rewrite's gain in every combination of the swept values.

    Args:
        models: Models, and at most one ``.toml`` file. Arguments take the place of its settings.
        dims: Sizes of symbolic dimensions. A model is swept over those that it has.
        threads: Numbers of intra-op threads.
        providers: Execution providers.
        executor: Runs the cells, which carry their files with them. It is not shut down.
        scheduler: The address of a dask.distributed scheduler, in place of ``executor``.
        output_dir: Where each cell is saved as it ends, and then the page and the table. Cells
            that are already there are not measured again, unless they failed.
        progress: Called with the current stage and the fraction done.
        **settings: For every cell, as for :func:`otxgraph.explain`: ``shapes``, ``inputs`` (a
            file), ``seed``, ``budget``, ``device_id``, ``provider_options``, ``python``,
            ``custom_ops`` and ``timeout``.

    Raises:
        OtxgraphError: An argument or the file is unusable. A cell that fails is only recorded.
    """
    named = [models] if isinstance(models, str | os.PathLike) else models
    files = [name for name in named if os.fspath(name).lower().endswith(".toml")]
    if len(files) > 1:
        raise OtxgraphError(f"{files[1]}: a sweep takes one TOML file. Merge them.")
    if scheduler is not None and (executor or not scheduler):
        raise OtxgraphError("--scheduler: needs an address, and no executor beside it.")
    swept = {"dims": dims, "threads": threads, "providers": providers}
    swept["models"] = [os.fspath(name) for name in named if name not in files] or None
    plan = make_plan(files[0] if files else None, swept | settings)
    progress("Reading the models", 0)
    cells = make_cells(plan)
    directory = None if output_dir is None else make_directory(output_dir)
    saved = (_saved(directory, cell) for cell in cells) if directory else ()
    outcomes = {outcome.cell: outcome for outcome in saved if outcome}
    resumed = len(outcomes)
    outcomes |= {cell.key: failed(cell, cell.error) for cell in cells if cell.error}
    todo = [cell for cell in cells if cell.key not in outcomes]

    def report(stage: str, part: float) -> None:
        done = len(outcomes)
        progress(f"{done} of {len(cells)} cells done. {stage}", (done + part) / len(cells))

    for outcome, capture in _run(todo, plan, executor, scheduler, report):
        if directory:
            # The record comes last, since it is what marks the cell as done.
            if capture:
                write_atomically(_record(directory, outcome.cell).with_name(FILE_NAME), capture)
            write_atomically(_record(directory, outcome.cell), msgspec.json.encode(outcome))
        outcomes[outcome.cell] = outcome
        report("", 0)
    result = Sweep(resumed, [outcomes[cell.key] for cell in cells])
    measured = any(outcome.error is None for outcome in outcomes.values())
    # A page of nothing but failures does not replace an earlier one.
    if directory and (measured or not (directory / FILE_NAMES[0]).exists()):
        texts = sweep_page(result), csv_text(result.rows())
        with staged(directory) as staging:
            for name, text in zip(FILE_NAMES, texts, strict=True):
                write_atomically(staging / name, text)
    return result


def _run(
    cells: Sequence[Cell],
    plan: Plan,
    executor: Executor | None,
    scheduler: str | None,
    report: Progress,
) -> Iterator[Finished]:
    def waiting(workers: int) -> None:
        report("Measuring" if workers else "Waiting for the scheduler to get a worker", 0)

    if scheduler and cells:
        with dask_executor(scheduler) as (remote, width):
            yield from spread(cells, plan, remote, width, waiting)
    elif executor:
        yield from spread(cells, plan, executor, lambda: width_of(executor), waiting)
    else:
        for cell in cells:
            report("Waiting for the device", 0)
            yield measure_cell(cell, plan, None, report)


def _record(directory: Path, key: str) -> Path:
    return directory / "cells" / key / "cell.json"


def _saved(directory: Path, cell: Cell) -> Outcome | None:
    """None if it is missing, damaged or a failure, and so must be measured."""
    try:
        outcome = msgspec.json.decode(_record(directory, cell.key).read_bytes(), type=Outcome)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError):
        return None
    whole = outcome.machine and outcome.fusions and outcome.baseline_us
    return outcome if whole and outcome.cell == cell.key and outcome.error is None else None
