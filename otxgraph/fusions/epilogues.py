"""Elementwise work that is left after a MatMul or a Conv, and that no rule has a fusion for."""

from collections.abc import Iterator, Sequence

from onnx import NodeProto

from otxgraph.capture.misses import NO_OPTIMIZER
from otxgraph.fusions.outcome import PRODUCTS, Outcome
from otxgraph.fusions.rules.gelu import SPELLED
from otxgraph.fusions.rules.qdq import in_float
from otxgraph.fusions.site import Candidate, Known, Site, makes
from otxgraph.model.ops import ELEMENTWISE, PRECISION_CAST, QDQ
from otxgraph.model.scope import Scope


def epilogues(
    scope: Scope, known: Known, outcome: Outcome, missed: Sequence[Site]
) -> Iterator[Site]:
    """Only work that none of the ``missed`` sites accounts for."""
    explained = {
        node.name for site in missed for node in site.nodes if node.op_type not in PRODUCTS
    }
    floats = in_float(missed)
    spelled = {site.source: site for site in known.of(SPELLED)}
    for anchor in outcome.extended.of_type(*PRODUCTS):
        first = scope.producer.get(anchor.output[0].removeprefix(PRECISION_CAST))
        if first is None or first.name in floats:
            continue
        activation, fix = spelled.get(first.output[0]), None
        last = activation.nodes[-1].name if activation else None
        if activation and last in outcome.final.position and last not in explained:
            chain, step = (
                activation.nodes,
                f"spelled-out {activation.optimizer.removeprefix(SPELLED)}",
            )
            fix = next((candidate.fix for candidate in activation.candidates), None)
        elif chain := _chain(scope, outcome, anchor, explained):
            step = chain[0].op_type
        else:
            continue
        explained.update(node.name for node in chain)
        head = anchor.op_type
        if first.op_type not in PRODUCTS | QDQ:
            head += f", which has taken in one {first.op_type} already,"
        message = (
            f"No fusion of {head} with the {step} after it is known for this provider. "
            "That takes a pass over memory of its own."
        )
        candidates = [Candidate("pattern", chain[0].name, message, None, fix)]
        nodes = [first, *chain]
        yield Site(NO_OPTIMIZER, nodes, first.output[0], makes(), candidates, scope=scope.key)


def _chain(
    scope: Scope, outcome: Outcome, anchor: NodeProto, explained: set[str]
) -> list[NodeProto]:
    """The file's elementwise nodes that run one after the other behind an executed node."""
    result, chain, tensor = outcome.extended, list[NodeProto](), anchor.output[0]
    while len(consumers := result.consumers(tensor)) == 1 and tensor not in result.outputs:
        node = consumers[0]
        plain = node.op_type in ELEMENTWISE and "max" not in node.op_type
        kept = node.name in scope.position and node.name in outcome.final.position
        if not (plain and kept) or node.name in explained:
            break
        chain.append(scope.node(node.name))
        tensor = node.output[0]
    return chain
