"""Seeing through NchwcTransformer, which renames every inner tensor to ``reorder...``."""

import re

from otxgraph.analysis.matching import Matching
from otxgraph.graph import Node

DOMAIN = "com.microsoft.nchwc"


def align_nchwc(matching: Matching) -> tuple[dict[str, str], dict[str, Node]]:
    """Undo the renaming, so that each convolution is a rewrite of its own.

    Returns:
        The old tensor that each blocked tensor holds, and the old node behind each converted one.
    """
    before = matching.before
    added = matching.added
    if not any(node.domain == DOMAIN for node in added):
        return {}, {}
    removed = {node.name: node for node in matching.removed}
    twins: dict[str, Node] = {}
    for node in added:
        # A converted node is named after its old output. Elementwise nodes keep their names.
        output = re.sub(r"(_bn|_mul)?_nchwc(_token_\d+)?$", "", node.name)
        if node.parent is not None:
            output += f"@{node.parent}.{node.branch}"
        twin = before.producer.get(output) if node.domain == DOMAIN else removed.get(node.name)
        if twin and twin.name in removed:
            twins[node.name] = twin

    # A convolution may have absorbed an Add and an activation, so what its output now holds is
    # told best by those who read it, and only failing that by its own old output.
    evidence: list[tuple[str, str]] = []
    for node in added:
        if node.name in twins:
            data = node.inputs[:1] if node.domain == DOMAIN else node.inputs
            old = [t for t in twins[node.name].inputs if t and not before.is_constant(t)]
            evidence += zip(
                data, old if node.domain == DOMAIN else twins[node.name].inputs, strict=False
            )
    evidence += [(n.inputs[0], n.outputs[0]) for n in added if n.op == "ReorderOutput"]
    for node in added:
        if node.name in twins:
            evidence.append((node.outputs[0], _last_absorbed(matching, node, twins[node.name])))
    holds: dict[str, str] = {}
    for new, old_tensor in evidence:
        if new and new not in before.tensors and not matching.after.is_constant(new):
            holds.setdefault(new, old_tensor)
    return holds, twins


def _last_absorbed(matching: Matching, node: Node, twin: Node) -> str:
    """The old output of the last node that a convolution took in: a sum, then an activation."""
    summed = node.op == "Conv" and len(node.inputs) > 3
    activated = "activation" in node.attributes and "activation" not in twin.attributes
    for _ in range(summed + activated):
        readers = matching.before.successors(twin)
        twin = readers[0] if len(readers) == 1 else twin
    return twin.outputs[0]
