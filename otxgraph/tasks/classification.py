"""Image classifiers: top-1, top-5 and agreement."""

from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otxgraph.common.files import StrPath
from otxgraph.tasks import recipes
from otxgraph.tasks.images import ImageFolder, VisionModel, check_same_length
from otxgraph.tasks.labels import Classes, Labels, find_classes, find_labels

_TOP = 5
_EXPECTED = "one image as its input and a score for each class as its first output"


class Classifier(VisionModel):
    """A model that gives a score for each class.

    Attributes:
        recipe: How an image becomes the input. A subclass or an instance may replace it.
    """

    recipe = recipes.IMAGENET
    _accuracy_name = "top1_accuracy"
    _labels: Labels | None = None
    _classes: list[list[str]] | None = None

    def setup_dataset(
        self,
        directory: StrPath,
        labels: StrPath | None = None,
        classes: Classes = None,
        limit: int | None = None,
    ) -> ImageFolder:
        """Use the images in a folder and below it.

        Args:
            labels: A label file or COCO JSON. By default one in the folder, or else the names of
                the class folders.
            classes: The names of the model's classes in order, or a file of them. By default
                such a file in the folder.
            limit: Use only this many images, spread evenly.
        """
        images = ImageFolder(directory, limit)
        found = find_labels(images, labels), find_classes(images.directory, classes)
        self._labels, self._classes = found
        return images

    def prepare_input_feed(self, data: Any, session: Any) -> dict[str, Any]:
        ports = session.get_inputs()
        first, *others = session.get_outputs()
        grid = sum(isinstance(n, int) and n > 1 for n in first.shape[1:]) > 1
        boxes = len(others) > 1 and list(first.shape[-1:]) == [4]
        if len(ports) != 1 or len(ports[0].shape) not in (0, 3, 4) or grid or boxes:
            raise self._misfit(_EXPECTED)
        return {ports[0].name: self.recipe.tensor(self._picture(data).image, ports[0])}

    def predictions(self, outputs: list[Any]) -> list[list[tuple[int, float]]]:
        """For each sample its five likeliest classes, with their probabilities."""
        found = []
        for scores in map(self._scores, outputs):
            # Some of the zoo's models end in a Softmax, and some do not.
            if scores.min() < 0 or abs(scores.sum() - 1) > 1e-2:
                weights = np.exp(scores - scores.max())
                chances = weights / weights.sum()
            else:
                chances = scores
            found.append([(index, float(chances[index])) for index in _best(scores)])
        return found

    def score_output(self, outputs: list[Any]) -> dict[str, Any]:
        """``top1_accuracy`` (also as ``accuracy``) and ``top5_accuracy``, or None without labels.

        They are over the ``labelled`` images among the ``samples``.
        """
        files = [file for file, _ in self._sizes(outputs)]
        notes: list[str] = []
        truth = {}
        if self._labels and outputs:
            truth = self._labels.indices(self._classes, len(self._scores(outputs[0])), notes)
        pairs = [
            (truth[file], _best(self._scores(result)))
            for file, result in zip(files, outputs, strict=True)
            if file in truth
        ]
        if truth and len(pairs) < len(files):
            notes.append(f"Only {len(pairs):,} of {len(files):,} images have a label.")
        self._warn(*notes)
        top1 = fmean(label in best[:1] for label, best in pairs) if pairs else None
        return {
            "accuracy": top1,
            "top1_accuracy": top1,
            "top5_accuracy": fmean(label in best for label, best in pairs) if pairs else None,
            "labelled": len(pairs),
            "samples": len(outputs),
        }

    def compare_outputs(self, outputs_a: list[Any], outputs_b: list[Any]) -> dict[str, Any]:
        """The shares of samples with the same best class and with the same best five."""
        check_same_length(outputs_a, outputs_b)
        pairs = [
            (_best(self._scores(a)), _best(self._scores(b)))
            for a, b in zip(outputs_a, outputs_b, strict=True)
        ]
        return {
            "agreement_ratio": fmean(a[:1] == b[:1] for a, b in pairs),
            "top5_agreement": fmean(set(a) == set(b) for a, b in pairs),
            "samples": len(pairs),
        }

    def _scores(self, result: list[Any]) -> NDArray[np.float64]:
        scores = np.asarray(result[0]).squeeze()
        if scores.ndim != 1 or scores.dtype.kind not in "fiu":
            raise self._misfit(_EXPECTED)
        return scores.astype(np.float64)


def _best(scores: NDArray[np.float64]) -> list[int]:
    """The first of equals wins. A result with a NaN in it names no class."""
    return [] if np.isnan(scores).any() else np.argsort(-scores, kind="stable")[:_TOP].tolist()


class ResnetModel(Classifier):
    """ResNet v1 and v2."""


class MobilenetModel(Classifier):
    """MobileNet v2."""


class ShufflenetModel(Classifier):
    """ShuffleNet v1 and v2."""


class SqueezenetModel(Classifier):
    """SqueezeNet 1.0 and 1.1."""


class GooglenetModel(Classifier):
    """GoogleNet, as converted from Caffe."""

    recipe = recipes.GOOGLENET
