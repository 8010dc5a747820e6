"""report.html for a provider that compiles: its partitions, and what fell back."""

from pathlib import Path

from otxgraph.analysis.results.records import Record
from otxgraph.common.files import write_atomically
from otxgraph.report.templating import REPORT_FILE, plain_page
from otxgraph.trt.report import partitions_words as words


def write_page(result: Record, directory: Path) -> Path:
    page = plain_page(
        "partitions.html.j2",
        result=result,
        headline=words.headline(result),
        tables=words.tables(result),
        lines=words.notes(result),
    )
    return write_atomically(directory / REPORT_FILE, page)
