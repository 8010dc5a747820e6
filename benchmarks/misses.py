"""Whether the misses of whole models are real.

    python benchmarks/misses.py MODEL ...

Two checks, neither timed. Exits 1 if one fails.

Left: at every place, what the fusion would save still runs. That is read from the lineage of
`diff`, which the search for misses does not use.

Fires: each confirmed miss fires in the whole model once its blockers are removed. Its remedy is
applied if it has one. If not, its first place is replaced by the edited copy that proved it, and
is cut loose only from values whose shape the edit changes, and from the consumers that it removes.
A change of type is made to the whole model.
It has fired if its optimizer now does more than before, and the place is no longer missed.
"""

import argparse
import sys
import tempfile
from collections import Counter
from copy import deepcopy
from pathlib import Path

import otxgraph
from otxgraph.common.errors import WorkerError
from otxgraph.fusions import coverage, opsets, proof
from otxgraph.fusions.counterfactuals import DOWNSTREAM, UPSTREAM
from otxgraph.fusions.diagnosis import Diagnosis
from otxgraph.fusions.editor import Editor
from otxgraph.fusions.extraction import extract
from otxgraph.fusions.outcome import PRODUCTS
from otxgraph.fusions.remedies import apply_fixes
from otxgraph.fusions.site import OFFLINE, session_changes
from otxgraph.fusions.stakes import NEW_KERNEL
from otxgraph.fusions.tidy import tidy_view
from otxgraph.model.editable import prune
from otxgraph.model.prepare import prepare
from otxgraph.model.protos import import_domain, keep, nested
from otxgraph.model.scope import Scope
from otxgraph.runtime.client import Worker
from otxgraph.runtime.feeding import feed_for
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.runner import ModelRunner
from otxgraph.runtime.specs import RunOptions


def absent(miss, place, executed):
    """Why nothing is left to save at a place, or None."""
    holders = [row for row in executed if not set(row["origins"]).isdisjoint(place)]
    if not holders:
        return "none of its nodes runs"
    if miss.optimizer in (*NEW_KERNEL, "ConstantFolding"):
        return None
    if len(holders) == 1:
        return f"it all runs in one {holders[0]['op']}"
    own = [row for row in holders if set(row["origins"]) <= set(place)]
    if len(holders) == 2 and len(own) == 1 and own[0]["op"] in PRODUCTS | {"Gelu", "FastGelu"}:
        return "another fusion has taken the node that it would save"
    return None


def work_of(optimize, model, optimizer, disabled=(), **changes):
    """The ops that an optimizer adds and removes, and the graph with it on."""
    on, off = (
        optimize(model, disabled=(*disabled, *more), **changes)[0] for more in ((), (optimizer,))
    )
    ops = Counter((node.op_type, len(node.input)) for node in nested(on.graph.node))
    ops.subtract((node.op_type, len(node.input)) for node in nested(off.graph.node))
    return {op: change for op, change in ops.items() if change}, Scope(on)


def by_remedy(editor, finding):
    """None if the miss fires, or else what went wrong."""
    miss, (disabled, config) = finding.miss, session_changes(finding.fixes)
    shapes = {fed.name: fed.shape for fed in feed_for(editor.runner, InputOptions()).inputs}
    cured = apply_fixes(editor, finding.fixes, shapes)
    before, _ = work_of(editor.optimize, editor.model, miss.optimizer)
    after, result = work_of(editor.optimize, cured, miss.optimizer, disabled, config=config)
    # With fixed sizes, ConstantFolding gets to a Reshape's target before ReshapeFusion does.
    folded = all(result.maker(verdict.site.joint) is None for verdict in finding.verdicts)
    if after == before and not (miss.optimizer == "ReshapeFusion" and folded):
        return "its optimizer does no more than before"
    again = Editor(editor.runner.without(disabled))
    again.model = cured
    joints = {verdict.site.joint for verdict in finding.verdicts}
    left = [
        verdict.site.joint
        for each in Diagnosis(again).run(0)
        if coverage.family(each.miss.optimizer) == coverage.family(miss.optimizer)
        for verdict in each.verdicts
        if verdict.site.joint in joints
    ]
    # The search runs without a remedy's config entries.
    return f"{len(left)} places are still missed, as at {left[0]}" if left and not config else None


def spliced(view, site, edited, connected):
    """The whole model with a site replaced by an edited copy of its extracted subgraph."""
    scope, whole, part = Scope(view), deepcopy(view), deepcopy(edited)
    original = {value.name: value for value in extract(scope, site).graph.input}
    members = site.nodes + site.neighbours
    inner = {name for node in members for name in node.output}
    same = {value.name for value in part.graph.input if value == original.get(value.name)}
    outputs = {value.name for value in (*part.graph.output, *view.graph.output)}
    written = {name for node in part.graph.node for name in node.output}
    joined = {name for name in inner & written if connected and {name, DOWNSTREAM + name} & outputs}
    joined -= {
        name
        for name in joined
        if name in scope.outputs and name not in {v.name for v in part.graph.output}
    }
    shared = joined | {name.removeprefix(UPSTREAM) for name in same}

    def rename(name):
        return name if name in shared or not name else f"edited/{name}"

    stand_ins = same | {DOWNSTREAM + name for name in joined}
    keep(part.graph.node, lambda node: node.name not in stand_ins)
    keep(whole.graph.node, lambda node: inner.isdisjoint(node.output))
    keep(whole.graph.value_info, lambda value: value.name not in inner)
    keep(whole.graph.output, lambda value: value.name not in inner - joined)
    for node in part.graph.node:
        node.input[:], node.output[:] = map(rename, node.input), map(rename, node.output)
        whole.graph.node.append(node)
    for field in ("input", "output", "initializer", "value_info"):
        for value in getattr(part.graph, field):
            if value.name not in stand_ins | joined:
                value.name = rename(value.name)
                getattr(whole.graph, field).append(value)
    read = {name for node in whole.graph.node for name in node.input}
    for name in sorted((inner - joined) & read):
        whole.graph.input.add(name=name, type=scope.types[name])
    import_domain(whole, "com.microsoft")
    prune(whole.graph)
    return whole


def by_counterfactual(editor, finding, view):
    site, blockers = finding.verdicts[0].site, finding.verdicts[0].blockers
    edited = proof.without(extract(Scope(view), site), blockers)
    retyped = proof.without(view, [each for each in blockers if each.code == "dtype"])
    fixes = [each.fix for each in blockers if each.fix and each.code in ("opset", "preempted")]
    disabled, config = session_changes(fixes)
    before, _ = work_of(editor.optimize_hollow, view, site.optimizer, disabled)
    problem = None
    for connected in (True, False):  # With another shape, the result may not suit its consumers.
        try:
            model = spliced(retyped, site, edited, connected)
            for fix in fixes:
                model = opsets.convert(model, fix.opset) if fix.opset else model
            after, _ = work_of(
                editor.optimize_hollow, model, site.optimizer, disabled, config=config
            )
        except (WorkerError, ValueError) as error:
            problem = f"the edited model is invalid: {str(error)[-200:]}"
        else:
            return "its optimizer does no more than before" if after == before else None
    return problem


def check(path, worker, options):
    """Print a line for each miss, and return the counts of places, confirmed misses and faults."""
    executed = otxgraph.diff(path, provider="cpu").to_dict()["lineage"]["executed"]
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        editor = Editor(ModelRunner(prepare(path, Path(folder)), options, Path(folder), worker))
        findings, view = Diagnosis(editor).run(120), tidy_view(editor)
        for finding in findings:
            miss, how = finding.miss, "suspected"
            problems = {absent(miss, place, executed) for place in miss.places}
            if miss.status == "confirmed" and finding.fixes and OFFLINE not in finding.fixes:
                how = "by its remedy"
                problems.add(by_remedy(editor, finding))
            elif miss.status == "confirmed":
                how = "by its counterfactual"
                problems.add(by_counterfactual(editor, finding, view))
            problems.discard(None)
            counts.update(places=miss.sites, faults=bool(problems))
            counts[how] += 1
            line = f"{path.stem}: {miss.optimizer} x{miss.sites}, {how}"
            print("FAULT" if problems else "ok   ", line, *sorted(problems), sep=" | ", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    options, counts = RunOptions("cpu", threads=1), Counter()
    with tempfile.TemporaryDirectory() as folder, Worker(options, Path(folder)) as worker:
        for path in parser.parse_args().models:
            counts.update(check(path, worker, options))
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    return 1 if counts["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
