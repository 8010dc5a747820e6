"""The result of ``explain``: the rows of an analysis, and the sentences that go with them."""

from collections import Counter

from msgspec.structs import asdict, astuple, replace

from otxgraph.analysis.attribution import rows
from otxgraph.analysis.attribution.account import heading, sites_by_optimizer
from otxgraph.analysis.attribution.analysis import Analysis
from otxgraph.analysis.attribution.cluster_times import cluster_rows
from otxgraph.analysis.attribution.device import cpu_fallback, gpu_state, kernel_rows
from otxgraph.analysis.attribution.gains import Gain
from otxgraph.analysis.attribution.headroom import Headroom
from otxgraph.analysis.attribution.hot_spots import hot_spots, module_times
from otxgraph.analysis.attribution.products import Products, find_products
from otxgraph.analysis.attribution.trades import pair_row
from otxgraph.analysis.diff.history import History
from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.analysis.rows import EnvironmentRow, EstimateRow, InputRow, figures, optional_figures
from otxgraph.capture.records import what_if_key
from otxgraph.model.graph import collector_paused
from otxgraph.report.words.hot_spots import ceiling
from otxgraph.report.words.mechanism import why
from otxgraph.report.words.precision import still_wide
from otxgraph.report.words.run import disabling


@collector_paused()
def explanation_result(analysis: Analysis) -> rows.ExplanationResult:
    capture, history, account = analysis.capture, analysis.history, analysis.account
    headroom = Headroom(capture, history.graphs, analysis.node_times)
    clusters, outside = cluster_rows(history, analysis.node_times, analysis.site_gains)
    differences = [rows.DifferenceRow(*astuple(output)) for output in capture.outputs]
    levels, spots = list(analysis.levels.values()), hot_spots(history, headroom)
    placed = zip(analysis.rewrite_rows(), history.rewrite_places, strict=True)
    rewrites, pair = [row.at(place) for row, place in placed], capture.pair
    anchors = history.places(headroom.first)
    return rows.ExplanationResult(
        model=capture.model,
        other=pair.model if pair else None,
        file_nodes=capture.file_nodes,
        environment=EnvironmentRow.of(capture.environment),
        levels=levels,
        rewrites=rewrites,
        lineage=history.lineage_row(),
        failure=capture.failure,
        warnings=explanation_warnings(analysis),
        total=rows.TotalRow(*figures(account.total), capture.levels[-1].name),
        gains=[_gain_row(analysis, gain) for gain in account.gains],
        remainder=EstimateRow(*figures(account.remainder)),
        remainder_us=account.remainder.gain_us,
        control=EstimateRow(*figures(analysis.latencies.control)),
        method="in_place" if capture.pieces else "profile" if capture.executions else "ablation",
        replicates=len(capture.replicates),
        tight=capture.tight,
        by_optimizer=account.by_optimizer(),
        by_level=account.by_level(),
        clusters=[replace(row, **asdict(anchors[row.anchor])) for row in clusters],
        outside_clusters=outside,
        ablation=account.cross_checks(),
        what_if=[_what_if_row(analysis, index) for index in range(len(capture.what_ifs))],
        hot_spots=spots,
        modules=module_times(history, headroom),
        outside_nodes=headroom.outside_nodes(levels[0].latency_us, levels[-1].latency_us),
        op_times=headroom.op_times(),
        node_times=headroom.node_times(),
        ceiling=_ceiling_row(find_products(spots, capture.missed, history.lineage)),
        ceilings=headroom.ceilings(),
        roofline=headroom.roofline(),
        inputs=list(map(InputRow.of, capture.inputs)),
        assumed=capture.assumed,
        dataset=capture.dataset,
        outputs=rows.OutputsRow(analysis.outputs_verdict, differences),
        kernel_source=capture.kernel_source,
        kernels=[_placed_kernel(history, row) for row in kernel_rows(capture)],
        cpu_fallback=cpu_fallback(capture),
        missed=capture.missed,
        gpu=gpu_state(capture.gpu_samples),
        pair=pair_row(capture, pair, rewrites, levels[-1].latency_us) if pair else None,
    )


def explanation_warnings(analysis: Analysis) -> list[str]:
    """The capture's own, and reasons in the measurements to trust them less."""
    capture = analysis.capture
    found = capture.warnings + analysis.latencies.warnings([*analysis.history.graphs][-1])
    if analysis.account.much_unexplained:
        found.append(
            "The rows leave much of the total unexplained, so rely on the total."
            + ("" if capture.ablated or capture.pair else " Check the rows with --ablate.")
        )
    found += filter(None, [still_wide(analysis)])
    profiles = [p for replicate in capture.replicates for p in replicate.profiles.values()]
    unmapped = max((profile.unmapped_us for profile in profiles), default=0)
    if unmapped and not capture.pieces:
        found.append(
            f"Up to {unmapped:,.0f} µs per run of profiled time matched no node, so some "
            "intervals are wider by that much. Check them with --ablate."
        )
    if dropped := sum(profile.dropped for profile in profiles):
        found.append(f"CUPTI lost {dropped:,} records, so kernel times are too low.")
    if state := gpu_state(capture.gpu_samples):
        if state.other_processes:
            found.append(
                f"Other processes ({state.other_processes}) were using the GPU and may have "
                "slowed these runs."
            )
        if state.throttled:
            found.append(f"The GPU was throttled during the runs: {', '.join(state.throttled)}.")
    return found


def _gain_row(analysis: Analysis, gain: Gain[Rewrite]) -> rows.GainRow:
    head, times = heading(gain), analysis.times(gain)
    mechanism = analysis.mechanism(gain, times)
    can_switch = gain.estimate.verdict == "slower" and not analysis.capture.pair
    switch = head.switch(analysis.capture) if can_switch else []
    row = rows.GainRow(
        **asdict(times),
        **head._asdict(),
        readers_us=gain.elsewhere_us if mechanism else None,
        why=None,
        mechanism=mechanism.figures if mechanism else None,
        switch=switch,
        disable=disabling(switch) if switch else None,
        method=analysis.method(gain),
    )
    return replace(row, why=why(row, mechanism)) if mechanism else row


def _what_if_row(analysis: Analysis, index: int) -> rows.WhatIfRow:
    tried, last = analysis.capture.what_ifs[index], [*analysis.history.graphs][-1]
    usual = sites_by_optimizer(analysis.history.steps)
    sites = usual if tried.failure else Counter(tried.sites)
    key = what_if_key(index) if tried.changed else last
    return rows.WhatIfRow(
        *optional_figures(None if tried.failure else analysis.account.what_if(key)),
        optimizers=tried.disabled,
        latency_us=None if tried.failure else analysis.latencies.latency_us(key),
        changed=tried.changed,
        nodes=tried.nodes,
        sites=sum(usual[name] for name in tried.disabled),
        lost={name: n for name, n in (usual - sites).items() if name not in tried.disabled},
        instead=dict(sites - usual),
        same_outputs=tried.same_outputs,
        failure=tried.failure,
        disable=disabling(tried.disabled),
    )


def _placed_kernel(history: History, row: rows.KernelRow) -> rows.KernelRow:
    return replace(row, **asdict(history.places(row.level)[row.node])) if row.node else row


def _ceiling_row(products: Products) -> rows.CeilingRow | None:
    families_us, whole_us, missed_us, slow_us = products
    if not (heavy_us := sum(families_us.values())):
        return None
    ranked = sorted(families_us, key=lambda name: -families_us[name])
    at_most_us = whole_us - heavy_us + missed_us + slow_us
    return rows.CeilingRow(ranked, heavy_us / whole_us, at_most_us, ceiling(products))
