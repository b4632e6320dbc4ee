"""Opens CSV and JSON files, which may be compressed, as `Table`s."""

import contextlib
import io
import itertools
import json
import mmap
import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import fsspec

from recpilot_jax.data.reading import dialect
from recpilot_jax.data.reading.database import Database, file_literal, literal
from recpilot_jax.data.reading.sequences import sequence_table
from recpilot_jax.data.reading.table import (
    LONGEST_LINE,
    ColumnSpec,
    EmptyFile,
    OtherLayout,
    Table,
    decimal,
)
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage.full_disk import NO_ROOM

SPARE_COLUMNS = 8
"""A CSV row with more extra fields than this cannot be skipped: it may be many merged rows."""
JSON_SAMPLE = 10_000
"""A JSON file's columns are the keys found in this many first lines."""
_END = "\x04"


def text_table(database: Database, path: Path, name: str, wanted: ColumnSpec) -> Table:
    """Opens a text file as a table, by way of an uncompressed UTF-8 copy with the same lines."""
    copy, header = database.scratch / "text", None
    with _decoded(path, name, wanted) as file, copy.open("w", encoding="utf-8", newline="") as out:
        lines = (file.readline(LONGEST_LINE + 1) for _ in range(dialect.HEAD_LINES))
        head = list(filter(None, lines))
        filled = [line.strip() for line in head if line.strip()]
        if not filled:
            raise EmptyFile(f"{name} is empty.")
        if "\0" in filled[0]:
            raise UnicodeError("it holds zero bytes")
        require(
            not re.match(r"<(\?xml|rss|feed|!doctype|html)\b", filled[0], re.IGNORECASE),
            f"{name} is XML or HTML, which is not read. Save it as CSV, or as tab-separated text.",
        )
        is_array = filled[0] == "[" or "".join(filled[0][:80].split()).startswith("[{")
        require(
            is_array or max(map(len, head)) <= LONGEST_LINE,
            f"{name} has a line of over {LONGEST_LINE:,} characters.",
        )
        is_json = filled[0].startswith("{") or all(x.startswith('{"') for x in head[1:3] or [""])
        if not (is_array or is_json or wanted.sequences):
            header = dialect.find_header(head, wanted)
            head[: header.lines] = ["\n"] * header.lines
        out.writelines(head)
        shutil.copyfileobj(file, out, 2**22)
    if header:
        return _delimited_table(database, copy, name, header, wanted)
    if wanted.sequences:
        return sequence_table(database, copy, name, filled[0])
    if is_array:
        database.execute(f"""COPY (
            SELECT json(json) FROM read_json_objects({file_literal(copy)}, format = 'array')
        ) TO {literal(copy := copy.with_name("lines"))} (HEADER false, QUOTE '', ESCAPE '')""")
    return json_table(database, copy, name, wanted, "record" if is_array else "line")


@contextlib.contextmanager
def _decoded(path: Path, name: str, wanted: ColumnSpec) -> Iterator[IO[str]]:
    flag = f"{wanted.flag_prefix}encoding"
    advice = f"Name its encoding, as in {flag} cp1252 or {flag} gbk."
    try:
        with _unpacked(path, name) as file:
            marked = json.detect_encoding(file.read(4))  # It goes by the byte order mark.
        with _unpacked(path, name) as file:
            yield io.TextIOWrapper(file, wanted.encoding if marked == "utf-8" else marked)
    except UnicodeError as error:
        raise OtherLayout(
            f"{name} is not {wanted.encoding.upper()} text ({getattr(error, 'reason', error)}). "
            + (advice if wanted.flag_prefix else "Save it as UTF-8.")
        ) from error
    except RecPilotError:
        raise
    except Exception as error:  # Each decompressor has an error of its own.
        if getattr(error, "errno", None) in NO_ROOM:
            raise
        raise RecPilotError(f"Cannot read {name}: {error}") from error


def _unpacked(path: Path, name: str) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        return fsspec.filesystem("file").open(path, "rb", compression="infer")
    with zipfile.ZipFile(path) as archive:
        files = [x for x in archive.namelist() if not (x.endswith("/") or "__MACOSX/" in x)]
        require(len(files) == 1, f"{name} holds {len(files)} files. Unpack it, and name yours.")
        return archive.open(files[0])


def _delimited_table(
    database: Database, copy: Path, name: str, header: dialect.Header, wanted: ColumnSpec
) -> Table:
    names, width = header.names, len(header.names) + SPARE_COLUMNS
    with copy.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        # DuckDB cannot pad rows in parallel if they span lines.
        quoted = wanted.quotes and text.find(b'"') >= 0
        backslash = quoted and dialect.escapes_with_backslash(database, text, header)
        footer = dialect.footer_start(text, header, wanted)
    if footer is not None:
        os.truncate(copy, footer)
    if quoted:
        # DuckDB lets a quote that is never closed run to the end of the file. This last row makes
        # that an error.
        with copy.open("a", encoding="utf-8", newline="") as end:
            end.write(f'\n"{_END}"\n')
    quote = '"' * wanted.quotes
    # Concatenated files repeat their header, perhaps after a byte order mark.
    repeats_header = " AND ".join(
        f"c{i} IN ({literal(column)}, {literal(chr(0xFEFF) + column)})"
        for i, column in enumerate(names[:3])
    )
    relation = f"""(FROM read_csv({file_literal(copy)},
        auto_detect = false, header = false,
        columns = {{{", ".join(f"c{i}: 'VARCHAR'" for i in range(width))}}},
        delim = {literal(header.delimiter)}, quote = {literal(quote)},
        escape = {literal(chr(92) if backslash else quote)}, null_padding = true,
        parallel = {not quoted}, max_line_size = {LONGEST_LINE}, hive_partitioning = false)
        WHERE c0 IS DISTINCT FROM '{_END}' AND ({repeats_header}) IS NOT true)"""
    spare = ", ".join(f"c{i}" for i in range(len(names), width))

    def first_lines() -> Iterator[int]:
        with copy.open(encoding="utf-8") as file:
            line, escape = 0, "\\" if backslash else None
            reader = header.reader(file, quotechar=quote or None, escapechar=escape)
            for fields in reader:
                if fields and [x.lstrip("\ufeff") for x in fields[:3]] != names[:3]:
                    yield line + 1
                line = reader.line_num

    return Table(
        name,
        relation,
        [(column.strip(), f"c{i}") for i, column in enumerate(names) if column.strip()],
        lambda row: f"line {next(itertools.islice(first_lines(), row, None))}",
        f"""CASE WHEN coalesce({spare}) NOTNULL AND trim(concat({spare})) != ''
            THEN 'it has more than {len(names)} fields' END""",
        header.title_lines + (footer is not None),
    )


def json_table(
    database: Database, path: Path, name: str, wanted: ColumnSpec, unit: str = "line"
) -> Table:
    """Opens JSON lines as a table. All values are text, so that no id is read as a number."""
    source = dialect.numbered_lines(path)
    is_object = "json_valid(text) AND prefix(ltrim(text), '{')"
    lines = f"(SELECT *, CASE WHEN {is_object} THEN text END AS object FROM {source})"

    def keys(objects: str) -> list[str]:
        query = f"SELECT DISTINCT unnest(json_keys(x)) FROM ({objects} LIMIT {JSON_SAMPLE}) t(x)"
        return sorted(key for (key,) in database.rows(query))

    def pointer(key: str) -> str:
        return literal("/" + key.replace("~", "~0").replace("/", "~1"))

    outer = keys(f"SELECT object FROM {lines}")
    columns = {key: f"(object ->> {pointer(key)})" for key in outer}
    for key, text in columns.items() if wanted.is_catalogue else ():
        columns[key] = f"if(json_type(object, {pointer(key)}) = 'DOUBLE', {decimal(text)}, {text})"
    relation = f"(FROM {lines} WHERE trim(text) != '')"
    if nested := next(filter(wanted.is_nested, outer), None):
        # The list is cut out of the object first, or each event would carry a copy of it.
        events = f"try_cast(object -> {pointer(nested)} AS JSON[])"
        without = literal(json.dumps({nested: None}))
        relation = f"""(SELECT line,
            CASE WHEN object NOTNULL THEN json_merge_patch(object, {without}) END AS object,
            unnest(if(len({events}) > 0, {events}, [NULL])) AS event FROM {relation})"""
        inner = keys(f"SELECT event FROM {relation} WHERE event NOTNULL")
        columns |= {key: f"(event ->> {pointer(key)})" for key in inner}

    def locate(row: int) -> str:
        return f"{unit} {database.value_at(relation, 'line', row)}"

    fault = "CASE WHEN object ISNULL THEN 'it is not a JSON object' END"
    return Table(name, relation, list(columns.items()), locate, fault, has_empty_rows=False)
