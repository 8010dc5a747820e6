"""``sweep``: ``explain`` over models, dimensions, threads and providers."""

from concurrent.futures import Executor

from otxgraph.analysis.sweep import SweepResult, find_charts
from otxgraph.capture.sweep import read_cell, save_cell
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath, make_directory, write_together
from otxgraph.common.progress import Progress
from otxgraph.report.exports.sweep import sweep_tables
from otxgraph.report.exports.tables import csv_text
from otxgraph.report.page.sweep import sweep_page
from otxgraph.report.words.sweep import sweep_warnings
from otxgraph.workflows.sweep.cell import failed
from otxgraph.workflows.sweep.plan import Objects, Plan, make_cells
from otxgraph.workflows.sweep.spread import run_cells

FILE_NAMES = "sweep.html", "sweep.csv"


def sweep(
    plan: Plan,
    objects: Objects,
    executor: Executor | None,
    scheduler: str | None,
    output_dir: StrPath | None,
    progress: Progress,
) -> SweepResult:
    if scheduler is not None and (executor or not scheduler):
        raise OtxgraphError("--scheduler: needs an address, and no executor beside it.")
    progress("Reading the models", 0)
    cells = make_cells(plan, objects)
    directory = None if output_dir is None else make_directory(output_dir)
    saved = (read_cell(directory, cell.key) for cell in cells) if directory else ()
    outcomes = {outcome.cell: outcome for outcome in saved if outcome}
    resumed = len(outcomes)
    outcomes |= {cell.key: failed(cell, cell.error) for cell in cells if cell.error}
    todo = [cell for cell in cells if cell.key not in outcomes]

    def report(stage: str, part: float) -> None:
        done = len(outcomes)
        progress(f"{done} of {len(cells)} cells done. {stage}", (done + part) / len(cells))

    for outcome, capture in run_cells(todo, plan, executor, scheduler, report):
        if directory:
            save_cell(directory, outcome, capture)
        outcomes[outcome.cell] = outcome
        report("", 0)
    ordered = [outcomes[cell.key] for cell in cells]
    result = SweepResult(ordered, find_charts(ordered), resumed, warnings=sweep_warnings(ordered))
    # A page of nothing but failures does not replace an earlier one.
    if directory and (result.measured or not (directory / FILE_NAMES[0]).exists()):
        texts = sweep_page(result), csv_text(sweep_tables(result).rows)
        write_together(directory, dict(zip(FILE_NAMES, texts, strict=True)))
    return result
