"""COCO JSON, and mAP through pycocotools."""

import contextlib
import io
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.common.groups import grouped
from otxgraph.tasks.boxes import Detections
from otxgraph.tasks.images import ImageFolder, visible, vision_extra
from otxgraph.tasks.label_files import FileIndex, read_json

# COCO's ids start at 1, and ten of them were never used.
CLASSES_BY_ID = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,"
    "chair,couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,"
    "cell phone,microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
).split(",")
CLASSES = tuple(filter(None, CLASSES_BY_ID))
_SPELLINGS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: list[float] | None = None
    iscrowd: bool | int | None = 0


class _Category(msgspec.Struct):
    id: int
    name: str = ""


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def is_coco(found: Any) -> bool:
    return isinstance(found, dict) and {"images", "annotations"} <= found.keys()


class Annotations:
    """What a COCO file says of the images of one folder.

    Attributes:
        categories: Names by id, in order of id.
    """

    def __init__(self, file: Path, found: Any, index: FileIndex) -> None:
        try:
            whole = msgspec.convert(found, _File, strict=False)
        except msgspec.ValidationError as error:
            raise OtxgraphError(f"{file}: is not COCO JSON ({error}). Correct it.") from error
        self.file = file
        self._refuse_repeats("images have the id", (str(image.id) for image in whole.images))
        named = {(category.id, category.name) for category in whole.categories}
        self._refuse_repeats("categories have the id", (str(key) for key, _ in named))
        self.images: dict[Path, _Image] = {}
        for image in whole.images:
            files = index.find(image.file_name)
            if len(files) > 1:
                raise OtxgraphError(
                    f"{file}: {len(files)} images are named {image.file_name}. Name the folder "
                    "that holds only this file's images."
                )
            if files and self.images.setdefault(files[0], image) is not image:
                raise OtxgraphError(
                    f"{file}: both {self.images[files[0]].file_name} and {image.file_name} mean "
                    f"{files[0]}. List it once, or name the folder that these paths start from."
                )
        by_id = grouped(whole.annotations, lambda note: str(note.image_id))
        self._notes = {path: by_id.get(str(image.id), []) for path, image in self.images.items()}
        names = {note.category_id: "" for note in whole.annotations}
        names |= {category.id: category.name for category in whole.categories}
        self.categories = dict(sorted(names.items()))

    def _refuse_repeats(self, what: str, keys: Iterable[str]) -> None:
        """Files that were joined without renumbering would lend boxes to the wrong image."""
        for key, repeats in Counter(keys).items():
            if repeats > 1:
                raise OtxgraphError(f"{self.file}: {repeats} {what} {key}. Give each its own.")

    def classes(self) -> tuple[dict[Path, str], list[str]]:
        """For a classifier: the category of each image that has just one, and all of them."""
        names = {key: name or str(key) for key, name in self.categories.items()}
        kinds = {path: {note.category_id for note in notes} for path, notes in self._notes.items()}
        return {p: names[min(k)] for p, k in kinds.items() if len(k) == 1}, list(names.values())

    def category_ids(self, classes: Sequence[Sequence[str]], notes: list[str]) -> dict[int, int]:
        """The category of each of the model's classes, which are matched by any of their names."""
        ids = {_spelled(name): key for key, name in self.categories.items() if name}
        found = {
            i: ids[n] for i, names in enumerate(classes) for n in map(_spelled, names) if n in ids
        }
        used = {note.category_id for marked in self._notes.values() for note in marked}
        strange = [self.categories[key] or str(key) for key in sorted(used - {*found.values()})]
        if found and strange:
            notes.append(
                f"{self.file}: the model has no class for {', '.join(strange[:5])}, so mAP leaves "
                "such categories out. If it has, name its classes with classes= or --classes."
            )
        return found

    def assumed_ids(self, classes: Sequence[str], notes: list[str]) -> dict[int, int]:
        """Where the categories' names mean nothing, take their ids for COCO's if they can be."""
        standard = {name: key for key, name in enumerate(CLASSES_BY_ID, 1) if name}
        own, usual = self.categories.keys(), set(standard.values())
        if not (own <= usual or own >= usual):
            return {}
        notes.append(
            f"{self.file}: no category has the name of a COCO class, so their ids are taken for "
            "COCO's. If that is wrong, name the model's classes with classes= or --classes."
        )
        return {i: standard[name] for i, name in enumerate(classes) if standard.get(name) in own}

    def usable(self, sizes: Mapping[Path, tuple[int, int]], notes: list[str]) -> set[Path]:
        """The images whose boxes were marked on the very pixels that the model saw."""
        listed = {path: self.images[path] for path in sizes if path in self.images}
        other = [
            path
            for path, image in listed.items()
            if image.width and image.height and (image.width, image.height) != sizes[path]
        ]
        if len(listed) < len(sizes):
            notes.append(f"Only {len(listed):,} of {len(sizes):,} images are in {self.file}.")
        if other:
            notes.append(
                f"{self.file}: mAP leaves out {len(other):,} of its images, such as "
                f"{other[0].name}, which have another size there. They were resized, or marked "
                "without their EXIF turn."
            )
        return listed.keys() - other

    def mean_average_precision(
        self, found: Mapping[Path, Detections], category_ids: Mapping[int, int]
    ) -> list[float | None]:
        """COCO's box mAP over IoU 0.5 to 0.95, at 0.5 and at 0.75. None if nothing is marked."""
        with vision_extra():
            from pycocotools.cocoeval import COCOeval

        truths, guesses = [], []
        for number, (path, detections) in enumerate(found.items()):
            for note in self._notes[path]:
                if not (note.bbox and len(note.bbox) == 4 and all(map(math.isfinite, note.bbox))):
                    raise OtxgraphError(
                        f"{self.file}: an annotation of {path.name} has no bbox of four numbers. "
                        "Give the file of instances."
                    )
                if min(note.bbox[2:]) < 0:
                    raise OtxgraphError(
                        f"{self.file}: a bbox of {path.name} has a negative size. Write it as "
                        "left, top, width and height."
                    )
                box = _box(number, note.category_id, note.bbox)
                truths.append(box | {"iscrowd": int(bool(note.iscrowd))})
            rows = (
                detections.boxes.tolist(),
                detections.classes.tolist(),
                detections.scores.tolist(),
            )
            for (left, top, right, bottom), index, score in zip(*rows, strict=True):
                if index in category_ids:
                    box = _box(number, category_ids[index], [left, top, right - left, bottom - top])
                    guesses.append(box | {"score": score})
        categories = set(category_ids.values())
        # pycocotools prints as it goes, and standard output may be for JSON.
        with contextlib.redirect_stdout(io.StringIO()):
            sides = (_indexed(len(found), categories, boxes) for boxes in (truths, guesses))
            evaluation = COCOeval(*sides, "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return [float(value) if value >= 0 else None for value in evaluation.stats[:3]]


def _spelled(name: str) -> str:
    squeezed = "".join(filter(str.isalnum, name.casefold()))
    return _SPELLINGS.get(squeezed, squeezed)


def _box(image: int, category: int, bbox: list[float]) -> dict[str, Any]:
    """The file's own area would only sort boxes by size, and one out of range drops the box."""
    area = bbox[2] * bbox[3]
    return {"image_id": image, "category_id": category, "bbox": bbox, "area": area}


def _indexed(images: int, categories: set[int], boxes: list[dict[str, Any]]) -> Any:
    """Built by hand, since loadRes refuses an empty list. An id of 0 would mean no match."""
    from pycocotools.coco import COCO

    made = COCO()
    made.dataset = {
        "images": [{"id": number} for number in range(images)],
        "categories": [{"id": key} for key in categories],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    made.createIndex()
    return made


def find_annotations(images: ImageFolder, given: StrPath | None) -> Annotations | None:
    """The file given, or the one that is with the images or where COCO's download puts it."""
    directory, index = images.directory, FileIndex(images.found, images.directory)
    if given is not None:
        found = Annotations(Path(given), read_json(Path(given)), index)
        if not found.images:
            raise OtxgraphError(
                f"{given}: has none of the images in {directory}. Check both paths."
            )
        return found
    files = [
        file
        for folder in (directory, directory / "annotations")
        for file in sorted(folder.glob("*"))
        if file.suffix.lower() == ".json" and visible(file.name) and not index.find(file.stem)
    ]
    # COCO keeps captions, key points and the training set's half gigabyte beside what is wanted.
    folders = {directory.name, *(file.parent.name for file in images.found)}
    usual = [
        file
        for root in (directory, directory.parent)
        for name in sorted(folders)
        if (file := root / "annotations" / f"instances_{name}.json").is_file()
    ]
    files = usual or [file for file in files if file.name.startswith("instances")] or files
    read = (Annotations(f, whole, index) for f in files if is_coco(whole := read_json(f)))
    candidates = [each for each in read if each.images]
    if len(candidates) > 1:
        raise OtxgraphError(
            f"{directory}: {candidates[0].file.name} and {candidates[1].file.name} both annotate "
            "its images. Choose one with labels= or --labels."
        )
    return candidates[0] if candidates else None
