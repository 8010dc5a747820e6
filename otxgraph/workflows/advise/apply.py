"""``advise --apply``: combining remedies, confirming the best, and writing it."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from otxgraph.analysis.latencies import Latencies
from otxgraph.analysis.results.advice import Applied
from otxgraph.common.errors import OtxgraphError, WorkerError
from otxgraph.common.files import StrPath, write_atomically
from otxgraph.common.units import count, duration
from otxgraph.fusions.site import OFFLINE, Fix
from otxgraph.model import protos
from otxgraph.model.sources import open_source
from otxgraph.model.weights import append_weight, embed_weights, span_in
from otxgraph.runtime.benchmark import within
from otxgraph.runtime.runner import Progress
from otxgraph.workflows.advise.remedies import (
    DEFAULT,
    LEAST_S,
    Bench,
    Candidate,
    anew,
    worth_disabling,
)
from otxgraph.workflows.advise.validator import seeded

MODEL_NAME, OPTIONS_NAME = "advised.onnx", "session_options.json"
DATA_NAME = f"{MODEL_NAME}.data"
_ONE_FILE_BYTES = 2**31 - 2**24
# Two sessions of one model can differ by about this much, wherever their memory falls.
_LEAST_GAIN = 0.01
_ROUNDS, _LEAST_ENTRANTS = 3, 3


def check_directory(model: StrPath, directory: Path) -> None:
    """Refuse, before any time is spent, to write over the model itself."""
    there = [file for name in (MODEL_NAME, DATA_NAME) if (file := directory / name).exists()]
    own = [Path(model), *open_source(model).external.values()] if there else []
    for file in there:
        if any(other.exists() and file.samefile(other) for other in own):
            raise OtxgraphError(
                f"{file}: is part of the model itself. Choose another directory with -o."
            )


class Search:
    """Greedy: from the best so far, add each other remedy, and switch off what it lets fire."""

    def __init__(self, bench: Bench, singles: Sequence[Candidate], any_interface: bool) -> None:
        self._bench = bench
        timed = [c for c in singles if c.remedy.gain and c.model]
        self._singles = [c for c in timed if any_interface or not c.narrows]
        self._barred = [c for c in singles if c.narrows and c.remedy.outcome == "faster"]
        self._barred = [] if any_interface else self._barred
        self._untimed = sum(candidate.remedy.outcome == "untimed" for candidate in singles)
        self._seen = {frozenset(candidate.fixes) for candidate in singles}
        self._graphs = [candidate.graph for candidate in self._singles]
        self._combinations: list[Candidate] = []

    def run(self, seconds: float, directory: Path, staging: Path, progress: Progress) -> Applied:
        """Writes into ``staging`` the files that the caller then moves to ``directory``."""
        end = time.monotonic() + seconds
        ranked = sorted(self._singles, key=_merit, reverse=True)
        best = ranked[0] if ranked else None
        # Where timing was noisy, the runners-up get a second chance.
        rivals = [each for each in ranked[1:_LEAST_ENTRANTS] if each.remedy.outcome != "slower"]
        for done in range(_ROUNDS):
            share = (end - time.monotonic()) / 2
            if best is None or self._bench.room(share if done else max(share, LEAST_S)) < 2:
                break
            step = within(progress, 0.2 * done, 0.2 * done + 0.2)
            previous, best, rivals = best, self._round(best, rivals, share, step), []
            if best.key == previous.key:
                break
        combinations = [candidate.remedy for candidate in self._combinations]
        if best is None or _gain(best) <= 0:
            return Applied(
                self._nothing("no remedy that keeps the outputs was faster"),
                combinations=combinations,
            )
        # Whatever won among many has had luck on its side, so only new samples count.
        final = anew(best)
        left = max(end - time.monotonic(), seconds / 4)
        result = self._bench.time([final], left, within(progress, 0.6, 1))
        gain, default_us = result.gain(DEFAULT, final.key), result.latency_us(DEFAULT)
        applied = Applied("", None, gain, default_us, combinations)
        if gain.verdict != "faster" or gain.gain_us < _LEAST_GAIN * default_us:
            tried = best.remedy.remedy.removesuffix(".")
            reason = f"the best candidate did not hold up on fresh samples ({tried})"
            return replace(applied, message=self._nothing(reason))
        _write(self._bench, final, staging)
        files = [str(directory / name) for name in (MODEL_NAME, OPTIONS_NAME)]
        applied = replace(applied, remedy=final.remedy, files=files)
        change = f"{duration(default_us)} to {duration(default_us - gain.gain_us)}"
        message = f"{applied.speedup:.2f} times as fast as ORT's default: {change}."
        return replace(applied, message=message)

    def _nothing(self, reason: str) -> str:
        message = f"Nothing beats ORT's default: {reason}."
        if self._untimed:
            message += f" The budget left {count(self._untimed, 'remedy', 'remedies')} untimed."
        more = " One that changes the interface was faster; see --allow-interface-change."
        return message + (more if self._barred else "")

    def _round(
        self, best: Candidate, rivals: Sequence[Candidate], seconds: float, progress: Progress
    ) -> Candidate:
        entrants: list[Candidate] = []
        start = time.monotonic()
        for fixes in self._neighbours(best):
            spent = time.monotonic() - start
            if len(entrants) >= _LEAST_ENTRANTS and len(entrants) + len(
                rivals
            ) + 1 >= self._bench.room(seconds - spent):
                break
            if frozenset(fixes) not in self._seen:
                self._seen.add(frozenset(fixes))
                progress("Combining remedies", 0)
                candidate = self._bench.prepare(fixes)
                if candidate.graph not in self._graphs:
                    self._graphs.append(candidate.graph)
                    self._combinations.append(candidate)
                    entrants += [candidate] if candidate.model else []
        if not entrants and not rivals:
            return best
        holders = [anew(each) for each in (best, *rivals)]
        left = max(seconds - (time.monotonic() - start), 0)
        result = self._bench.time([*holders, *entrants], left, progress)
        return _leader(result, max(holders, key=_merit), entrants)

    def _neighbours(self, best: Candidate) -> Iterator[tuple[Fix, ...]]:
        ranked = sorted(self._singles, key=_merit, reverse=True)
        winners = [c for c in ranked if c.remedy.outcome == "faster" and OFFLINE not in c.fixes]
        yield _union(best, *winners)
        for fix in worth_disabling(best.remedy.fires):
            yield (*best.fixes, fix)
        yield from (_union(best, other) for other in ranked if _gain(other) > 0)
        # A remedy may lose by one of the fusions that it lets fire, and gain by another.
        for other in ranked:
            if len(other.remedy.fires) > 1:
                yield from ((*other.fixes, fix) for fix in worth_disabling(other.remedy.fires))
        yield from (_union(best, other) for other in ranked if other.remedy.outcome != "slower")


def _gain(candidate: Candidate) -> float:
    return candidate.remedy.gain.gain_us if candidate.remedy.gain else 0.0


def _merit(candidate: Candidate) -> float:
    """Between its gain and the least that it may be, so that noise alone does not lead."""
    gain = candidate.remedy.gain
    return (gain.gain_us + gain.low_us) / 2 if gain else 0.0


def _union(*candidates: Candidate) -> tuple[Fix, ...]:
    return tuple(dict.fromkeys(fix for candidate in candidates for fix in candidate.fixes))


def _leader(result: Latencies, best: Candidate, entrants: Sequence[Candidate]) -> Candidate:
    """More changes have to earn their place, against the best so far or else the default."""
    rival = best.key if result.gain(DEFAULT, best.key).gain_us > 0 else DEFAULT
    ahead = [c for c in entrants if result.gain(rival, c.key).verdict == "faster"]
    return min(ahead, key=lambda candidate: result.latency_us(candidate.key), default=best)


def _write(bench: Bench, winner: Candidate, folder: Path) -> None:
    """Raises OtxgraphError unless the model, as written, gives the right outputs."""
    assert winner.spec and winner.model
    path = (folder / MODEL_NAME).absolute()
    path.write_bytes(_with_weights(bench, winner, path.with_name(DATA_NAME)).SerializeToString())
    _check_written(bench, winner, path)
    bench.lab.runner.worker.kill()  # Windows does not move a file that is mapped.
    spec = winner.spec
    options = {
        "model": MODEL_NAME,
        "graph_optimization_level": "ORT_ENABLE_ALL",
        "disabled_optimizers": list(spec.disabled),
        "config_entries": spec.config,
        "providers": [[spec.provider, spec.provider_options]],
        "intra_op_num_threads": spec.threads or 0,
    }
    write_atomically(folder / OPTIONS_NAME, json.dumps(options, indent=2) + "\n")


def _with_weights(bench: Bench, winner: Candidate, data: Path) -> ModelProto:
    """The weights go into the model if they fit, and otherwise into one file beside it."""
    assert winner.spec and winner.model
    model = ModelProto()
    model.CopyFrom(winner.model)
    folder = Path(winner.spec.data_folder or bench.lab.runner.folder)
    tensors = protos.external_tensors(model)
    if bench.lab.runner.model.weight_bytes < _ONE_FILE_BYTES / 1.1:
        embed_weights(model, folder)
        return model
    with data.open("wb") as file:
        for tensor in tensors:
            append_weight(file, tensor, span_in(folder, tensor).chunks())
    return model


def _check_written(bench: Bench, winner: Candidate, path: Path) -> None:
    assert winner.spec and winner.model
    spec = replace(winner.spec, path=str(path), data_folder=None)
    try:
        if seeded(winner.model) == winner.model:
            problem = bench.referee.objection(spec, winner.narrows)
        else:  # Without the seeds its outputs differ from run to run, as the original's do.
            problem = ""
            bench.lab.runner.worker.call("create", spec=spec)
    except WorkerError as error:
        problem = str(error)
    if problem:
        raise OtxgraphError(
            f"{bench.lab.runner.model.label}: the changed model did not hold once its weights "
            f"were put back ({problem}), so it was not written. Make the change by hand: "
            f"{winner.remedy.remedy}"
        )
