"""CSV as NVIDIA's tools write it and as spreadsheets save it again."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from otxgraph.errors import OtxgraphError
from otxgraph.runtime.traces.text import open_utf8

_HEADER_LINES = 5000
_MISSING = frozenset(["", "n/a", "no data", "none", "nan", "-", "na", "null"])
_TO_US = {"ns": 1e-3, "nsecond": 1e-3, "us": 1, "µs": 1, "μs": 1, "usecond": 1}
_TO_US |= {"ms": 1e3, "msecond": 1e3, "s": 1e6, "second": 1e6}
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = {
    ".": re.compile(r"(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?(e[+-]?\d+)?|\.\d+"),
    ",": re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[+-]?\d+)?"),
}


@dataclass
class Table:
    """The rows from a header on, each with its line number. Cells are stripped."""

    path: Path
    header: list[str]
    rows: list[tuple[int, list[str]]]
    delimiter: str
    decimal: str = "."

    def column(self, *names: str) -> int | None:
        """The first column with one of these names, in any case and with any unit."""
        bare = [split_unit(cell)[0].lower() for cell in self.header]
        return next((bare.index(name) for name in names if name in bare), None)

    def learn_decimal(self, cells: Iterable[str]) -> None:
        """The tools follow the user's locale. Tell its decimal mark from cells that show it."""
        shown: set[str] = set()
        for cell in map(_squeeze, cells):
            fits = [mark for mark, pattern in _PLAIN.items() if pattern.fullmatch(cell)]
            shown.update(fits if len(fits) == 1 else ())
        if len(shown) == 1:
            self.decimal = shown.pop()
        elif shown or self.delimiter == ";":
            self.decimal = ""

    def number(self, cell: str, line: int) -> float | None:
        """A cell's value, or None where the tool had none."""
        if cell.lower() in _MISSING:
            return None
        text = _squeeze(cell)
        marks = [mark for mark in self.decimal or ".," if _PLAIN[mark].fullmatch(text)]
        if not marks or (not self.decimal and _EITHER.fullmatch(text)):
            raise self.error(line, f"'{cell}' is {'an ambiguous' if marks else 'not a'} number")
        return float(text.replace("," if marks[0] == "." else ".", "").replace(",", "."))

    def microseconds(self, cell: str, unit: str, line: int) -> float | None:
        value = self.number(cell, line)
        if value is not None and unit.lower() not in _TO_US:
            raise self.error(line, f"'{unit}' is not a unit of time")
        return value and value * _TO_US[unit.lower()]

    def error(self, line: int, problem: str) -> OtxgraphError:
        return OtxgraphError(
            f"{self.path}, line {line}: {problem}. Export the report again as CSV."
        )


def _squeeze(cell: str) -> str:
    return re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell.lower())


def split_unit(label: str) -> tuple[str, str]:
    """``Duration (ns)`` and ``Duration [us]`` as name and unit."""
    found = re.fullmatch(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]", label)
    return (found[1], found[2]) if found else (label, "")


def read_table(path: Path, is_header: Callable[[set[str]], bool]) -> Table | None:
    """Read from the first line whose lower-case column names pass ``is_header``, if there is one.

    The profiled program's own output and the tool's messages may come before it.
    """
    with open_utf8(path) as stream:
        data = stream.read()
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    lines = io.StringIO(text.replace("\0", ""), newline=None).readlines()
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for start, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in ",;\t|":
            header = _cells(
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            )
            if is_header({split_unit(cell)[0].lower() for cell in header}):
                reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
                rows = [(start + 1 + reader.line_num, _cells(row)) for row in reader]
                kept = [
                    (n, r) for n, r in rows if any(r) and r != header and not r[0].startswith("==")
                ]
                return Table(path, header, kept, delimiter)
    return None


def _cells(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row]
