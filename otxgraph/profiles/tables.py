"""CSV as NVIDIA's tools write it and as spreadsheets save it again."""

import csv
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from otxgraph.common.errors import OtxgraphError
from otxgraph.common.groups import grouped
from otxgraph.common.reading import read_text

IsHeader = Callable[[set[str]], bool]

_DELIMITERS = ",;\t|"
_MISSING = frozenset(["", "n/a", "no data", "none", "nan", "-nan", "-", "na", "null"])
# A spreadsheet may save in a code page, whose µ, no-break space and apostrophe are read as U+FFFD.
_TO_US = {
    unit: scale
    for scale, units in [
        (1e-3, "ns nsec nsecond"),
        (1.0, "us usec usecond \u00b5s \u03bcs \ufffds"),
        (1e3, "ms msec msecond"),
        (1e6, "s sec second"),
    ]
    for unit in units.split()
}
_TO_BYTES = {"byte": 1.0, "kbyte": 1e3, "mbyte": 1e6, "gbyte": 1e9, "tbyte": 1e12}
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_BY_DECIMAL = {
    ".": re.compile(r"(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d+)?(e[+-]?\d+)?|\.\d+", re.A),
    ",": re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[+-]?\d+)?", re.A),
}
_GROUPING = re.compile(r"(?<=\d)[\s'\u2019\ufffd](?=\d{3})")
_UNIT = re.compile(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]", re.S)
# What ncu and `nsys stats` print between the rows of their tables.
_MESSAGE = re.compile(
    r"[\s\"]*(==[A-Z]+==|\*\* |Processing \[|Generating SQLite|Exporting \d|Using \S+ for SQL"
    r"|Running \[|SKIPPED: |NOTICE: |```)"
)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NAMES_A_COLUMN = re.compile(r"name|operation|range|instances|calls|corrid|^\W*id\W", re.I)


@dataclass
class Table:
    """A header, and its rows with their line numbers. Cells are stripped."""

    path: Path
    header: list[str]
    delimiter: str
    rows: list[tuple[int, list[str]]] = field(default_factory=list)
    _marks: set[str] = field(default_factory=set)

    @cached_property
    def names(self) -> list[str]:
        """The columns in lower case, without their units."""
        return list(map(_bare, self.header))

    def column(self, *names: str) -> int | None:
        """The column with the first of these names that there is."""
        for name in names:
            if columns := self._columns.get(name):
                if len(columns) > 1 and self.header.count(self.header[columns[0]]) > 1:
                    line = self.rows[0][0] - 1 if self.rows else 1
                    raise self.error(line, f"the column '{self.header[columns[0]]}' is there twice")
                return columns[0]
        return None

    @cached_property
    def _columns(self) -> dict[str, list[int]]:
        return grouped(range(len(self.names)), self.names.__getitem__)

    def unit(self, column: int) -> str:
        return split_unit(self.header[column])[1]

    def require_whole(self, line: int, row: list[str], columns: int) -> None:
        """Raise unless a row has its first columns, and nothing beyond the header's."""
        if len(row) < columns or any(row[len(self.header) :]):
            raise self.error(
                line, f"has {len(row)} cells for {len(self.header)} columns, so it is not whole"
            )

    def learn_decimal(self, cells: Iterable[str]) -> None:
        """The tools follow the user's locale. Tell its decimal mark from cells that show it."""
        for cell in {cell for cell in cells if not cell.isdigit()}:
            fits = _fitting_marks(_squeeze(cell))
            self._marks.update(fits if len(fits) == 1 else ())

    def number(self, cell: str, line: int, whole: bool = False) -> float | None:
        """A cell's value, or None where the tool had none.

        Args:
            whole: It counts something, so ``1.234`` is not evidently a fraction.
        """
        if cell.isascii() and cell.isdigit() and len(cell) < 20:
            return float(cell)
        text = _squeeze(cell)
        if text in _MISSING:
            return None
        marks = _fitting_marks(text)
        if _EITHER.fullmatch(text):
            plain = self.delimiter != ";" and not (whole and "." in text)
            marks = list(self._marks or ("." if plain else ".,"))
            if len(marks) > 1:
                raise self.error(line, f"'{cell}' may be a fraction or a number of thousands")
        if marks:
            value = float(text.replace("," if marks[0] == "." else ".", "").replace(",", "."))
            if math.isfinite(value) and value < 1e20:
                return value
        raise self.error(line, f"'{cell[:40]}' is not a count or a measurement")

    def count(self, cell: str, line: int, least: int = 0) -> int:
        value = self.number(cell, line, whole=True)
        if value is None or value % 1 or value < least:
            raise self.error(line, f"'{cell[:40]}' is not a count")
        return int(value)

    def microseconds(self, cell: str, unit: str, line: int) -> float | None:
        return self._scaled(cell, unit, line, _TO_US, "time")

    def bytes(self, cell: str, unit: str, line: int) -> float | None:
        return self._scaled(cell, unit, line, _TO_BYTES, "size")

    def _scaled(
        self, cell: str, unit: str, line: int, scales: dict[str, float], quantity: str
    ) -> float | None:
        key = unit.lower()
        value = self.number(cell, line, whole=key.startswith(("ns", "byte")))
        if value and key not in scales:
            problem = (
                f"'{unit[:40]}' is not a unit of {quantity}"
                if unit
                else f"'{cell[:40]}' has no unit"
            )
            raise self.error(line, problem)
        return value and value * scales[key]

    def error(self, line: int, problem: str) -> OtxgraphError:
        return _error(self.path, line, problem)


def _error(path: Path, line: int, problem: str) -> OtxgraphError:
    return OtxgraphError(f"{path}, line {line}: {problem}. Export the report again as CSV.")


def _squeeze(cell: str) -> str:
    return _GROUPING.sub("", cell.lower()).removeprefix("+")


def _fitting_marks(text: str) -> list[str]:
    return [mark for mark, pattern in _BY_DECIMAL.items() if pattern.fullmatch(text)]


def split_unit(label: str) -> tuple[str, str]:
    """``Duration (ns)`` and ``Duration [us]`` as name and unit."""
    found = _UNIT.fullmatch(label) if label.endswith((")", "]")) else None
    return (found[1], found[2].strip()) if found else (label, "")


def _bare(label: str) -> str:
    return " ".join(split_unit(label)[0].lower().split())


def read_tables(path: Path, is_header: IsHeader) -> list[Table]:
    """Every table whose :attr:`Table.names` pass ``is_header``.

    The profiled program's own output may come before the first, and the tool's messages anywhere.
    """
    text = read_text(path).replace("\0", "").rstrip("\x1a")
    lines = _LINE.findall(text.replace("\r\n", "\n").replace("\r", "\n"))
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for start, line in enumerate(lines):
        for delimiter in _DELIMITERS if _NAMES_A_COLUMN.search(line) else ():
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if is_header({_bare(cell.strip()) for cell in cells}):
                return _split(path, lines, start, delimiter, is_header)
    return []


def _split(
    path: Path, lines: list[str], start: int, delimiter: str, is_header: IsHeader
) -> list[Table]:
    # A line follows the last, so that a cell whose quote is never closed swallows it.
    kept = ["\n" if _MESSAGE.match(line) else line for line in lines[start:]]
    reader = csv.reader([*kept, "\0"], delimiter=delimiter, skipinitialspace=True)
    tables: dict[tuple[str, ...], Table] = {}
    table = None
    for cells in reader:
        line, row = start + reader.line_num, [cell.strip() for cell in cells]
        if row == ["\0"]:
            break
        if row and row[-1].endswith("\0"):
            raise _error(path, line - 1, "the file is cut off inside a cell")
        if not any(row):
            continue
        if table is None or (not row[0][:1].isdigit() and is_header(set(map(_bare, row)))):
            while not row[-1]:
                row.pop()
            table = tables.setdefault(tuple(row), Table(path, row, delimiter))
        else:
            table.rows.append((line, row))
    return list(tables.values())
