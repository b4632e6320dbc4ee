"""Reads the `sequences` format of academic benchmarks: each line is a user and their items."""

import re
from pathlib import Path

from recpilot_jax.data.reading.database import Database, literal
from recpilot_jax.data.reading.dialect import numbered_lines
from recpilot_jax.data.reading.table import OtherLayout, Table

FIRST_DAY = "2000-01-01"
"""The `sequences` format has no times, so each user's items get consecutive days from this one."""
MOST_ITEMS = 70_000
"""The most items per user in a log with no times, so that made-up dates stay before 2200."""
_SEPARATORS = "[,;|]"
_HEADER = r"(?i)\s*user(_?id)?\s+item(s|_?ids?)?\s*"


def sequence_table(database: Database, path: Path, name: str, first_line: str) -> Table:
    """Opens lines of `user item item ...` as events. A user's lines are concatenated."""
    if re.search(_SEPARATORS, first_line):
        raise OtherLayout(
            f"{name} does not have lines of `user item item ...`, with spaces or tabs between "
            f"them. It begins {first_line!r:.80}."
        )
    lines = (
        f"SELECT *, regexp_extract_all(text, '[^\\s\u00a0]+') AS words FROM {numbered_lines(path)}"
    )
    # A user with no item keeps one row, so that the line is reported.
    events = f"""SELECT line, words[1] AS who, regexp_matches(text, '{_SEPARATORS}') AS is_mixed,
            unnest(if(len(words) > 1, words[2:], [NULL])) AS item,
            unnest(range(greatest(len(words) - 1, 1))) AS place
        FROM ({lines})
        WHERE len(words) > 0 AND NOT regexp_full_match(text, {literal(_HEADER)})"""
    relation = f"""(SELECT *, row_number() OVER (PARTITION BY who ORDER BY line, place) - 1 AS day
        FROM ({events}) ORDER BY line, place)"""

    def locate(row: int) -> str:
        return f"line {database.value_at(relation, 'line', row)}"

    time = f"(DATE '{FIRST_DAY}' + day::INTEGER)::VARCHAR"
    fault = f"""CASE WHEN is_mixed THEN 'it has a separator other than spaces and tabs'
        WHEN day >= {MOST_ITEMS} THEN 'its user has over {MOST_ITEMS:,} items' END"""
    return Table(name, relation, [("user", "who"), ("item", "item"), ("time", time)], locate, fault)
