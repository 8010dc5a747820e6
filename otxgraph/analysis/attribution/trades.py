"""Which layers of a less precise model cost most accuracy for the time that they gain."""

import math
from collections.abc import Sequence

from otxgraph.analysis.attribution.pair_rows import LayerRow, PairRow
from otxgraph.analysis.attribution.rows import TimedRewriteRow
from otxgraph.analysis.rows import EnvironmentRow, InputRow
from otxgraph.capture.pair import NOT_FINITE_DB
from otxgraph.capture.records import Capture, Pair

_NEGLIGIBLE_GAIN = 0.002  # Of the latency. Smaller gains are mostly noise, and rank alike.
_NEGLIGIBLE_SHARE = 0.002
_ENOUGH, _MOST_KEPT = 0.5, 12


def pair_row(
    capture: Capture, pair: Pair, rewrites: Sequence[TimedRewriteRow], latency_us: float
) -> PairRow:
    layers = _layers(pair, rewrites, latency_us)
    nodes, share = list(pair.overflow.file_nodes if pair.overflow else ()), 0.0
    for layer in layers[:_MOST_KEPT]:
        nodes += layer.nodes if share < _ENOUGH else []
        share += layer.error_share
    unmatched = [row for site, row in zip(pair.sites, rewrites, strict=True) if not site.evidence]
    is_timed = bool(capture.executions)
    return PairRow(
        EnvironmentRow.of(pair.environment),
        list(map(InputRow.of, pair.inputs)),
        generated_inputs=any(not fed.values.startswith("given") for fed in capture.inputs),
        problem=pair.problem,
        weights_differ=pair.weights_differ,
        matches=pair.matches,
        unmatched_before_us=sum(row.before_us or 0 for row in unmatched) if is_timed else None,
        unmatched_after_us=sum(row.after_us or 0 for row in unmatched) if is_timed else None,
        output_sqnr_db=pair.output_sqnr_db,
        precision=pair.precision,
        overflow=pair.overflow,
        keep_in_float32=layers,
        unweighed=pair.unweighed,
        argument=pair.precision
        and ("node_block_list" if pair.precision == "float16" else "nodes_to_exclude"),
        nodes_to_keep=list(dict.fromkeys(nodes)),
    )


def _layers(pair: Pair, rewrites: Sequence[TimedRewriteRow], latency_us: float) -> list[LayerRow]:
    """Only where the outputs' error is a number, of which each layer can have a share."""
    whole_db = pair.output_sqnr_db
    if whole_db is None or whole_db <= NOT_FINITE_DB:
        return []
    powers = {
        index: 10 ** (-site.output_sqnr_db / 10)
        for index, site in enumerate(pair.sites)
        if site.output_sqnr_db is not None
    }
    # What the layers leave unexplained stays, whichever are kept.
    whole = max(sum(powers.values()), 10 ** (-whole_db / 10))

    def error_per_us(index: int) -> float:
        return powers[index] / max(rewrites[index].gain_us or 0, _NEGLIGIBLE_GAIN * latency_us)

    rows, removed, given_up_us = [], 0.0, 0.0
    for index in sorted(powers, key=error_per_us, reverse=True):
        share, row = powers[index] / whole, rewrites[index]
        if share >= _NEGLIGIBLE_SHARE:
            removed, given_up_us = removed + share, given_up_us + (row.gain_us or 0)
            so_far_db = _recovered_db(removed)
            alone = share, _recovered_db(share), row.gain_us
            together = so_far_db and whole_db + so_far_db, row.gain_us and given_up_us
            rows.append(LayerRow(index, row.scope, pair.sites[index].file_nodes, *alone, *together))
    return rows


def _recovered_db(share: float) -> float | None:
    return -10 * math.log10(1 - share) if share < 1 - 1e-6 else None
