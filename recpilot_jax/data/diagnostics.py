"""Warnings about a log or a catalogue that was read but looks wrong, each with its remedy."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from recpilot_jax.data.reading.database import Database, identifier, literal
from recpilot_jax.data.reading.dialect import TOTAL
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import LeftOut
from recpilot_jax.data.reading.table import VECTOR
from recpilot_jax.data.reading.tidying import spelling_variants


class Finding(NamedTuple):
    kind: str
    rows: int
    """The number of log events or catalogue rows that the warning is about."""
    problem: str
    remedy: str


def in_rows(database: Database, layout: LogFormat, left_out: LeftOut) -> Iterator[Finding]:
    """Warns if many of the log's rows were malformed, or if the --keep filter dropped no row."""
    (rows,) = database.row("SELECT count(*) FROM read")
    if left_out.bad_rows > max(2, rows / 20):
        problem = f"{left_out.bad_rows / rows:.0%} of the rows are broken, and were skipped."
        remedy = "Without --skip_bad_rows, the message says how they might be read."
        yield Finding("broken_rows", left_out.bad_rows, problem, remedy)
    if layout.keep and not left_out.rows["filtered_rows"]:
        remedy = "Check the spelling of its values."
        yield Finding("idle_condition", 0, "--keep leaves out no row.", remedy)


def in_events(database: Database, counts: Mapping[Any, int]) -> Iterator[Finding]:
    """Warns of duplicate log rows and of ids spelt several ways. `counts` is `Writer.counts`."""
    # With coarse time stamps duplicates are natural, unless nearly every row has one.
    rows, events = counts["repeated rows"], counts["events read"]
    is_doubled = counts["rows that stand alone"] < events / 20
    if rows and (is_doubled or (counts["fine times"] and rows >= events / 100)):
        problem = (
            f"{rows:,} row(s), {rows / events:.0%} of all, repeat another's user, item, action "
            "and time."
        )
        remedy = "If they are not real repeats, --drop_repeated_rows keeps one of each."
        yield Finding("repeated_rows", rows, problem, remedy)
    for field in ("user", "item"):
        yield from _spellings(database, field)


def _spellings(database: Database, field: str) -> Iterator[Finding]:
    found = spelling_variants(f'(SELECT "{field}" AS id, n FROM {field}s)')
    query = f"SELECT count(*), sum(n), arg_max([id, better], (n, id)) FROM {found}"
    ids, rows, example = database.row(query)
    if ids:
        problem = (
            f"{ids:,} {field} id(s), with {rows:,} event(s), look like another spelling of an id"
        )
        is_private = field == "user" and re.search(r"[^\W\d]", example[0])  # It may be an email.
        problem += "." if is_private else ", as {!r:.50} does of {!r:.50}.".format(*example)
        remedy = f"If so, --merge_ids gives each {field} one spelling."
        yield Finding(f"{field}_spellings", rows, problem, remedy)


def in_catalogue(database: Database) -> Iterator[Finding]:
    """Warns of unused vectors, total rows, NULL markers and garbled text in the catalogue."""
    for column in database.connection.table("catalogue").columns[2:]:
        is_vector = f"regexp_matches({identifier(column)}, {literal(VECTOR)})"
        if rows := database.row(f"SELECT count(*) FROM catalogue WHERE {is_vector}")[0]:
            problem = f"The catalogue's column {column!r:.50} holds vectors."
            remedy = f"--item_columns {shlex.quote(f'embedding={column:.50}')} would use them."
            yield Finding("vectors", rows, problem, f"No network reads them. {remedy}")
    texts = "concat_ws(chr(9), *COLUMNS(*))"
    for kind, test, what, remedy in (
        (
            "totals",
            f"regexp_full_match(item, '{TOTAL}') AND item NOT IN (SELECT item FROM items)",
            "look like a total",
            "Delete them from the file.",
        ),
        (
            "missing_cells",
            rf"regexp_matches({texts}, '(^|\t)(\\N|NULL|#N/A)(\t|$)')",
            r"hold \N, NULL or #N/A as a value",
            r"--missing_values '\N,NULL,#N/A' reads those as missing.",
        ),
        (
            "garbled_text",
            r"regexp_matches(title, '\x{c3}[\x{a0}-\x{bf}]|\x{e2}(\x{80}|\x{20ac})')",
            "have a title that looks like UTF-8 read as another encoding",
            "If the file is UTF-8, give --item_encoding utf-8.",
        ),
    ):
        rows, first = database.row(f"SELECT count(*), min(item) FROM catalogue WHERE {test}")
        if rows:
            problem = f"{rows:,} row(s) of the catalogue {what}, such as {first!r:.50}."
            yield Finding(kind, rows, problem, remedy)


def described(summary: Mapping[str, Any]) -> list[str]:
    """Returns any data-quality warnings in a prepared dataset's `summary.json`, as sentences."""
    return [f"{x['problem']} {x['remedy']}" for x in summary.get("warnings", ())]
