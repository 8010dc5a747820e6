"""What TensorRT made of a model, as the same rewrites as ORT's."""

from otxgraph.analysis.diff.rewrites import Rewrite
from otxgraph.common.groups import connected
from otxgraph.model.ops import QDQ
from otxgraph.trt.analysis.origins import Mapped, Origin

LEVEL = "tensorrt"
_OPTIMIZERS = ("TensorRT",)


def kind_of(mapped: Mapped, origins: list[Origin]) -> str:
    """``Conv+Add+Relu``: the ops of some layers' nodes, or the layers' own if none is known."""
    working = [origin for origin in origins if mapped.role(origin) == "compute"] or origins
    ops = list(dict.fromkeys(op for origin in working for op in mapped.ops(origin) if op))
    if mapped.role(working[0]) == "compute":
        ops = [op for op in ops if op not in QDQ]
    ops = ops or list(dict.fromkeys(origin.node.op for origin in working))
    return "+".join(ops) if len(ops) <= 4 else "+".join([*ops[:3], f"{len(ops) - 3} more"])


def engine_rewrites(mapped: Mapped) -> list[Rewrite]:
    """Each layer is in one rewrite, and so is each of the model's nodes.

    Layers that share a node are one rewrite, with the reformats that they needed.
    """
    links = []
    first: dict[str, int] = {}
    for i, origin in enumerate(mapped.origins):
        links += [(i, first.setdefault(name, i)) for name in origin.members]
        if origin.host is not None and not origin.members:
            links.append((i, origin.host))
    rewrites = []
    for component in connected(range(len(mapped.origins)), links):
        group = [mapped.origins[i] for i in component]
        members = dict.fromkeys(name for origin in group for name in origin.members)
        before = tuple(mapped.sources[name] for name in members)
        after = tuple(origin.node for origin in group)
        rewrites.append(Rewrite(LEVEL, kind_of(mapped, group), _OPTIMIZERS, before, after))
    # Mostly constants, shape arithmetic and views, but the files cannot prove that.
    if rest := tuple(node for name, node in mapped.sources.items() if name not in first):
        rewrites.append(Rewrite(LEVEL, "in no layer", _OPTIMIZERS, rest, ()))
    return rewrites
