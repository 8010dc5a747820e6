"""What the ready classes share: a folder of images, and lining results up with it."""

import os
import warnings
from pathlib import Path
from typing import Any

from otxgraph.common.errors import OtxgraphError
from otxgraph.report.text import printable
from otxgraph.tasks.images import ImageFolder, Picture
from otxgraph.tasks.model import Model
from otxgraph.tasks.recipes import Size
from otxgraph.tasks.samples import require_dataset


class VisionModel(Model):
    """A model whose samples are the pictures of an :class:`ImageFolder`."""

    def _sizes(self, outputs: list[Any]) -> list[tuple[Path, Size]]:
        """The file and size of the image that each result is for."""
        samples = require_dataset(self)
        if isinstance(samples, ImageFolder):
            sizes = list(samples.sizes.items())
        else:
            sizes = [(each.path, each.image.size) for each in map(self._picture, samples)]
        if len(sizes) != len(outputs):
            raise OtxgraphError(
                f"There are {len(outputs):,} results for {len(sizes):,} readable images. Give the "
                "outputs that inference returned for this dataset."
            )
        return sizes

    def _picture(self, data: Any) -> Picture:
        if not isinstance(data, Picture):
            raise OtxgraphError(
                f"{type(self).__name__} takes the samples of an ImageFolder, not a "
                f"{type(data).__name__}. Call setup_dataset(directory)."
            )
        return data

    def _misfit(self, expected: str) -> OtxgraphError:
        return OtxgraphError(
            f"{os.fspath(self)}: is not a model that {type(self).__name__} knows, which has "
            f"{expected}. Choose another task, or subclass otxgraph.Model."
        )

    @staticmethod
    def _warn(*notes: str) -> None:
        for note in notes:
            warnings.warn(printable(note), stacklevel=3)


def check_same_length(outputs_a: list[Any], outputs_b: list[Any]) -> None:
    if len(outputs_a) != len(outputs_b) or not outputs_a:
        raise OtxgraphError(
            f"Runs of {len(outputs_a):,} and {len(outputs_b):,} samples cannot be compared. Give "
            "the outputs of two runs over one dataset."
        )
