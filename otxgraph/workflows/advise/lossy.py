"""Changes that move the outputs, each in as many layers as the least SQNR allows."""

import bisect
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from statistics import median

from msgspec import structs
from onnx import ModelProto

from otxgraph.analysis.advice import LossyRow
from otxgraph.analysis.choice import CATALOGUE, REMEDY, Change, TimedSite
from otxgraph.analysis.verdict import Note
from otxgraph.capture.pair import NOT_FINITE_DB
from otxgraph.common.errors import WorkerError
from otxgraph.fusions.editor import Editor
from otxgraph.fusions.replacements import find_replacements
from otxgraph.fusions.site import FIX_SHAPES, Fix
from otxgraph.model.editable import EditableModel
from otxgraph.model.protos import attribute
from otxgraph.model.weights import external_bytes
from otxgraph.report.words import advise as words
from otxgraph.runtime.outside import ToolRun
from otxgraph.workflows.advise.search import Search
from otxgraph.workflows.advise.sites import Trial
from otxgraph.workflows.pair.errors import measure_errors, output_errors
from otxgraph.workflows.pair.matching import injected_tensors

QUANTIZERS = {"int8": "Dynamic int8", "int4": "int4 weights"}
_QUANTIZED_OPS = frozenset(["MatMulInteger", "QAttention", "MatMulNBits"])
_INT8_LEVEL = 4
_GELU = Fix("lossy", "GeluApproximation", config=(("optimization.enable_gelu_approximation", "1"),))
_STAGE = "Trying lossy changes"
# Exact changes come later, and their rounding moves a quantized model's error a little.
_MARGIN_DB = 0.5


def lossy_offers(search: Search, quantizers: Sequence[ToolRun]) -> list[list[Change]]:
    """For each kind of change, its sites."""
    editor = search.trials.editor
    results = {("accuracy_level 4", CATALOGUE): _computing_in_int8(editor)}
    for run in quantizers:
        if run.result:
            key = QUANTIZERS[run.tool], "onnxruntime.quantization"
            results[key] = ModelProto.FromString(run.result.read_bytes())
        else:
            problem = words.no_result(run.error)
            editor.runner.warnings.append(f"{QUANTIZERS[run.tool]} was not tried. {problem}")
    offers = [
        [
            Change(site, *key, frozenset(site.nodes), lossy=True)
            for site in find_replacements(editor.model, result)
            if not _QUANTIZED_OPS.isdisjoint(site.new_ops)
        ]
        for key, result in results.items()
    ]
    return [*filter(None, offers), [Change((_GELU,), _GELU.sentence, REMEDY, lossy=True)]]


def _computing_in_int8(editor: Editor) -> ModelProto:
    editable = EditableModel(editor.model)
    for node in editable.graph.node:
        if node.op_type == "MatMulNBits" and attribute(node, "accuracy_level") != _INT8_LEVEL:
            editable.set_attribute(node.name, "accuracy_level", _INT8_LEVEL)
    return editable.proto


def try_lossy(search: Search, offers: Sequence[list[Change]], seconds: float) -> list[LossyRow]:
    """Keep the one that gains most, and of the others what the outputs can still bear."""
    tried = [trial for offer in offers for trial in search.prepare(iter([offer]), 1, _STAGE)]
    search.time(tried, seconds, _STAGE)
    options = [_within_sqnr(search, trial, search.left_s / 4 / len(tried)) for trial in tried]
    for trial in tried:
        trial.executed.remove_files()
    rows, kept = [], list[TimedSite]()
    for row, sites in sorted(options, key=lambda option: -option[0].speedup):
        free = [site for site in sites if not any(map(site.overlaps, kept))]
        search.keep(free, [])
        applied = [site for site in free if site.changes[0] in search.best.candidate.changes]
        rows.append(structs.replace(row, applied=bool(applied)))
        kept += applied
    return rows


def _within_sqnr(search: Search, trial: Trial, seconds: float) -> tuple[LossyRow, list[TimedSite]]:
    """The sites with the least error for their gain, as many of them as the outputs allow."""
    search.report("Finding the layers to keep in float")
    latency_us, best = search.timer.latency_us, search.best.candidate
    sites = _least_harmful_first(search, trial, seconds)

    @cache
    def figures(count: int) -> tuple[float | None, int]:
        new = [change for site in sites[:count] for change in site.changes]
        candidate = search.candidates.build(best.changes, new)
        size = candidate.model.ByteSize() + external_bytes(candidate.model)
        try:
            fixed_shapes = FIX_SHAPES in best.fixes
            return search.trials.validator.sqnr_db(candidate.spec, fixed_shapes), size
        except WorkerError:
            return NOT_FINITE_DB, size

    def is_too_noisy(count: int) -> bool:
        db = figures(count)[0]
        return db is not None and db < search.min_sqnr_db + _MARGIN_DB

    count = len(sites)
    if is_too_noisy(count):
        count = bisect.bisect_left(range(1, count), True, key=is_too_noisy)
    for site in sites[count:]:
        note = Note("changes_results", "The outputs would fall below --min-sqnr.", site)
        search.notes |= dict.fromkeys(site.changes, note)
    gain_us = sum(site.gain.gain_us for site in sites[:count])
    row = LossyRow(
        change=trial.new[0].name,
        layers=len(sites),
        changed=count,
        speedup=latency_us / (latency_us - gain_us),
        size_bytes=figures(count)[1],
        sqnr_db=figures(count)[0],
        all_layers_sqnr_db=figures(len(sites))[0],
        kept_in_float=[
            node for site in sites[count:][::-1] for c in site.changes for node in sorted(c.nodes)
        ],
    )
    return row, sites[:count]


def _least_harmful_first(search: Search, trial: Trial, seconds: float) -> list[TimedSite]:
    """Those that pay, by the power of the error that each alone gives the outputs for its gain."""
    sites = search.paying(trial)
    found: dict[int, float | None] = {}
    if trial.matcher and len(sites) > 1:
        best, own = search.best, trial.executed
        with suppress(WorkerError):
            errors = measure_errors(own.profiled, best.flow, own.flow, trial.matcher.matches)
            tensors = {
                number: [
                    name
                    for place, changes in trial.places.items()
                    if not changes.isdisjoint(site.changes)
                    for name in injected_tensors(place, best.flow, errors)
                ]
                for number, site in enumerate(sites)
            }
            found = output_errors(best.profiled, best.flow, own.flow, errors, tensors, seconds)
    powers = {
        sites[number]: 0.0 if db is None else 10 ** (-db / 10) for number, db in found.items()
    }
    usual = median(powers.values()) if powers else 1.0
    return sorted(sites, key=lambda site: powers.get(site, usual) / site.gain.gain_us)
