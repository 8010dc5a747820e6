"""The catalogue of rewrites that keep a model's outputs, and may make it faster."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from onnx import ModelProto

from otxgraph.fusions.rewrites import gemm
from otxgraph.fusions.rewrites.match import Match, Need, Rewrite
from otxgraph.fusions.rewrites.view import View
from otxgraph.model.editable import EditableModel

__all__ = ["STAGES", "Match", "Need", "Rewrite", "apply_matches", "find_matches", "store_weights"]

# A stage is matched on the model that the stages before it have left.
STAGES: tuple[tuple[Rewrite, ...], ...] = ((gemm.REWRITE,),)


def find_matches(model: ModelProto, folder: Path, rewrites: Iterable[Rewrite]) -> list[Match]:
    view = View(model, folder)
    return [
        Match(rewrite.name, tuple(found.nodes), found.write, rewrite.needs, found.assumption)
        for rewrite in rewrites
        for found in rewrite.find(view)
    ]


def apply_matches(model: ModelProto, matches: Sequence[Match]) -> ModelProto:
    editable = EditableModel(model)
    for match in matches:
        match.write(editable.beside(match.nodes[-1]))
    return editable.finish()


def store_weights(model: ModelProto, folder: Path, data_file: Path | None = None) -> None:
    """Compute the weights that rewrites changed. This first rewrite changes none."""
