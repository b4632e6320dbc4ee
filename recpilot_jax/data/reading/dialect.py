"""Detects a CSV file's header, delimiter, quote escaping and footer."""

import csv
import itertools
import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from recpilot_jax.data.reading.database import Database, file_literal, literal
from recpilot_jax.data.reading.table import LONGEST_LINE, ColumnSpec

HEAD_LINES = 30
"""A CSV file's header is looked for in this many of its first lines."""
TOTAL = r"(?i)((grand |sub)?totals?|totale|totaal|sum|summe|gesamt(ergebnis)?|合计):?"
"""Matches the labels that spreadsheets give to a last row of totals."""
_DELIMITERS = ",", ";", "\t", "|", "::"
_FOOTER = re.compile(r"\(\d+ rows?( affected)?\)|\d+ rows? (selected|in set).*|```")
_RULE = re.compile(r"[-+|:,;=\s]*---[-+|:,;=\s]*")
_ESCAPED_LINES = 1000
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int
    """The number of lines in the CSV file before its first row of data."""
    title_lines: int = 0

    def reader(self, lines: Iterable[str], **dialect: Any) -> Any:
        """Returns a `csv.reader` of the lines. It also handles multi-character delimiters."""
        unit = self.delimiter if len(self.delimiter) == 1 else "\x1f"
        joined = (line.replace(self.delimiter, unit) for line in lines)
        return csv.reader(joined, delimiter=unit, skipinitialspace=True, **dialect)


def numbered_lines(path: Path) -> str:
    """Returns an SQL relation of a text file's lines, with the columns `line` and `text`."""
    return f"""(SELECT row_number() OVER () AS line, text FROM read_csv({file_literal(path)},
        auto_detect = false, header = false, columns = {{text: 'VARCHAR'}}, delim = '', quote = '',
        escape = '', max_line_size = {LONGEST_LINE}, hive_partitioning = false))"""


def find_header(head: list[str], wanted: ColumnSpec) -> Header:
    """Finds a CSV file's delimiter and header in its first lines, `head`, or uses --header."""
    # In a list of ids each line is one id, which may contain `::`.
    usual = _DELIMITERS if len(wanted.columns) > 1 else _DELIMITERS[:-1]
    delimiters = (wanted.delimiter,) if wanted.delimiter else usual
    readings = [
        Header(next(Header([], delimiter, 0).reader([line])), delimiter, number)
        for number, line in enumerate(head, 1)
        for delimiter in delimiters
    ]
    # If no line has every column, the closest match is what the error message shows.
    found = min(readings, key=lambda x: (len(wanted.missing_from(x.names)), len(x.names) < 2))
    if wanted.header and wanted.missing_from(found.names):

        def misfit(delimiter: str) -> tuple[int, int]:
            own = (len(x.names) for x in readings if x.delimiter == delimiter and x.names)
            gaps = [abs(width - len(wanted.header)) for width in own]
            return min(gaps), -gaps.count(0)

        return Header(list(wanted.header), min(delimiters, key=misfit), 0)
    titles = sum(bool(line.strip(",;\t| \n")) for line in head[: found.lines - 1])
    is_underlined = any(map(_RULE.fullmatch, head[found.lines : found.lines + 1]))
    return found._replace(lines=found.lines + is_underlined, title_lines=titles)


def escapes_with_backslash(database: Database, text: mmap.mmap, header: Header) -> bool:
    """Returns whether quotes are escaped with a backslash, as by MySQL and Spark, or doubled.

    DuckDB's sniffer reads only a file's start, so it is given just the lines with such an escape.
    """
    if not (lines := list(itertools.islice(_escaping(text), _ESCAPED_LINES))):
        return False
    (sample := database.scratch / "escapes").write_bytes(b"\n".join(lines))
    query = f"""SELECT Escape = '\\' AND len(Columns) = {len(header.names)}
        FROM sniff_csv({file_literal(sample)}, delim = {literal(header.delimiter)}, quote = '"',
            header = false, skip = 0, all_varchar = true, ignore_errors = true)"""
    try:
        return bool(database.row(query)[0])
    except duckdb.InvalidInputException:  # No way of escaping fits those lines alone.
        return False


def _escaping(text: mmap.mmap) -> Iterator[bytes]:
    end = 0
    while end >= 0 and (place := text.find(b'\\"', end)) >= 0:
        end = text.find(b"\n", place)
        yield text[text.rfind(b"\n", 0, place) + 1 : end if end >= 0 else None]


def footer_start(text: mmap.mmap, header: Header, wanted: ColumnSpec) -> int | None:
    """Returns the offset of a CSV file's last line, if it is a total, row count or code fence."""
    tail = max(len(text) - 2**16, 0)
    end = tail + len(text[tail:].rstrip(b"\n \t,;|"))
    start = text.rfind(b"\n", 0, end) + 1
    cells = [cell.strip() for cell in next(header.reader([text[start:end].decode()]), [])]
    label = next(filter(None, cells), "")
    lacking = wanted.missing_from(name for name, x in zip(header.names, cells, strict=False) if x)
    is_total = bool(lacking and re.fullmatch(TOTAL, label))
    return start if is_total or _FOOTER.fullmatch(label) else None
