"""Refusing the names of optimizers and dimensions that ORT would silently ignore."""

from collections.abc import Collection, Iterable

from otxgraph.capture.records import ALWAYS_ON
from otxgraph.common.errors import OtxgraphError
from otxgraph.common.units import abridged
from otxgraph.model.optimizers import did_you_mean
from otxgraph.model.prepare import Prepared, named_dimensions


def require_optimizers(flag: str, names: Iterable[str], known: Collection[str]) -> None:
    """Refuse a name that ORT would silently ignore."""
    for name in names:
        if name in ALWAYS_ON:
            raise OtxgraphError(f"{flag} {name}: ORT runs it whatever is disabled.")
        if name not in known:
            remedy = did_you_mean(name, known) or "Use a name that `otxgraph diff` prints."
            raise OtxgraphError(
                f"{flag} {name}: this ONNX Runtime runs no optimizer of that name in this "
                f"session. {remedy}"
            )


def require_dimensions(model: Prepared, names: Iterable[str]) -> None:
    """ORT fixes only dimensions of inputs, by their whole names, and ignores any other."""
    known = named_dimensions(model.signature)
    for name in names:
        if name not in known:
            have = f"It has {abridged(known, 12)}" if known else "No input has a named dimension"
            raise OtxgraphError(f"--fix-dim {name}: {model.label} has no such dimension. {have}.")
