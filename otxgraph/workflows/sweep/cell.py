"""Measuring one cell, on whichever machine it is sent to."""

import dataclasses
import os
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from otxgraph.analysis.attribution.account import heading
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.rows import figures
from otxgraph.capture.file import FILE_NAME, save_capture
from otxgraph.capture.sweep import CellGain, Machine, Outcome
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import temporary_folder
from otxgraph.common.progress import Progress, silent
from otxgraph.report.explanation import explanation_warnings
from otxgraph.runtime.client import Worker
from otxgraph.runtime.gpu.nvml import gpu_address
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.locks import exclusive
from otxgraph.runtime.machine import describe_machine
from otxgraph.runtime.providers import CUDA, short_name
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.explain.run import run_explain
from otxgraph.workflows.job import Job
from otxgraph.workflows.sweep.plan import Cell, Plan

Parcel = Mapping[str, Sequence[bytes]]


def failed(cell: Cell, error: str) -> Outcome:
    return Outcome(cell.key, cell.model, cell.dims, cell.threads, cell.provider, error)


def measure_cell(
    cell: Cell, plan: Plan, parcel: Parcel | None, progress: Progress = silent
) -> tuple[Outcome, bytes | None]:
    """Return the outcome and the capture. A failure is an outcome too.

    Args:
        parcel: The content of the cell's files, in pieces. None to read them where they are.
    """
    outcome, capture = failed(cell, ""), None
    here = describe_machine()
    outcome.machine = machine = Machine(socket.gethostname(), os.getpid(), here.cpu, here.cores)
    model = cell.model
    with temporary_folder() as folder:
        try:
            with exclusive(lambda: _gpu_of(cell, plan, folder)) as machine.bus_id:
                outcome.started = time.time()
                job = _job(cell, plan, _unpack(parcel or {}, folder))
                model = os.fspath(job.model)
                analysis = run_explain(job, plan.budget, progress)
                _fill(outcome, machine, analysis)
                named = msgspec.structs.replace(analysis.capture, model=cell.model)
                capture = save_capture(named, folder / FILE_NAME).read_bytes()
                outcome.finished = time.time()
        except Exception as error:  # Even a bug in one cell must not cost the others.
            message = str(error) if isinstance(error, OtxgraphError) else repr(error)
            outcome.error, outcome.fusions = message.replace(model, cell.model), []
    return outcome, capture


def _gpu_of(cell: Cell, plan: Plan, folder: Path) -> str | None:
    """Only ``cuda`` is sure to keep to one GPU: ``auto`` may turn to the CPU."""
    if short_name(cell.options.provider) != short_name(CUDA):
        return None
    settings = {"device_id": str(plan.device_id)} | dict(cell.options.provider_options)
    with Worker(RunOptions(python=plan.python, timeout=plan.timeout), folder) as worker:
        return gpu_address(worker, CUDA, settings)


def _unpack(parcel: Parcel, folder: Path) -> dict[str, str]:
    for name, pieces in parcel.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.writelines(pieces)
    return {name: str(folder / name) for name in parcel}


def _job(cell: Cell, plan: Plan, unpacked: dict[str, str]) -> Job:
    """The cell's job, on the copies of its files if they came with it."""

    def copies(kind: str) -> list[str]:
        return [path for name, path in unpacked.items() if name.startswith(f"{kind}/")]

    model = cell.in_memory or next(iter(copies("model")), cell.model)
    session = cell.options.session
    libraries = copies("plugins") or session.provider_libraries
    options = dataclasses.replace(
        cell.options,
        custom_ops=copies("ops") or cell.options.custom_ops,
        session=msgspec.structs.replace(session, provider_libraries=libraries),
    )
    inputs = plan.inputs
    if files := copies("inputs"):
        inputs = files[0] if len(files) == 1 else os.path.dirname(files[0])
    return Job(model, options, InputOptions(cell.dims, plan.shapes, inputs, plan.seed))


def _fill(outcome: Outcome, machine: Machine, analysis: Analysis) -> None:
    environment, account = analysis.capture.environment, analysis.account
    machine.gpu, machine.ort_version = environment.gpu, environment.ort_version
    machine.provider = environment.provider
    outcome.error, outcome.warnings = None, explanation_warnings(analysis)
    if failure := analysis.capture.failure:
        outcome.warnings.append(f"Level {failure.level} fails: {failure.message}.")
    if analysis.outputs_verdict == "differs":
        outcome.warnings.append("Optimization changes the outputs; run `otxgraph check`.")
    latencies = [level.latency_us for level in analysis.levels.values()]
    outcome.baseline_us, outcome.latency_us = latencies[0], latencies[-1]
    outcome.fusions = [CellGain("", "total", *figures(account.total))]
    for gain in account.gains:
        level, kind, optimizers, sites = heading(gain)
        outcome.fusions.append(
            CellGain(level, kind, *figures(gain.estimate), (*optimizers,), sites)
        )
    outcome.fusions.append(CellGain("", "remainder", *figures(account.remainder)))
