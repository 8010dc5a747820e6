"""``advise --apply``: combining remedies, confirming the best, and writing it."""

import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from otxgraph.analysis.advice import AppliedRow, baseline_name
from otxgraph.analysis.remedies import DEFAULT, Remedy, combinations, leader, merit
from otxgraph.analysis.rows import UNMEASURED, optional_figures
from otxgraph.capture.session import options_file_text
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import write_atomically
from otxgraph.common.progress import Progress, within
from otxgraph.common.units import count, duration
from otxgraph.fusions.site import sentence
from otxgraph.model.prepare import Prepared, named_dimensions
from otxgraph.model.protos import external_tensors
from otxgraph.model.seeds import seeded
from otxgraph.model.weights import append_weight, embed_weights, fits_one_file, span_in
from otxgraph.report.words.run import session_lines
from otxgraph.runtime.specs import SessionSpec
from otxgraph.workflows.advise.trials import LEAST_S, Trials

MODEL_NAME, DATA_NAME, OPTIONS_NAME = "advised.onnx", "advised.onnx.data", "session_options.json"
FILE_NAMES = MODEL_NAME, DATA_NAME, OPTIONS_NAME
# Two sessions of one model can differ by about this much, wherever their memory falls.
_LEAST_GAIN = 0.01
_ROUNDS, _LEAST_COMBINATIONS = 3, 3


def check_directory(model: Prepared, directory: Path) -> None:
    """Refuse, before any time is spent, to write over the model itself."""
    own = {span.file for span in model.places.values()} | {model.file or model.path}
    for file in (directory / MODEL_NAME, directory / DATA_NAME):
        if file.exists() and any(map(file.samefile, own)):
            raise OtxgraphError(
                f"{file}: is part of the model itself. Choose another directory with -o."
            )


class Search:
    """Greedy: from the best so far, add each other remedy, and switch off what it lets fire."""

    def __init__(self, trials: Trials, singles: Sequence[Remedy], any_interface: bool) -> None:
        self._trials, self._singles, self._any_interface = trials, singles, any_interface
        usable = [r for r in singles if r.gain and r.validated and (any_interface or not r.narrows)]
        self._ranked = sorted(usable, key=merit, reverse=True)
        self._seen = {frozenset(remedy.fixes) for remedy in singles}
        self._combined: list[Remedy] = []

    def run(self, seconds: float, directory: Path, staging: Path, progress: Progress) -> AppliedRow:
        """Writes into ``staging`` the files that the caller then moves to ``directory``."""
        end = time.monotonic() + seconds
        best = self._best(end, progress) if self._ranked else None
        combined = [remedy.row() for remedy in self._combined]
        if best is None or best.gain_us <= 0:
            message = self._nothing("no remedy that keeps the outputs was faster")
            return AppliedRow(*UNMEASURED, message=message, combinations=combined)
        # Whatever won among many has had luck on its side, so only new samples count.
        final, left = replace(best), max(end - time.monotonic(), seconds / 4)
        default_us = self._trials.time([final], left, within(progress, 0.6, 1)).latency_us(DEFAULT)
        row = final.row()
        tried = row.remedy.removesuffix(".")
        applied = AppliedRow(
            *optional_figures(final.gain),
            message=self._nothing(f"the best candidate did not hold up on fresh samples ({tried})"),
            default_us=default_us,
            combinations=combined,
        )
        if final.outcome != "faster" or final.gain_us < _LEAST_GAIN * default_us:
            return applied
        _write(self._trials, final, staging)
        files = [str(directory / name) for name in (MODEL_NAME, OPTIONS_NAME)]
        speedup = default_us / (default_us - final.gain_us)
        change = f"{duration(default_us)} to {duration(default_us - final.gain_us)}"
        return structs.replace(
            applied,
            message=f"{speedup:.2f} times as fast as {self._baseline}: {change}.",
            improved=True,
            remedy=row,
            speedup=speedup,
            files=files,
            python=_python(files[0], self._trials.specs[final.key]),
        )

    @property
    def _baseline(self) -> str:
        return baseline_name(self._trials.runner.deployed)

    def _nothing(self, reason: str) -> str:
        message = f"Nothing beats {self._baseline}: {reason}."
        if untimed := sum(remedy.outcome == "untimed" for remedy in self._singles):
            message += f" The budget left {count(untimed, 'remedy', 'remedies')} untimed."
        barred = [r for r in self._singles if r.narrows and r.outcome == "faster"]
        if barred and not self._any_interface:
            message += " One that changes the interface was faster; see --allow-interface-change."
        return message

    def _best(self, end: float, progress: Progress) -> Remedy:
        best = self._ranked[0]
        # Where timing was noisy, the runners-up get a second chance.
        rivals = [r for r in self._ranked[1:_LEAST_COMBINATIONS] if r.outcome != "slower"]
        for done in range(_ROUNDS):
            share = (end - time.monotonic()) / 2
            if self._trials.room(share if done else max(share, LEAST_S)) < 2:
                break
            step = within(progress, 0.2 * done, 0.2 * done + 0.2)
            previous, best, rivals = best, self._round(best, rivals, share, step), []
            if best.key == previous.key:
                break
        return best

    def _round(
        self, best: Remedy, rivals: Sequence[Remedy], seconds: float, progress: Progress
    ) -> Remedy:
        new: list[Remedy] = []
        end = time.monotonic() + seconds
        for fixes in combinations(best, self._ranked):
            room = self._trials.room(end - time.monotonic()) - len(rivals) - 1
            if len(new) >= max(_LEAST_COMBINATIONS, room):
                break
            if frozenset(fixes) not in self._seen:
                self._seen.add(frozenset(fixes))
                progress("Combining remedies", 0)
                remedy = self._trials.prepare(fixes)
                if all(remedy.ops != other.ops for other in self._ranked + self._combined):
                    self._combined.append(remedy)
                    new += [remedy] if remedy.validated else []
        if not new and not rivals:
            return best
        # Copies, so that the figures already noted of them stay as they are.
        earlier = [replace(each) for each in (best, *rivals)]
        latencies = self._trials.time(earlier + new, max(end - time.monotonic(), 0), progress)
        return leader(latencies, max(earlier, key=merit), new)


def _write(trials: Trials, winner: Remedy, folder: Path) -> None:
    """Raises OtxgraphError unless the model, as written, gives the right outputs."""
    spec, model = trials.specs[winner.key], deepcopy(trials.models[winner.key])
    path, source = (folder / MODEL_NAME).absolute(), Path(spec.data_folder or trials.runner.folder)
    if fits_one_file(trials.runner.model.weight_bytes):
        embed_weights(model, source)
    else:
        with path.with_name(DATA_NAME).open("wb") as file:
            for tensor in external_tensors(model):
                append_weight(file, tensor, span_in(source, tensor).chunks())
    path.write_bytes(model.SerializeToString())
    if problem := _objection_to_file(trials, winner, path):
        raise OtxgraphError(
            f"{trials.runner.model.label}: the changed model did not hold once its weights "
            f"were put back ({problem}), so it was not written. Make the change by hand: "
            f"{sentence(winner.fixes)}"
        )
    trials.runner.stop()  # Windows does not move a file that is mapped.
    device = spec.provider, spec.provider_options, spec.threads, spec.custom_ops
    # A remedy may have written a dimension into the model, and its name would then be refused.
    named = named_dimensions(model.graph.input)
    left = {name: size for name, size in spec.settings.fixed_dims.items() if name in named}
    settings = structs.replace(spec.settings, fixed_dims=left)
    write_atomically(folder / OPTIONS_NAME, options_file_text(MODEL_NAME, settings, *device))


def _objection_to_file(trials: Trials, winner: Remedy, path: Path) -> str:
    spec = replace(trials.specs[winner.key], path=str(path), data_folder=None)
    model = trials.models[winner.key]
    try:
        if seeded(model) == model:
            return trials.validator.objection(spec, winner.narrows)
        # Without the seeds its outputs differ from run to run, as the original's do.
        trials.runner.try_loading(spec)
    except WorkerError as error:
        return str(error)
    return ""


def _python(path: str, spec: SessionSpec) -> str:
    device = spec.provider, spec.provider_options, spec.threads, spec.custom_ops
    return "\n".join(session_lines(ascii(path), spec.settings, *device, ort="onnxruntime"))
