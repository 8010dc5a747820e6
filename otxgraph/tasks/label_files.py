"""Reading the text files that come with a dataset: labels, and the names of classes."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.reading import parse_settings, read_typed_text
from otxgraph.tasks.images import SUFFIXES

_LABEL_HEADERS = ("label", "class", "category", "target")


def read_json(file: Path) -> Any:
    try:
        return parse_settings(read_typed_text(file).encode())
    except ValueError as error:
        raise OtxgraphError(f"{file}: is not valid JSON ({error}). Write it again.") from error


def plain(name: str) -> str:
    """A class's name as it is compared."""
    return " ".join(_folded(name).replace("_", " ").split())


class FileIndex:
    """Finds the image that a label file means, by as much of its path as the file gives."""

    def __init__(self, files: Iterable[Path], directory: Path) -> None:
        self._whole: dict[tuple[str, ...], list[Path]] = {}
        self._endings: dict[tuple[str, ...], list[Path]] = {}
        for file in files:
            *folders, name = map(_folded, file.parts[len(directory.parts) :])
            for last in (name, name.rpartition(".")[0]):
                self._whole.setdefault((*folders, last), []).append(file)
                for start in range(1, len(folders) + 1):
                    self._endings.setdefault((*folders[start:], last), []).append(file)

    def find(self, name: str) -> list[Path]:
        """The best matches. More than one means that the name is ambiguous."""
        parts = tuple(part for part in re.split(r"[/\\]", _folded(name.strip())) if part != ".")
        # The whole of an image's path, under a folder that the label file starts from.
        for start in range(len(parts)):
            if found := self._whole.get(parts[start:]):
                return found
        return self._endings.get(parts, [])


def _folded(name: str) -> str:
    """macOS stores accents apart from their letters, and editors write no-break spaces."""
    return unicodedata.normalize("NFKC", name).casefold()


def read_labels(file: Path, index: FileIndex) -> tuple[dict[Path, str], int]:
    """A label for each image that a table names, and how many of its lines name no image here.

    A line is a file and its label, parted by a tab, a semicolon, a comma or spaces. A header may
    put them in other columns.
    """
    text = read_typed_text(file)
    marks = [*(mark for mark in "\t;,|" if mark in text), " "]
    try:
        tables = [list(_rows(text, mark)) for mark in marks]
    except csv.Error as error:
        raise OtxgraphError(f"{file}: is not a table ({error}). Give a label file.") from error
    # The right separator is the one that sets the most different file names apart.
    placed = [
        [
            (n, cells, next((i for i, c in enumerate(cells) if index.find(c)), None))
            for n, cells in t
        ]
        for t in tables
    ]
    rows = max(placed, key=lambda t: len({c[at] for _, c, at in t if at is not None and c[1:]}))
    columns = [at for _, cells, at in rows if at is not None and len(cells) > 1]
    if not columns:
        return {}, len(rows)
    first = next(i for i, (_, _, at) in enumerate(rows) if at is not None)
    name_at = max(set(columns), key=columns.count)
    headers = (_label_column(cells, name_at) for _, cells, _ in reversed(rows[:first]))
    label_at = next((at for at in headers if at is not None), None)
    labels: dict[Path, str] = {}
    absent = 0
    for number, cells, _ in rows:
        name = cells[name_at] if name_at < len(cells) else ""
        images = index.find(name)
        if not images:
            absent += PurePosixPath(name.casefold()).suffix in SUFFIXES
            continue
        place = f"{file}, line {number}"
        others = [cell for at, cell in enumerate(cells) if at != name_at and cell]
        if label_at is not None:
            others = [cell for cell in cells[label_at : label_at + 1] if cell]
        if len(others) > 1:
            raise OtxgraphError(
                f"{place}: has {len(others)} values beside the file name. Keep one, or add a "
                "header that calls its column 'label'."
            )
        if others and "\n" in others[0]:
            raise OtxgraphError(f"{place}: the label runs over several lines. Close its quote.")
        if others:
            _give(labels, images, name, others[0], place)
    return labels, absent


def labels_by_file(file: Path, found: Any, index: FileIndex) -> tuple[dict[Path, str], int]:
    """As :func:`read_labels`, from a JSON object. An image whose label is null has none."""
    labels: dict[Path, str] = {}
    absent = 0
    for name, label in found.items() if isinstance(found, dict) else ():
        images = index.find(name)
        absent += not images
        if not images or label in (None, ""):
            continue
        if type(label) not in (str, int, float):
            raise OtxgraphError(f"{file}: the label of {name} is no name or index. Give one.")
        _give(labels, images, name, str(label), str(file))
    return labels, absent


def _give(labels: dict[Path, str], images: list[Path], name: str, label: str, place: str) -> None:
    if len(images) > 1:
        raise OtxgraphError(f"{place}: {len(images)} images are named {name}. Give its folder too.")
    if labels.setdefault(images[0], label) != label:
        raise OtxgraphError(f"{place}: gives {name} a second label. Keep one.")


def _rows(text: str, mark: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells. A quoted cell may hold line breaks."""
    lines = io.StringIO(text, newline=None)
    if mark == " ":
        yield from ((number, _spaced_cells(line)) for number, line in enumerate(lines, 1))
        return
    reader, number = csv.reader(lines, delimiter=mark, skipinitialspace=True), 1
    for cells in reader:
        yield number, [cell.strip() for cell in cells]
        number = reader.line_num + 1


def _spaced_cells(line: str) -> list[str]:
    """Both a file's name and a class's may hold spaces, so the name's ending is what parts them."""
    for ending in re.finditer(r"(\.\w+)\"?\s+", line):
        if ending[1].lower() in SUFFIXES:
            return [
                part.strip().strip('"') for part in (line[: ending.end()], line[ending.end() :])
            ]
    return line.strip().split(maxsplit=1)


def _label_column(header: Sequence[str], name_at: int) -> int | None:
    """The column that a header calls the label."""
    titles = {at: plain(cell) for at, cell in enumerate(header) if at != name_at}
    if name_at >= len(header) or PurePosixPath(header[name_at].lower()).suffix in SUFFIXES:
        return None
    exact = [at for word in _LABEL_HEADERS for at, title in titles.items() if title == word]
    alike = [at for at, title in titles.items() if title.startswith(_LABEL_HEADERS)]
    return next(iter(exact + alike), None)


def read_classes(file: Path) -> list[list[str]]:
    """The names of each class, in the model's order.

    A text file has a line for each, as ``n01443537 goldfish, Carassius auratus``. JSON is a list,
    or an object by index, or has one under ``id2label``.
    """
    if file.suffix.lower() != ".json":
        lines = read_typed_text(file).strip().splitlines()
        if not lines or not all(line.strip() for line in lines):
            raise OtxgraphError(f"{file}: is empty or has a gap. Put one class on each line.")
        return [class_names(line) for line in lines]
    found = read_json(file)
    if isinstance(found, dict):
        by_index = found.get("id2label", found)
        whole = isinstance(by_index, dict) and all(str(i) in by_index for i in range(len(by_index)))
        found = [by_index[str(i)] for i in range(len(by_index))] if whole else None
    if not found or not isinstance(found, list):
        raise OtxgraphError(f"{file}: holds no class names. Give a list, or an object by index.")
    return [class_names(", ".join(map(str, e)) if isinstance(e, list) else str(e)) for e in found]


def class_names(line: str) -> list[str]:
    """The whole line first, then its WordNet id and each of its synonyms."""
    synset = re.fullmatch(r"(n\d{8})[\s,]+(.*)", line.strip())
    names = [line, *synset.groups()] if synset else [line]
    return list(dict.fromkeys(map(plain, [*names, *names[-1].split(",")])))
