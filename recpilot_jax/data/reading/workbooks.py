"""Reads Excel and OpenDocument workbooks, by converting each sheet to CSV."""

import csv
import dataclasses
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import python_calamine

from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.dialect import HEAD_LINES
from recpilot_jax.data.reading.table import LIKE_THOUSANDS, ColumnSpec, EmptyFile, Table
from recpilot_jax.data.reading.text_files import text_table
from recpilot_jax.errors import RecPilotError

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
EXACT_BELOW = 10**15
"""Integers below this are exact in a spreadsheet, which keeps 15 digits of a number."""


def sheet_tables(database: Database, path: Path, name: str, wanted: ColumnSpec) -> Iterator[Table]:
    """Yields each visible sheet that has the wanted columns, or else the first sheet."""
    sheets = _filled_sheets(path, name)
    fitting = [
        title
        for title, rows in sheets.items()
        if any(not wanted.missing_from(map(str, row)) for row in rows[:HEAD_LINES])
    ]
    fitting = fitting or list(sheets)[:1]
    if others := ", ".join(repr(title) for title in sheets if title not in fitting):
        message = "%s: only %s is read, and not %s."
        logging.getLogger(__name__).warning(message, name, ", ".join(map(repr, fitting)), others)
    saved = database.scratch / "sheet"
    as_saved = dataclasses.replace(wanted, encoding="utf-8", quotes=True, delimiter=",")
    for title in fitting:
        with saved.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([_as_text(x, wanted) for x in row] for row in sheets[title])
        yield text_table(database, saved, f"{name}, sheet {title!r}", as_saved)


def _filled_sheets(path: Path, name: str) -> dict[str, list[list]]:
    try:
        with python_calamine.load_workbook(path) as book:
            sheets = {
                sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                for sheet in book.sheets_metadata
                if sheet.visible == python_calamine.SheetVisibleEnum.Visible
                and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
            }
    except python_calamine.CalamineError as error:
        raise RecPilotError(f"Cannot read {name} as a workbook: {error}") from error
    if not any(sheets.values()):
        raise EmptyFile(f"{name} is empty.")
    return {title: rows for title, rows in sheets.items() if rows}


def _as_text(cell: object, wanted: ColumnSpec) -> object:
    """Formats a cell for CSV. An integer too large to be exact is written with an exponent.

    In a catalogue 1.125 becomes 1.1250, so that the point is not taken for a thousands separator.
    """
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < EXACT_BELOW else f"{cell:.14E}"
    is_like_thousands = isinstance(cell, float) and re.fullmatch(LIKE_THOUSANDS, str(cell))
    return f"{cell}0" if is_like_thousands and wanted.is_catalogue else cell
