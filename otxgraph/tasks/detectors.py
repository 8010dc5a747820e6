"""The zoo's detectors: how each is recognized, and how its outputs become boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from otxgraph.analysis.statistics import Floats
from otxgraph.tasks import coco, recipes
from otxgraph.tasks.boxes import Detections, suppress
from otxgraph.tasks.recipes import Recipe, Size

_YX = [1, 0, 3, 2]
# Those of the zoo's YOLOv4 notebook. The YOLOv2 model cards give none.
_YOLO_SCORE = 0.25
_YOLO_V4_OVERLAP = 0.213
_YOLO_V2_OVERLAP = 0.45
_YOLO_V4_ANCHORS = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
_YOLO_V4_XY_SCALES = (1.2, 1.1, 1.05)
# Darknet's, in cells of the grid.
_YOLO_V2_ANCHORS = (
    *(0.57273, 0.677385, 1.87446, 2.06253, 3.33843),
    *(5.47434, 7.88282, 3.52778, 9.77052, 9.16828),
)
_TINY_YOLO_V2_ANCHORS = (1.08, 1.19, 3.42, 4.41, 6.63, 11.38, 9.42, 5.11, 16.62, 10.52)
_VOC = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
).split()


@dataclass(frozen=True)
class Setting:
    """How one image was fed: its ``size``, the input's ``frame``, and the outputs' names."""

    recipe: Recipe
    size: Size
    frame: Size
    names: Sequence[str]

    def restore(self, boxes: Floats) -> Floats:
        """Boxes in the input's pixels as boxes in the image's."""
        size, frame = np.tile(self.size, 2), np.tile(self.frame, 2)
        if self.recipe.fit == "own":
            return boxes
        if self.recipe.fit == "stretch":
            return np.asarray(boxes * size / frame)
        scale = self.recipe.scale(self.size, self.frame)
        margin = (frame - scale * size) / 2 if self.recipe.fit == "letterbox" else 0
        return np.asarray((boxes - margin) / scale)


@dataclass(frozen=True)
class Architecture:
    """One member of a family.

    Attributes:
        fits: Given the inputs and the outputs of a session, whether it is this one.
        classes: The names of the zoo's model's classes; an empty one is never predicted.
    """

    fits: Callable[[Sequence[Any], Sequence[Any]], bool]
    recipe: Recipe
    decode: Callable[[list[Any], Setting], Detections]
    classes: Sequence[str] = coco.CLASSES
    # How many classes there are, where the outputs show it.
    count: Callable[[Sequence[Any]], Any] = lambda outputs: None


def _by_kind(result: list[Any]) -> tuple[Floats, Any, Any]:
    """Boxes, labels and scores. The zoo numbers some of these outputs and names none alike."""
    boxes, *rest = sorted(result, key=lambda array: -array.ndim)
    labels, scores = sorted(rest, key=lambda array: array.dtype.kind == "f")
    return boxes.reshape(-1, 4).astype(np.float64), labels - 1, scores


def _has_labels(inputs: Sequence[Any], outputs: Sequence[Any], rank: int) -> bool:
    whole = [port for port in outputs if "int" in port.type]
    return (len(inputs), len(outputs), len(whole)) == (1, 3, 1) and len(inputs[0].shape) == rank


def _ssd(result: list[Any], setting: Setting) -> Detections:
    boxes, classes, scores = _by_kind(result)
    return Detections.of(setting.restore(boxes * np.tile(setting.frame, 2)), classes, scores)


_TENSORFLOW = ("detection_boxes", "detection_classes", "detection_scores", "num_detections")


def _ssd_mobilenet(result: list[Any], setting: Setting) -> Detections:
    named = {name.split(":")[0]: value for name, value in zip(setting.names, result, strict=True)}
    boxes, classes, scores, count = (named[name][0] for name in _TENSORFLOW)
    kept = slice(int(np.nan_to_num(count)))
    pixels = boxes[kept][:, _YX] * np.tile(setting.size, 2)
    return Detections.of(pixels, classes[kept] - 1, scores[kept])


def _faster_rcnn(result: list[Any], setting: Setting) -> Detections:
    boxes, classes, scores = _by_kind(result)
    return Detections.of(setting.restore(boxes), classes, scores)


def _yolo_v3(result: list[Any], setting: Setting) -> Detections:
    """The graph suppresses boxes and, being told the image's size, maps them back itself."""
    boxes, scores, chosen = result
    chosen = chosen.reshape(-1, 3)
    _, classes, places = chosen[(chosen >= 0).all(axis=1)].T
    return Detections.of(boxes[0, places][:, _YX], classes, scores[0, classes, places])


def _yolo_v4(result: list[Any], setting: Setting) -> Detections:
    """Offsets and sizes are raw; the confidences have been through a sigmoid."""
    finest_first = sorted((grid[0] for grid in result), key=len, reverse=True)
    anchors = np.reshape(_YOLO_V4_ANCHORS, (3, 3, 2))
    rows = []
    for raw, sizes, stretch in zip(finest_first, anchors, _YOLO_V4_XY_SCALES, strict=True):
        offsets = _sigmoid(raw[..., :2]) * stretch - (stretch - 1) / 2
        chances = raw[..., 4:5] * raw[..., 5:]
        rows.append(_candidates(offsets, _exp(raw[..., 2:4]) * sizes, chances, setting.frame))
    return _finish(np.concatenate(rows), setting, _YOLO_V4_OVERLAP)


def _yolo_v2(anchors: Sequence[float], result: list[Any], setting: Setting) -> Detections:
    _, _, height, width = result[0].shape
    raw = result[0].reshape(5, -1, height, width).transpose(2, 3, 0, 1)
    sizes = _exp(raw[..., 2:4]) * np.reshape(anchors, (5, 2)) * setting.frame / (width, height)
    weights = _exp(raw[..., 5:] - raw[..., 5:].max(axis=-1, keepdims=True))
    chances = _sigmoid(raw[..., 4:5]) * weights / weights.sum(axis=-1, keepdims=True)
    rows = _candidates(_sigmoid(raw[..., :2]), sizes, chances, setting.frame)
    return _finish(rows, setting, _YOLO_V2_OVERLAP)


def _candidates(offsets: Floats, sizes: Floats, chances: Any, frame: Size) -> Floats:
    """From arrays by row, column and anchor: a box, its class and its score on each line."""
    kept = chances.max(axis=-1) > _YOLO_SCORE
    row, column, _ = np.nonzero(kept)
    centres = (offsets[kept] + np.column_stack([column, row])) * frame / kept.shape[1::-1]
    half, best = sizes[kept] / 2, chances[kept]
    return np.column_stack(
        [centres - half, centres + half, best.argmax(axis=-1), best.max(axis=-1)]
    )


def _finish(rows: Floats, setting: Setting, overlap: float) -> Detections:
    boxes = np.clip(setting.restore(rows[:, :4]), 0, np.tile(setting.size, 2))
    inside = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return suppress(Detections.of(boxes[inside], rows[inside, 4], rows[inside, 5]), overlap)


def _exp(values: Any) -> Floats:
    return np.asarray(np.exp(np.clip(values, -80, 80), dtype=np.float64))


def _sigmoid(values: Any) -> Floats:
    return 1 / (1 + _exp(-values))


def _is_grid(channels: int, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    shapes = [port.shape for port in outputs]
    return len(inputs) == len(shapes) == 1 and len(shapes[0]) == 4 and shapes[0][1] == channels


SSD = (
    Architecture(partial(_has_labels, rank=4), recipes.SSD, _ssd),
    Architecture(
        lambda inputs, outputs: {port.name.split(":")[0] for port in outputs} >= {*_TENSORFLOW},
        recipes.SSD_MOBILENET,
        _ssd_mobilenet,
        coco.CLASSES_BY_ID,
    ),
)
FASTER_RCNN = (Architecture(partial(_has_labels, rank=3), recipes.FASTER_RCNN, _faster_rcnn),)
YOLO = (
    Architecture(
        lambda inputs, outputs: (len(inputs), len(outputs)) == (2, 3),
        recipes.YOLO_V3,
        _yolo_v3,
        count=lambda outputs: next(iter(outputs[1].shape[1:]), None),
    ),
    Architecture(
        lambda inputs, outputs: [len(port.shape) for port in outputs] == [5, 5, 5],
        recipes.YOLO_V4,
        _yolo_v4,
        count=lambda outputs: n - 5 if isinstance(n := outputs[0].shape[-1], int) else None,
    ),
    Architecture(partial(_is_grid, 425), recipes.YOLO_V2, partial(_yolo_v2, _YOLO_V2_ANCHORS)),
    Architecture(
        partial(_is_grid, 125),
        recipes.TINY_YOLO_V2,
        partial(_yolo_v2, _TINY_YOLO_V2_ANCHORS),
        _VOC,
    ),
)
