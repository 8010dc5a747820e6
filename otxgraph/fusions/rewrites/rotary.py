"""A rotary embedding as one op. The rewrites of attention take in those that they can."""

from collections.abc import Iterator

from otxgraph.fusions.rewrites.core.builder import Builder
from otxgraph.fusions.rewrites.core.match import Rewrite
from otxgraph.fusions.rewrites.core.rotary import rotary_at
from otxgraph.fusions.rewrites.core.view import View


def find(view: View) -> Iterator[Builder]:
    for add in view.of_type("Add"):
        if rotary := rotary_at(view, add.output[0]):
            builder = Builder(view, add)
            builder.replace(add.output[0], rotary.write(builder, rotary.source))
            yield builder


REWRITE = Rewrite("Rotary embedding as one op", find)
