"""Delimited text and JSON lines as tables."""

import csv
import itertools
import json
import mmap
import shutil
from collections.abc import Iterator
from pathlib import Path

import fsspec

from recpilot_jax.data.reading.database import Database, file_literal, literal
from recpilot_jax.data.reading.sequences import sequence_table
from recpilot_jax.data.reading.table import LONGEST_LINE, OtherLayout, Table, Wanted, name_key
from recpilot_jax.errors import RecPilotError, require

DELIMITERS = ",;\t|"
HEAD_LINES = 30
"""The header is looked for in this many lines."""
SPARE_COLUMNS = 8
JSON_SAMPLE = 10_000
"""Keys are looked for in this many lines."""
_END = "\x04"
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class EmptyFile(RecPilotError):
    """The error for a file that has no content, not even a header."""


def text_table(database: Database, path: Path, name: str, wanted: Wanted) -> Table:
    """Opens a text file as a table, through a plain UTF-8 copy with the same line numbers."""
    copy = database.scratch / "text"
    flag = f"{wanted.flag_prefix}encoding"
    encoding = "utf-8-sig" if name_key(wanted.encoding) == "utf8" else wanted.encoding
    try:
        with (
            fsspec.filesystem("file").open(
                path, "rt", compression="infer", encoding=encoding
            ) as file,
            copy.open("w", encoding="utf-8", newline="\n") as out,
        ):
            head = [line for _ in range(HEAD_LINES) if (line := file.readline(LONGEST_LINE + 1))]
            first = next((line.strip() for line in head if line.strip()), "")
            if not first:
                raise EmptyFile(f"{name} is empty.")
            require(
                max(map(len, head)) <= LONGEST_LINE,
                f"{name} has a line of over {LONGEST_LINE:,} characters.",
            )
            if "\0" in first:
                raise UnicodeError("it holds zero bytes")
            is_json = first.startswith("{") or all(
                line.startswith('{"') for line in head[1:3] or [""]
            )
            require(
                not first.startswith("[{") and first != "[",
                f"{name} is a JSON array. Save it as JSON lines, with one object on each line.",
            )
            has_fields = not (is_json or wanted.sequences)
            start, delimiter, names = _find_header(head, wanted) if has_fields else (0, "", [])
            out.writelines(["\n"] * start + head[start:])
            shutil.copyfileobj(file, out, 2**22)
    except UnicodeError as error:
        raise OtherLayout(
            f"{name} is not {wanted.encoding.upper()} text ({getattr(error, 'reason', error)}). "
            f"Name its encoding, as in {flag} cp1252, {flag} gbk or {flag} utf-16."
        ) from error
    except RecPilotError:
        raise
    except Exception as error:  # Each decompressor has an error of its own.
        raise RecPilotError(f"Cannot read {name}: {error}") from error
    if wanted.sequences:
        return sequence_table(database, copy, name, first)
    if is_json:
        return json_table(database, copy, name, wanted)
    title_lines = sum(bool(line.strip(DELIMITERS + " \n")) for line in head[: max(start - 1, 0)])
    return _delimited_table(copy, name, delimiter, names, title_lines, wanted.quotes)


def _find_header(head: list[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """Returns the number of lines before the data, the delimiter, and the columns' names."""
    readings = [
        (
            number + 1,
            delimiter,
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)),
        )
        for number, line in enumerate(head)
        for delimiter in DELIMITERS
    ]
    if wanted.header:
        _, delimiter, _ = min(readings, key=lambda r: abs(len(r[2]) - len(wanted.header)))
        return 0, delimiter, list(wanted.header)
    # If no line has every column, the nearest is the one to show in the message.
    return min(readings, key=lambda r: (len(wanted.missing_from(r[2])), len(r[2]) < 2))


def _delimited_table(
    copy: Path, name: str, delimiter: str, names: list[str], title_lines: int, quotes: bool
) -> Table:
    width = len(names) + SPARE_COLUMNS
    with copy.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        # DuckDB cannot pad rows in parallel if they span lines.
        quoted = quotes and text.find(b'"') >= 0
    quote = literal('"' * quotes)
    if quoted:
        # DuckDB lets a quote that is never closed run to the end of the file. This last row makes
        # that an error.
        with copy.open("a", encoding="utf-8") as end:
            end.write(f'\n"{_END}"\n')
    relation = f"""(FROM read_csv({file_literal(copy)},
        auto_detect = false, header = false,
        columns = {{{", ".join(f"c{i}: 'VARCHAR'" for i in range(width))}}},
        delim = {literal(delimiter)}, quote = {quote}, escape = {quote}, null_padding = true,
        parallel = {not quoted}, max_line_size = {LONGEST_LINE}, hive_partitioning = false)
        WHERE c0 IS DISTINCT FROM '{_END}')"""
    spare = ", ".join(f"c{i}" for i in range(len(names), width))

    repeats_header = " AND ".join(f"c{i} = {literal(name)}" for i, name in enumerate(names[:3]))

    def first_lines() -> Iterator[int]:
        with copy.open(encoding="utf-8") as file:
            line, mark = 0, '"' if quotes else None
            reader = csv.reader(file, delimiter=delimiter, quotechar=mark, skipinitialspace=True)
            for fields in reader:
                if fields:
                    yield line + 1
                line = reader.line_num

    return Table(
        name,
        relation,
        [(column.strip(), f"c{i}") for i, column in enumerate(names) if column.strip()],
        lambda row: f"line {next(itertools.islice(first_lines(), row, None))}",
        f"""CASE WHEN coalesce({spare}) NOTNULL AND trim(concat({spare})) != ''
            THEN 'it has more than {len(names)} fields'
            WHEN {repeats_header} THEN 'it repeats the header' END""",
        title_lines,
    )


def json_table(
    database: Database, path: Path, name: str, wanted: Wanted, unit: str = "line"
) -> Table:
    """Opens JSON lines as a table. All values are text, so that no id is read as a number."""
    lines = f"""(SELECT row_number() OVER () AS line, text,
            CASE WHEN json_valid(text) AND prefix(ltrim(text), '{{') THEN text END AS object
        FROM read_csv({file_literal(path)}, auto_detect = false, header = false,
            columns = {{text: 'VARCHAR'}}, delim = '', quote = '', escape = '',
            max_line_size = {LONGEST_LINE}, hive_partitioning = false))"""

    def keys(objects: str) -> list[str]:
        query = f"SELECT DISTINCT unnest(json_keys(x)) FROM ({objects} LIMIT {JSON_SAMPLE}) t(x)"
        return sorted(key for (key,) in database.rows(query))

    def pointer(key: str) -> str:
        return literal("/" + key.replace("~", "~0").replace("/", "~1"))

    outer = keys(f"SELECT object FROM {lines}")
    columns = {key: f"(object ->> {pointer(key)})" for key in outer}
    relation = f"(FROM {lines} WHERE trim(text) != '')"
    if nested := next(filter(wanted.is_nested, outer), None):
        # The list is cut out of the object first, or each event would carry a copy of it.
        events = f"try_cast(object -> {pointer(nested)} AS JSON[])"
        without = literal(json.dumps({nested: None}))
        relation = f"""(SELECT line,
            CASE WHEN object NOTNULL THEN json_merge_patch(object, {without}) END AS object,
            unnest(if(len({events}) > 0, {events}, [NULL])) AS event FROM {relation})"""
        inner = keys(f"SELECT event FROM {relation}")
        columns |= {key: f"(event ->> {pointer(key)})" for key in inner}

    def locate(row: int) -> str:
        return f"{unit} {database.row(f'SELECT line FROM {relation} LIMIT 1 OFFSET {row}')[0]}"

    fault = "CASE WHEN object ISNULL THEN 'it is not a JSON object' END"
    return Table(name, relation, list(columns.items()), locate, fault, has_empty_rows=False)
