"""Which class each image is of: from class folders, a label file or COCO JSON."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.files import StrPath
from otxgraph.tasks import coco
from otxgraph.tasks.images import ImageFolder, visible
from otxgraph.tasks.label_files import (
    FileIndex,
    class_names,
    labels_by_file,
    plain,
    read_classes,
    read_json,
    read_labels,
)

Classes = StrPath | Sequence[str] | None

_TABLES = (".txt", ".csv", ".tsv")
_CLASS_FILES = re.compile(
    r"(.*classes|.*class_names|.*synset(s|_words|_mapping)?|.*\.names|imagenet_class_index)"
    r"(\.txt|\.json)?"
)
_NOT_CLASSES = frozenset("train training val valid validation test testing images".split())
_IMAGENET_CLASSES = 1000
_WORDNET_ID = re.compile(r"n\d{8}")
_NUMBER = re.compile(r"-?\d{1,9}(\.\d+)?([eE]\+0?\d)?")


def find_classes(directory: Path, given: Classes) -> list[list[str]] | None:
    """The names of the model's classes: those given, or those of a file in the folder."""
    if isinstance(given, str | os.PathLike):
        return read_classes(Path(given))
    if given is not None:
        return [class_names(name) for name in given]
    found = [f for f in sorted(directory.iterdir()) if _is_class_file(f)]
    if len(found) > 1:
        raise OtxgraphError(
            f"{directory}: {found[0].name} and {found[1].name} both name classes. Choose one "
            "with classes= or --classes."
        )
    return read_classes(found[0]) if found else None


def _is_class_file(file: Path) -> bool:
    return visible(file.name) and bool(_CLASS_FILES.fullmatch(file.name.lower())) and file.is_file()


@dataclass
class Labels:
    """Labels as they were written.

    Attributes:
        order: All the classes that the source knows, in the order that training would give them.
        notes: What to tell the user with the scores.
    """

    source: Path
    written: dict[Path, str]
    order: list[str]
    notes: list[str] = field(default_factory=list)

    def indices(
        self, classes: list[list[str]] | None, outputs: int, notes: list[str]
    ) -> dict[Path, int]:
        """Each label as one of the model's ``outputs``; none where that would be a guess."""
        notes += self.notes
        names = set(self.written.values())
        numbers = {
            n: int(float(n)) for n in names if _NUMBER.fullmatch(n) and float(n).is_integer()
        }
        if classes and len(classes) != outputs:
            raise OtxgraphError(
                f"{len(classes):,} classes are named, and the model scores {outputs:,}. Name each "
                "of its classes, a background class included."
            )
        known = _lookup(classes or [])
        # Folders of digits and letters are a whole set of names. In a file, it is a slip.
        whole = self.source.is_dir() and len(self.order) == outputs
        if all(plain(name) in known for name in names):
            table = {name: self._named(name, known) for name in sorted(names)}
        elif len(numbers) == len(names):
            table = numbers
        elif 2 * len(numbers) > len(names) and not whole:
            raise OtxgraphError(
                f"{self.source}: the label '{min(names - numbers.keys())}' is not an index, as "
                "most are. Correct it or leave it out."
            )
        elif classes:
            table = {name: self._named(name, known) for name in sorted(names)}
        elif len(self.order) == outputs:
            table = {name: index for index, name in enumerate(self.order)}
            if outputs == _IMAGENET_CLASSES and not all(map(_WORDNET_ID.match, self.order)):
                notes.append(
                    f"{self.source}: its classes are taken in sorted order, which ImageNet's "
                    "names are not. Give the model's class names with classes= or --classes."
                )
        else:
            notes.append(
                f"{self.source}: names {len(self.order):,} classes and the model has {outputs:,}, "
                "so accuracy is unknown. Give the model's class names with classes= or "
                "--classes, or label by index."
            )
            return {}
        for name in sorted(names):
            if not 0 <= table[name] < outputs:
                raise OtxgraphError(
                    f"{self.source}: has the label {name}, and the model's classes are 0 to "
                    f"{outputs - 1}. Count from 0."
                )
        return {file: table[name] for file, name in self.written.items()}

    def _named(self, name: str, known: dict[str, list[int]]) -> int:
        # Stanford Dogs and others join id and name, as n02085620-Chihuahua.
        wordnet = _WORDNET_ID.match(name)
        found = known.get(plain(name)) or known.get(wordnet[0] if wordnet else "", [])
        if len(found) != 1:
            problem = f"the name of {len(found)} classes" if found else "not among the classes"
            raise OtxgraphError(
                f"{self.source}: the label '{name}' is {problem}. Use a name that the list of "
                "classes has once."
            )
        return found[0]


def _lookup(classes: list[list[str]]) -> dict[str, list[int]]:
    """The classes that each name may mean. A whole line outranks another's synonym."""
    whole: dict[str, list[int]] = {}
    synonyms: dict[str, list[int]] = {}
    for index, (line, *others) in enumerate(classes):
        whole.setdefault(line, []).append(index)
        for name in others:
            synonyms.setdefault(name, []).append(index)
    return synonyms | whole


def find_labels(images: ImageFolder, given: StrPath | None) -> Labels | None:
    """The file given, or one in the folder that names its images, or else class folders."""
    index = FileIndex(images.found, images.directory)
    if given is not None:
        labels = _from_file(Path(given), index)
        if labels is None:
            raise OtxgraphError(
                f"{given}: labels none of the images in {images.directory}. Write a line of "
                "FILE LABEL for each."
            )
        return labels
    files = [
        file
        for file in sorted(images.directory.iterdir())
        if file.suffix.lower() in (*_TABLES, ".json") and visible(file.name) and file.is_file()
    ]
    # A note beside each image, or a README that mentions one, is no label file.
    wanted = re.compile(r"label|^val|^test|truth|^gt\b|annotation|^instances|metadata", re.I)
    candidates = [f for f in files if wanted.search(f.stem) and not index.find(f.stem)]
    found = [labels for file in candidates if (labels := _from_file(file, index))]
    if len(found) > 1:
        raise OtxgraphError(
            f"{images.directory}: {found[0].source.name} and {found[1].source.name} both label "
            "its images. Choose one with labels= or --labels."
        )
    return found[0] if found else _from_folders(images)


def _from_file(file: Path, index: FileIndex) -> Labels | None:
    order: list[str] = []
    absent = 0
    if file.suffix.lower() != ".json":
        written, absent = read_labels(file, index)
    elif coco.is_coco(found := read_json(file)):
        written, order = coco.Annotations(file, found, index).classes()
    else:
        written, absent = labels_by_file(file, found, index)
    notes = [f"{file}: {absent:,} of its images are not in the folder."] if absent else []
    return Labels(file, written, order or sorted(set(written.values())), notes) if written else None


def _from_folders(images: ImageFolder) -> Labels | None:
    """The class is the first folder in which the images' paths differ, splits aside."""
    folders = {file.parent for file in images.found} - {images.directory}
    if not folders:
        return None
    top = Path(os.path.commonpath(list(folders)))
    homes: dict[Path, Path] = {}
    for folder in folders:
        chain = [f for f in (*folder.parents[::-1], folder) if f.name.lower() not in _NOT_CLASSES]
        inside = [f for f in chain if images.directory in f.parents]
        if inside:
            homes[folder] = next((f for f in inside if top in f.parents), inside[-1])
    # A class with no image here still has its place in the order.
    siblings = {f for parent in {h.parent for h in homes.values()} for f in parent.iterdir()}
    names = {f.name for f in siblings if visible(f.name) and f.is_dir()}
    order = sorted(name for name in names if name.lower() not in _NOT_CLASSES)
    written = {file: homes[file.parent].name for file in images.found if file.parent in homes}
    return Labels(images.directory, written, order) if written else None
