"""Links a question's words to the shop's items, values and columns, as possible SQL filters.

This is schema linking. The LLM then only chooses among filters that are valid for the table.
"""

import calendar
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.reading.database import literal
from recpilot_jax.research.lookups.columns import SPLIT, JoinedTable, TableColumn

MOST_MENTIONS, LONGEST_NAME, MOST_NAMESAKES, MOST_NUMBER_COLUMNS = 6, 24, 20, 8
MARGIN = 3
"""A question's number may filter a column if it is within this factor of the column's range."""
_WORD = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?[^\W_]*|[^\W_]+")
_NEGATION = re.compile(r"(?i)\b(?:no[nt]?|without|except|besides|other than|apart from)\b|n't")
_SMALL_NUMBERS = "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"
_COMPARISONS = {"<": "under", "<=": "at most", ">": "over", ">=": "at least", "=": ""}


class Filter(NamedTuple):
    """One SQL filter that a phrase in a question can mean."""

    option: str
    """The filter as the LLM sees it among its options, as in `price < 500`."""
    column: str = ""
    sql: str = ""
    words: str = ""
    """The SQL filter in plain words, for the answer's sentence, as in `price under 500`."""
    is_alternative: bool = False
    """Whether this filter is ORed with others on its column, as two brands are, and not ANDed."""
    limit: int = 0
    """The SQL LIMIT if the question's phrase is one like "top 3", which filters nothing, or 0."""
    sign: str = ""
    written: str = ""
    """For a numeric filter, the number as the question writes it. `sign` is its operator."""


NO_FILTER = Filter("none")
Mention = Sequence[Filter]
"""The SQL filters that one phrase of a shopper's question can mean. The LLM chooses one."""


class _QuestionWords:
    """A question's words, tracking which are already matched to a SQL filter, so none is reused."""

    def __init__(self, text: str) -> None:
        self.words: list[str] = _WORD.findall(text)
        self.stems = stems(text)
        self.has_negation = bool(_NEGATION.search(text))
        self._free = [True] * len(self.words)

    def spans(self, longest: int) -> Iterator[slice]:
        """Yields slices of up to `longest` words not yet matched to a filter, the longest first."""
        for length in range(min(longest, len(self.words)), 0, -1):
            for start in range(len(self.words) - length + 1):
                if all(self._free[start : start + length]):
                    yield slice(start, start + length)

    def take(self, span: slice) -> None:
        self._free[span] = [False] * (span.stop - span.start)


def mentions_in(text: str, source: JoinedTable, catalogue: Catalogue) -> list[Mention]:
    """Returns the possible SQL filters for each phrase of `text` that names a value or an item."""
    question = _QuestionWords(text)
    values = _values_by_stems(source, catalogue)
    items = list(_items(question, catalogue, values))
    columns = list(source.columns.values())
    if items:  # Other words then say what is asked of those items, as in "Is it cordless?"
        columns = [column for column in columns if column.name not in catalogue.attributes]
    found = [*items, *_values(question, columns, values), *_dates(question, columns)]
    found += () if items else _numbers(question, columns)
    if source.name == "my_events":
        found.insert(0, [_equal(source.columns["action"], action) for action in ACTIONS])
    distinct = list({m[0].sql or m[0].option: m for m in found}.values())
    return [[*mention, NO_FILTER] for mention in distinct[:MOST_MENTIONS]]


def stems(text: str) -> tuple[str, ...]:
    """Returns a text's words in lower case, with singular and plural reduced to one form."""
    words = (word.casefold() for word in _WORD.findall(text))
    return tuple(re.sub(r"(?<=\w\w)(?:ies|ie|y|es|e|s)$", "", word) for word in words)


def _values_by_stems(
    source: JoinedTable, catalogue: Catalogue
) -> dict[tuple[str, ...], list[tuple[TableColumn, str]]]:
    """Indexes a table's values by word stems. A category is also found by one word, as "washer"."""
    index: dict[tuple[str, ...], list[tuple[TableColumn, str]]] = {}
    for column in source.columns.values():
        for value in column.values:
            index.setdefault(stems(value), []).append((column, value))
    if kind := source.columns.get(catalogue.kind_column or ""):
        owners: dict[str, list[str]] = {}
        for value in kind.values:
            for stem in {*stems(value), *stems(value.replace("ing ", "er "))}:
                owners.setdefault(stem, []).append(value)
        for stem, (value, *others) in owners.items():
            if len(stem) > 3 and not others:
                index.setdefault((stem,), [(kind, value)])
    return index


def _items(
    question: _QuestionWords, catalogue: Catalogue, values: Container[tuple[str, ...]]
) -> Iterator[Mention]:
    """Yields a SQL filter for each item that the question names, by id or by words of its title."""

    def is_name(place: int) -> bool:
        word = question.words[place]
        is_code = bool(re.search(r"\d", word) and re.search(r"[^\W\d]", word))
        is_capital = word[0].isupper() and place > 0 and len(word) > 1
        return (is_code or is_capital) and (question.stems[place],) not in values

    for span in question.spans(1):
        word = question.words[span.start]
        is_announced = question.stems[span.start - 1 : span.start] in (("item",), ("id",))
        is_quantity = word.isdigit() and not word.startswith("0")
        if word in catalogue.fields and (is_announced or not is_quantity):
            question.take(span)
            yield [_among([word], catalogue)]
    names = {question.words[n].casefold() for n in range(len(question.words)) if is_name(n)}
    titles = ((id, (row["title"] or "").casefold()) for id, row in catalogue.fields.items())
    near = {id: _spaced(title) for id, title in titles if any(name in title for name in names)}
    for span in question.spans(LONGEST_NAME):
        if any(map(is_name, range(span.start, span.stop))) and question.stems[span] not in values:
            phrase = _spaced(" ".join(question.words[span]))
            ids = [id for id, title in near.items() if title == phrase]
            ids = ids or [id for id, title in near.items() if phrase in title]
            if 0 < len(ids) <= MOST_NAMESAKES:
                question.take(span)
                yield [_among(ids, catalogue, " ".join(question.words[span]))]


def _spaced(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.casefold()))} "


def _among(ids: Sequence[str], catalogue: Catalogue, name: str = "") -> Filter:
    title = name if ids[1:] else catalogue.items(ids)[0].title
    sql = f"item IN ({', '.join(map(literal, ids))})"
    return Filter(f"item = {name or ids[0]}", "item", sql, f"the name {title}", True)


def _values(
    question: _QuestionWords,
    columns: Sequence[TableColumn],
    values: dict[tuple[str, ...], list[tuple[TableColumn, str]]],
) -> Iterator[Mention]:
    """Yields SQL filters for the values, such as brands, and yes/no columns named in a question."""
    features = {stems(c.words): c for c in columns if c.kind == "yes_no"}
    features |= {(key[-1][:-3],): c for key, c in features.items() if key[-1].endswith("ing")}
    usable = {column.name for column in columns}
    for span in question.spans(LONGEST_NAME):
        word, readings = question.words[span.start], list[Filter]()
        for column, value in values.get(question.stems[span], []):
            # The grade A is not the article, and the size S is not the end of "what's".
            is_spelt = len(value) > 2 or (word == value.rstrip("+") and span.start > 0)
            if column.name in usable and is_spelt:
                readings.append(_equal(column, value))
        if flag := features.get(question.stems[span]):
            readings.append(Filter(f"{flag.name} = yes", flag.name, flag.sql, flag.words))
        if readings:
            question.take(span)
            yield [*readings, *(map(_negated, readings) if question.has_negation else ())]


def _equal(column: TableColumn, value: str) -> Filter:
    sql = f"list_contains({SPLIT.format(column.sql)}, {literal(value)})"
    words = f"the {column.words} {value}"
    return Filter(f"{column.name} = {value}", column.name, sql, words, True)


def _negated(old: Filter) -> Filter:
    words = old.words.replace("the ", "not the ", 1) if old.is_alternative else f"no {old.words}"
    return Filter(old.option.replace(" = ", " != ", 1), old.column, f"NOT {old.sql}", words)


def _dates(question: _QuestionWords, columns: Sequence[TableColumn]) -> Iterator[Mention]:
    for column in (column for column in columns if column.kind == "time"):
        for number, month in enumerate(calendar.month_name):
            if month in question.words[1:]:
                sql = f"month({column.sql}) = {number}"
                yield [Filter(f"month = {month}", column.name, sql, f"a date in {month}", True)]
        for span in question.spans(1):
            year, before = question.words[span.start], question.words[span.start - 1]
            if re.fullmatch(r"(?:19|20)\d\d", year) and before in ("in", *calendar.month_name):
                question.take(span)
                sql = f"year({column.sql}) = {year}"
                yield [Filter(f"year = {year}", "year", sql, f"a date in {year}", True)]


def _numbers(question: _QuestionWords, columns: Sequence[TableColumn]) -> Iterator[Mention]:
    """Yields SQL filters for a question's numbers, on the column named next or any in range."""
    numeric = [column for column in columns if column.kind == "number"]
    for span in question.spans(1):
        word, before = question.words[span.start].casefold(), question.words[span.start - 1]
        if span.start and before.capitalize() in (*calendar.month_name, "These", "Those"):
            continue  # It is a part of a date, or it counts the items that were given.
        if word in _SMALL_NUMBERS:
            word = str(_SMALL_NUMBERS.index(word) + 2)
        if not (found := re.fullmatch(r"([\d,.]{1,15})([a-z]{1,3})?", word, re.ASCII)):
            continue
        figure = found[1].replace(",", "")
        unit = set(stems(found[2]) if found[2] else question.stems[span.stop : span.stop + 1])
        named = [c for c in numeric if unit & set(stems(c.words))]
        number = float(figure)
        fitting = [c for c in numeric if c.span[0] / MARGIN <= number <= c.span[1] * MARGIN]
        readings = [
            Filter(
                f"{column.name} {sign} {figure}",
                column.name,
                f"{column.sql} {sign} {figure}",
                " ".join(f"{column.words} {words} {figure}".split()),
                sign=sign,
                written=question.words[span.start].replace(",", ""),
            )
            for column in (named or fitting)[:MOST_NUMBER_COLUMNS]
            for sign, words in _COMPARISONS.items()
        ]
        if not named and figure.isdigit() and 1 < int(figure) <= len(_SMALL_NUMBERS) + 1:
            readings.insert(0, Filter(f"top {figure}", limit=int(figure)))
        if readings:
            yield readings
