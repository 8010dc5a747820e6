"""Object detectors: COCO mAP, and agreement of boxes matched by IoU."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.runtime.worker_session import Port
from otxgraph.tasks import boxes, coco, detectors
from otxgraph.tasks.boxes import Detections
from otxgraph.tasks.detectors import Architecture, Setting
from otxgraph.tasks.images import ImageFolder, VisionModel, check_same_length
from otxgraph.tasks.labels import Classes, find_classes
from otxgraph.tasks.recipes import Recipe, Size
from otxgraph.tasks.samples import Ports

_SIZE_TYPES = {"tensor(int32)": np.int32, "tensor(int64)": np.int64, "tensor(float16)": np.float16}


class Detector(VisionModel):
    """A model that finds boxes. Its inputs and outputs tell which member of its family it is.

    Attributes:
        recipe: Takes the place of that member's pre-processing, if it is set.
        score_threshold: Boxes that score less do not count towards agreement.
    """

    recipe: Recipe | None = None
    score_threshold = 0.3
    _accuracy_name = "mAP"
    _architectures: Sequence[Architecture] = ()
    _expected = ""
    _annotations: coco.Annotations | None = None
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
            labels: COCO JSON. By default the one in the folder or where COCO's download puts it.
            classes: For a model that was not trained on COCO, the names of its classes in order
                without the background, or a file of them.
            limit: Use only this many images, spread evenly.
        """
        images = ImageFolder(directory, limit)
        # A list in the folder is as likely the dataset's classes as the model's.
        named = None if classes is None else find_classes(images.directory, classes)
        self._annotations, self._classes = coco.find_annotations(images, labels), named
        return images

    def prepare_input_feed(self, data: Any, session: Any) -> dict[str, Any]:
        image = self._picture(data).image
        # ORT infers shapes that the file leaves out, and scoring will have no session to ask.
        self._ports = Ports.of(session)
        architecture = self._architecture()
        recipe = self.recipe or architecture.recipe
        if recipe.fit == "crop":
            raise OtxgraphError(
                f"{type(self).__name__}: its recipe crops, so boxes could not be placed in the "
                "whole image. Use the fit stretch, letterbox, shorter or own."
            )
        picture, *others = _image_first(session.get_inputs())
        # YOLOv3 is also told the height and the width.
        return {picture.name: recipe.tensor(image, picture)} | {
            port.name: np.array([image.size[::-1]], _SIZE_TYPES.get(port.type, np.float32))
            for port in others
        }

    def predictions(self, outputs: list[Any]) -> list[Detections]:
        """For each sample its ``boxes`` in the image's pixels, ``classes`` and ``scores``."""
        pairs = zip(self._sizes(outputs), outputs, strict=True)
        return [self._decode(size, result) for (_, size), result in pairs]

    def score_output(self, outputs: list[Any]) -> dict[str, Any]:
        """``mAP`` (also as ``accuracy``), ``mAP_50`` and ``mAP_75``, or None without labels.

        They are over the ``labelled`` images among the ``samples``.
        """
        sizes = self._sizes(outputs)
        notes: list[str] = []
        found: dict[Path, Detections] = {}
        figures: list[float | None] = [None, None, None]
        if self._annotations and (ids := self._category_ids(self._annotations, notes)):
            usable = self._annotations.usable(dict(sizes), notes)
            for (file, size), result in zip(sizes, outputs, strict=True):
                if file in usable:
                    found[file] = self._decode(size, result)
            if found:
                figures = self._annotations.mean_average_precision(found, ids)
        self._warn(*notes)
        scores = dict(zip(("mAP", "mAP_50", "mAP_75"), figures, strict=True))
        return {"accuracy": figures[0], **scores, "labelled": len(found), "samples": len(outputs)}

    def compare_outputs(self, outputs_a: list[Any], outputs_b: list[Any]) -> dict[str, Any]:
        """The share of both runs' boxes that have one of their class in the other, at IoU 0.5."""
        check_same_length(outputs_a, outputs_b)
        overlaps, alone = [], 0
        for a, b in zip(self.predictions(outputs_a), self.predictions(outputs_b), strict=True):
            paired, left = boxes.match(a, b, self.score_threshold)
            overlaps += paired
            alone += left
        total = 2 * len(overlaps) + alone
        if not total:
            self._warn(f"No box scores {self.score_threshold} or more, so agreement shows little.")
        return {
            "agreement_ratio": 1 - alone / total if total else 1.0,
            "mean_iou": fmean(overlaps) if overlaps else None,
            "matched_boxes": len(overlaps),
            "unmatched_boxes": alone,
            "samples": len(outputs_a),
        }

    def _architecture(self) -> Architecture:
        found = next((each for each in self._architectures if each.fits(*self._ports)), None)
        if found is None:
            raise self._misfit(self._expected)
        return found

    def _decode(self, size: Size, result: Any) -> Detections:
        if isinstance(result, Detections):
            return result
        architecture, (inputs, outputs) = self._architecture(), self._ports
        recipe = self.recipe or architecture.recipe
        frame, names = recipe.frame(_image_first(inputs)[0]), [port.name for port in outputs]
        try:
            return architecture.decode(result, Setting(recipe, size, frame, names))
        except (ValueError, IndexError) as error:
            raise self._misfit(self._expected) from error

    def _condenser(self) -> Callable[[Any, Any], Any] | None:
        """YOLO's raw outputs are megabytes for each image. A subclass's methods may need them."""
        methods = "score_output", "compare_outputs", "predictions"
        if any(getattr(type(self), name) is not getattr(Detector, name) for name in methods):
            return None
        return lambda data, result: self._decode(data.image.size, result)

    def _category_ids(self, annotations: coco.Annotations, notes: list[str]) -> dict[int, int]:
        architecture = self._architecture()
        count = architecture.count(self._ports.outputs)
        retrained = isinstance(count, int) and count != len(architecture.classes)
        if self._classes is None and retrained and count == len(annotations.categories):
            return dict(enumerate(annotations.categories))
        classes = self._classes or ([] if retrained else [[name] for name in architecture.classes])
        ids = annotations.category_ids(classes, notes)
        if not ids and self._classes is None and not retrained:
            ids = annotations.assumed_ids(architecture.classes, notes)
        if not ids:
            notes.append(
                f"{annotations.file}: none of its categories is known as a class of the model, so "
                "mAP is unknown. Name the model's classes with classes= or --classes."
            )
        return ids


def _image_first(inputs: Sequence[Port]) -> list[Port]:
    return sorted(inputs, key=lambda port: -len(port.shape))


class SSDModel(Detector):
    """SSD on ResNet-34, and SSD-MobileNetV1."""

    _architectures = detectors.SSD
    _expected = "a batch of one image in, and boxes, labels and scores out"


class YOLOModel(Detector):
    """YOLOv2, v3 and v4, and the tiny v2 and v3."""

    _architectures = detectors.YOLO
    _expected = "the inputs and outputs of the ONNX Model Zoo's YOLOv2, v3 or v4"


class FasterRCNNModel(Detector):
    """Faster R-CNN R50-FPN, from maskrcnn-benchmark."""

    _architectures = detectors.FASTER_RCNN
    _expected = "one image without a batch axis in, and boxes, labels and scores out"
