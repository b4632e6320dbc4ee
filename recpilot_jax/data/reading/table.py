"""`Table`, the common view of any source as text columns, and SQL snippets for its values."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping

from recpilot_jax.errors import RecPilotError, require

SEPARATORS = r"[\s_]|\b-"
"""The characters ignored in column and action names. A leading hyphen stays, as in action -1."""
SPACES = " \t\u00a0"
"""The characters that are trimmed from both ends of a value."""
LONGEST_LINE = 2_000_000
"""The most bytes in a line of text, or in a cell of any other table."""
LIKE_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"
_DECIMAL = r"[-+]?(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = rf"(?:{_DECIMAL}|[-+]?\d+(?:[eE][-+]?\d+)?)[\s,;]+"
VECTOR = rf"^(?:[\[({{]\s*(?:{_NUMBER})+|(?:{_NUMBER}){{7,}}){_DECIMAL}(?:$|[\s,;\])}}])"
"""Matches the start of a cell that holds a list of real numbers, such as an embedding."""
_WITH_NO_HEADER = {x: f" (and {x}header if it has no header)." for x in ("--", "--item_")}


class OtherLayout(RecPilotError):
    """The error for a file or table that lacks the expected columns or has another encoding."""


class EmptyFile(RecPilotError):
    """The error for a file that has no content, not even a header."""


@dataclasses.dataclass(frozen=True)
class ColumnSpec:
    """The columns that a log, catalogue or id list must have, and the options for parsing it."""

    columns: tuple[str, ...]
    encoding: str
    flag_prefix: str
    """`--` for a log and `--item_` for a catalogue, so that a message names the right flag."""
    header: tuple[str, ...] = ()
    nested: str = ""
    quotes: bool = True
    sequences: bool = False
    delimiter: str = ""
    """The field delimiter. If it is empty, comma, semicolon, tab, `|` and `::` are tried."""
    is_catalogue: bool = False
    """Whether the file is a catalogue, in which every further column is read as an attribute."""

    def is_nested(self, name: str) -> bool:
        return bool(self.nested) and name_key(name) == name_key(self.nested)

    def missing_from(self, names: Iterable[str]) -> list[str]:
        keys = set(map(name_key, names))
        return [c for c in self.columns if keys.isdisjoint(map(name_key, c.split("|")))]


@dataclasses.dataclass(frozen=True)
class Table:
    """One file, sheet or dataframe, described as SQL that gives its columns as text."""

    name: str
    relation: str
    """A SQL relation of the table's rows, in the order of the file or dataframe."""
    columns: list[tuple[str, str]]
    """Each column's name, and the SQL expression that gives its value as text."""
    locate: Callable[[int], str]
    """Maps a row's index, from 0, to its location for an error message, such as `line 7`."""
    fault: str = "NULL"
    """SQL for a row's structural error, such as too many fields, or NULL if it has none."""
    title_lines: int = 0
    has_empty_rows: bool = True
    lists: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Maps the SQL for the text of a typed column of number lists to the SQL for those lists."""

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]

    @property
    def about_columns(self) -> str:
        """A sentence that lists the columns, for an error message."""
        return f"Its columns are {', '.join(map(repr, self.names))[:300]}."

    def find(self, wanted: ColumnSpec) -> list[str]:
        """Returns the SQL for each required column, and raises `OtherLayout` if one is missing."""
        if missing := wanted.missing_from(self.names):
            raise OtherLayout(
                f"{self.name} has no column {', '.join(map(repr, missing))}. {self.about_columns} "
                f"Name its layout with --format, or its columns with {wanted.flag_prefix}columns "
                "item=NAME,..."
                + _WITH_NO_HEADER.get(wanted.flag_prefix, "")
                + " If every row is a purchase, give --columns action=." * (missing == ["action"])
                + " If it has no titles, give --item_columns title=." * (missing == ["title"])
            )
        return [self._find_one(column) for column in wanted.columns]

    def find_any(self, column: str) -> list[str]:
        """Returns the SQL for each name in `column`, written as `a|b`, that the table has."""
        keys = set(map(name_key, self.names))
        return [self._find_one(name) for name in column.split("|") if name_key(name) in keys]

    def _find_one(self, column: str) -> str:
        key = next(x for x in map(name_key, column.split("|")) if x in map(name_key, self.names))
        found = [text for name, text in self.columns if name_key(name) == key]
        require(len(found) == 1, f"{self.name} has {len(found)} columns named {column!r}.")
        return found[0]


def name_key(name: str) -> str:
    """Normalises a column's or an action's name, ignoring case, spaces, hyphens and underscores."""
    return re.sub(SEPARATORS, "", name.lower())


def is_vector(text: str | None) -> bool:
    return bool(text and re.match(VECTOR, text[:500]))


def broken_rows(bad: int, rows: int) -> str:
    """Returns a sentence that counts malformed rows, and suggests skipping them if they are few."""
    count = f"Broken rows: {bad:,} of {rows:,}"
    return count + ("; --skip_bad_rows leaves them out." if bad <= max(2, rows / 100) else ".")


def shown(text: str) -> str:
    """Returns SQL that quotes a value for a message: short, and with no control codes."""
    return rf"'''' || regexp_replace(left({text}, 80), '\p{{Cc}}', '?', 'g') || ''''"


def too_long(text: str, what: str, most: int = LONGEST_LINE) -> dict[str, str]:
    """Returns {SQL condition: SQL error message} for a value that is longer than `most` bytes."""
    return {f"strlen({text}) > {most}": f"'{what} has over {most:,} bytes'"}


def decimal(text: str) -> str:
    """Returns SQL that writes 1.125 as 1.1250, so that it cannot be misread as 1,125."""
    return rf"regexp_replace({text}, '^{LIKE_THOUSANDS}$', '\00')"


def is_rounded(text: str) -> str:
    """Returns SQL that detects an id which a spreadsheet has rounded, such as 4.00638E+12."""
    return rf"(contains({text}, '+') AND regexp_full_match({text}, '\d[.,]\d+[eE]\+\d+'))"


def cleaned(text: str) -> str:
    """Returns SQL for a value without the spaces around it, and NULL if nothing is left."""
    # `trim` is the slowest part of reading, so it runs only where it could change something.
    return f"""CASE WHEN ascii({text}) > 32 AND ascii({text}) != 160 AND NOT suffix({text}, ' ')
        AND NOT suffix({text}, '\t') AND NOT suffix({text}, '\u00a0') THEN {text}
        ELSE nullif(trim({text}, '{SPACES}'), '') END"""
