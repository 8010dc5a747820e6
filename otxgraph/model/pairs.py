"""Reading two files so that equal weights have equal digests, however each file stores them."""

import functools
from collections.abc import Callable

from otxgraph.common.files import StrPath
from otxgraph.model import protos
from otxgraph.model.convert import CONTENT_HASH
from otxgraph.model.graph import Graph
from otxgraph.model.optimized import fill_defaults
from otxgraph.model.prepare import hashed_graph
from otxgraph.model.sources import Source, open_source
from otxgraph.model.spans import Span, span_of

_HASHED_BYTES = 2**31


def load_pair(first: StrPath, second: StrPath, warnings: list[str]) -> tuple[Graph, Graph]:
    """Both graphs, without ORT and without writing anything."""
    one, two = (open_source(m, False, missing_ok=True, pipe_ok=True) for m in (first, second))
    sampled = any(_size(source) > _HASHED_BYTES for source in (one, two))
    if sampled:
        warnings.append(
            "The weights are over 2 GiB, so each was compared by samples. A change to a few "
            "elements may be missed."
        )
    hash_of = functools.cache(lambda span: span.hash(sampled))
    return _graph(one, two, hash_of, warnings), _graph(two, one, hash_of, warnings)


def _size(source: Source) -> int:
    return sum(file.stat().st_size for file in set(source.files.values()))


def _graph(
    source: Source, other: Source, hash_of: Callable[[Span], str], warnings: list[str]
) -> Graph:
    # A graph that ORT saved elsewhere still points at the data of the model that it came from.
    proto, files = source.proto, other.external | source.files
    absent: dict[str, None] = {}
    for tensor in protos.external_tensors(proto):
        location = protos.external_entries(tensor)["location"]
        if location not in source.files:
            absent[location] = None
        if location in files:
            protos.set_external(tensor, {CONTENT_HASH: hash_of(span_of(tensor, files))})
    for location in absent:
        instead = f"{files[location]} was read" if location in files else "only names are compared"
        warnings.append(f"{source.label}: its weights in {location} are missing, so {instead}.")
    fill_defaults(proto)
    return hashed_graph(proto)
