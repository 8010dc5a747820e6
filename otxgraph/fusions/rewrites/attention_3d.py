"""The Attention of opset 23 on 3-D tensors, which splits and merges the heads itself."""

from collections.abc import Iterator

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.heads import are_fixed, heads_of, replace_split
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.view import View


def find(view: View) -> Iterator[Builder]:
    for node in view.of_type("Attention"):
        shapes = [view.sizes.get(name, ()) for name in node.input[:3]]
        if any(node.output[1:]) or not all(len(s) == 4 and are_fixed(*s[1::2]) for s in shapes):
            continue
        q, k, v = (heads_of(view, name, view.sizes[name]) for name in node.input[:3])
        if not (q and k and v) or q.repeats > 1 or k.sizes[1] != v.sizes[1]:
            continue
        if all(each.tokens_first and each.scale == 1 for each in (q, k, v)):
            builder = Builder(view, node)
            inputs = [*(each.merged(builder) for each in (q, k, v)), *node.input[3:]]
            merged = builder.like(node, *inputs, q_num_heads=q.sizes[1], kv_num_heads=k.sizes[1])[0]
            batch, heads, tokens, _ = q.sizes
            view.note(merged, (batch, tokens, heads * v.sizes[3]))
            replace_split(builder, node.output[0], merged, (batch, heads, tokens, v.sizes[3]))
            yield builder


REWRITE = Rewrite("Attention without the Transposes around it", find)
