"""Measuring one cell, on whichever machine it is sent to."""

import os
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from otxgraph.analysis.results.records import Record
from otxgraph.capture.file import FILE_NAME, save_capture
from otxgraph.capture.sweep import CellGain, Machine, Outcome
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import temporary_folder
from otxgraph.common.progress import Progress, silent
from otxgraph.runtime.client import Worker
from otxgraph.runtime.gpu.nvml import gpu_address
from otxgraph.runtime.locks import exclusive
from otxgraph.runtime.machine import describe_machine
from otxgraph.runtime.providers import CUDA, short_name
from otxgraph.runtime.specs import RunOptions
from otxgraph.workflows.explain.run import explain
from otxgraph.workflows.sweep.plan import Cell, Plan

Parcel = Mapping[str, Sequence[bytes]]


def failed(cell: Cell, error: str) -> Outcome:
    return Outcome(cell.key, cell.model, cell.dims, cell.threads, cell.provider, error)


def measure_cell(
    cell: Cell, plan: Plan, parcel: Parcel | None, progress: Progress = silent
) -> tuple[Outcome, bytes | None]:
    """Returns the outcome and the capture. A failure is an outcome too.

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
                inputs, libraries = plan.inputs, plan.custom_ops
                if parcel:
                    paths = _unpack(parcel, folder)
                    model = next((p for n, p in paths.items() if n.startswith("model/")), model)
                    inputs = paths.get("inputs.npz")
                    libraries = [path for n, path in paths.items() if n.startswith("ops/")]
                result = explain(
                    model,
                    provider=cell.provider,
                    device_id=plan.device_id,
                    provider_options=plan.provider_options,
                    threads=cell.threads,
                    dims=cell.dims,
                    shapes=plan.shapes,
                    inputs=inputs,
                    seed=plan.seed,
                    python=plan.python,
                    custom_ops=libraries,
                    timeout=plan.timeout,
                    budget=plan.budget,
                    progress=progress,
                )
                _fill(outcome, machine, result.to_dict())
                named = msgspec.structs.replace(result._capture, model=cell.model)
                capture = save_capture(named, folder / FILE_NAME).read_bytes()
                outcome.finished = time.time()
        except Exception as error:  # Even a bug in one cell must not cost the others.
            message = str(error) if isinstance(error, OtxgraphError) else repr(error)
            outcome.error, outcome.fusions = message.replace(model, cell.model), []
    return outcome, capture


def _gpu_of(cell: Cell, plan: Plan, folder: Path) -> str | None:
    """Only ``cuda`` is sure to keep to one GPU: ``auto`` may turn to the CPU."""
    if short_name(cell.provider) != short_name(CUDA):
        return None
    settings = {"device_id": str(plan.device_id)} | plan.provider_options
    with Worker(RunOptions(python=plan.python, timeout=plan.timeout), folder) as worker:
        return gpu_address(worker, CUDA, settings)


def _unpack(parcel: Parcel, folder: Path) -> dict[str, str]:
    for name, pieces in parcel.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            file.writelines(pieces)
    return {name: str(folder / name) for name in parcel}


def _fill(outcome: Outcome, machine: Machine, result: Record) -> None:
    environment = result["environment"]
    machine.gpu, machine.ort_version = environment["gpu"], environment["ort_version"]
    machine.provider = environment["provider"]
    outcome.error, outcome.warnings = None, list(result["warnings"])
    if failure := result["failure"]:
        outcome.warnings.append(f"Level {failure['level']} fails: {failure['message']}.")
    if result["outputs"]["verdict"] == "differs":
        outcome.warnings.append("Optimization changes the outputs; run `otxgraph check`.")
    outcome.baseline_us, outcome.latency_us = (result["levels"][i]["latency_us"] for i in (0, -1))
    sums = [result[key] | {"kind": key, "level": ""} for key in ("total", "remainder")]
    outcome.fusions = msgspec.convert([sums[0], *result["gains"], sums[1]], list[CellGain])
