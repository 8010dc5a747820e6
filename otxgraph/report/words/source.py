"""A place in the user's code, in words."""

import posixpath
from typing import Protocol

from otxgraph.model.graph import SourceLine


class Placed(Protocol):
    """A ``Place``, a ``Node``, or any row that has these three fields."""

    @property
    def scope(self) -> str: ...
    @property
    def module_class(self) -> str: ...
    @property
    def source(self) -> SourceLine | None: ...


def where(place: Placed, code: bool = False) -> str:
    """``LlamaRMSNorm, modeling_llama.py:66``, and with ``code`` the line itself after a colon.

    Without a source line it is the module's path, which may be empty.
    """
    source = place.source
    if source is None:
        return place.scope
    line = f"{posixpath.basename(source.file)}:{source.line}"
    text = ", ".join(filter(None, [place.module_class or place.scope, line]))
    return f"{text}: {source.code}" if code and source.code else text
