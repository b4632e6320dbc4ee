"""Builds the SQL that parses a log into events. Its column `fault` says why a row is dropped."""

import dataclasses
import logging
import re
from collections.abc import Sequence

from recpilot_jax.data.config import SKIP
from recpilot_jax.data.reading import not_shopping, row_filter, split_column, times
from recpilot_jax.data.reading.conditions import Comparison
from recpilot_jax.data.reading.database import Database, identifier, literal, unless_missing
from recpilot_jax.data.reading.formats import DATE_COLUMNS, OTHER_ACTIONS, LogFormat
from recpilot_jax.data.reading.reshaping import is_list, with_fields
from recpilot_jax.data.reading.table import (
    SEPARATORS,
    ColumnSpec,
    Table,
    cleaned,
    is_rounded,
    name_key,
    shown,
    too_long,
)
from recpilot_jax.data.reading.written_times import with_plain_numbers, with_written_times
from recpilot_jax.errors import LONGEST_ID, RecPilotError, require

EMPTY, SKIPPED, FILTERED, NO_ID = "empty_rows", "skipped_actions", "filtered_rows", "missing_ids"
"""The reasons recorded for log rows that are dropped on purpose, and are not malformed."""
UNKNOWN_ACTION, BAD_TIME, LISTED = "unknown action ", "cannot read the time ", "the item is a list"
_AS_MONEY = r"""try_cast(replace(
    regexp_replace(amount, '[\p{Sc}\p{Z}]|,(\d{3})\b|\.(\d{3},)', '\1\2', 'g'), ',', '.'
) AS FLOAT)"""
_TIME_OF_DAY = r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?([+-][\d:]+|[a-z]{1,5})?"


def column_spec(layout: LogFormat) -> ColumnSpec:
    return ColumnSpec(
        tuple(layout.columns.values()),
        layout.encoding,
        "--",
        layout.header,
        layout.nested,
        layout.quotes,
        layout.sequences,
        layout.delimiter,
    )


def feature_fields(layout: LogFormat) -> list[str]:
    """Returns the SQL names that the --features columns get in the parsed log."""
    return [f"feature_{number}" for number in range(len(layout.features))]


def action_indices(layout: LogFormat, actions: Sequence[str]) -> dict[str, int]:
    """Maps each action name in a log to its index in `actions`, or to -1 if it is skipped."""
    ours = {name_key(action): place for place, action in enumerate(actions)} | {SKIP: -1}
    places = {action: place for place, action in enumerate(actions)}
    for name, action in layout.action_names.items():
        require(
            name_key(action) in ours,
            f"The action {name!r} is mapped to {action!r}, which is not among DataConfig.actions "
            f"({', '.join(actions)}). Map it to one of them, or to {SKIP}, with --action_names.",
        )
        places[str(name)] = ours[name_key(action)]
    by_key = {name_key(name): place for name, place in places.items()}
    return {name: by_key[name_key(name)] for name in places}


@dataclasses.dataclass(frozen=True)
class Parser:
    """Builds the SQL that parses a log's table. `rating` and `amount` name optional columns."""

    layout: LogFormat
    actions: Sequence[str]
    rating: str = ""
    amount: str = ""

    def texts(self, table: Table) -> str:
        """Returns SQL for a log's columns as trimmed text, named `user`, `item` and so on."""
        layout, tested = self.layout, self._tested_columns()
        table = with_fields(table, [*layout.features, *tested.values()])
        table.find(column_spec(layout))
        optional = dict(zip(feature_fields(layout), layout.features, strict=True)) | tested
        optional |= {"rating": self.rating, "amount": self.amount, "item_name": layout.item_name}
        optional["date"] = date = self._date_column(table)
        raw, tidy = [], []
        for field, column in (layout.columns | optional).items():
            found = table.find_any(column)[: None if field in ("user", "item") else 1]
            names = [f"{field}_{number}" for number in range(len(found) or 1)]
            raw += [f"{x} AS {n}" for x, n in zip(found or ["NULL::VARCHAR"], names, strict=True)]
            missing = () if field in ("action", "time", "split") else layout.missing_values
            values = [unless_missing(cleaned(name), missing) for name in names]
            if len(values) > 1 and "guests" in layout.leaves_out:  # A later column may have an id.
                is_none = (not_shopping.is_among(x, not_shopping.GUESTS) for x in values)
                values[:0] = map("CASE WHEN NOT {} THEN {} END".format, is_none, values)
            tidy.append(f"coalesce({', '.join(values)}) AS {identifier(field)}")
        extra = f"{table.fault} AS fault, {not_shopping.is_return(table, layout)} AS is_return"
        rows = f"SELECT {', '.join(raw)}, {extra} FROM {table.relation}"
        texts = f"(SELECT {', '.join(tidy)}, fault, is_return FROM ({rows}))"
        if not date:
            return texts
        return f"""(SELECT * REPLACE (CASE WHEN regexp_full_match(time, '{_TIME_OF_DAY}')
            AND date NOTNULL THEN regexp_replace(date, '[ T]0?0:00.*', '') || ' ' || time
            ELSE time END AS time) FROM {texts})"""

    def _date_column(self, table: Table) -> str:
        """Returns the column that holds the date for times of day, if the table has one."""
        layout = self.layout
        if layout.date != DATE_COLUMNS:
            wanted = tuple({layout.date} - {""})
            table.find(dataclasses.replace(column_spec(layout), columns=wanted))
            return layout.date
        names = re.sub("(?i)time", "date", layout.time) + f"|{DATE_COLUMNS}"
        has_day = all("%d" in pattern.replace("-", "") for pattern in layout.time_formats)
        others = set(table.find_any(names)) - set(table.find_any(layout.time))
        return names if has_day and others else ""

    def events(self, database: Database, table: Table, date_order: str | None) -> str:
        """Returns SQL that parses a log into events. Free-form dates need a `date_order`."""
        layout, texts, earliest = self.layout, self.texts(table), times.EARLIEST
        is_free_form = date_order and not layout.time_formats
        texts = with_plain_numbers(texts) if is_free_form else texts
        if not layout.time_formats:
            rows = database.rows(f"SELECT time FROM {texts} WHERE time NOTNULL LIMIT 1000")
            sample = [time for (time,) in rows]
            if patterns := times.compact_dates(sample):
                layout = dataclasses.replace(layout, time_formats=patterns)
            else:
                earliest = times.check_numbers(table.name, sample)
        place = self._action_index() if layout.action else len(self.actions) - 1
        micros = times.microseconds(database, layout)
        texts = f"(SELECT *, {place} AS place, {micros} AS micros FROM {texts})"
        if date_order and is_free_form:
            texts = with_written_times(texts, date_order, layout.time_zone)
        stars = "try_cast(replace(rating, ',', '.') AS FLOAT)"
        columns = [
            *('"user"', "item", "place", "micros"),
            "session" if "session" in layout.columns else "NULL",
            *[split_column.PART] * bool(layout.split),
            *feature_fields(layout),
            f"CASE {' '.join(self._faults(table, earliest, stars))} END",
            times.UTC_OFFSET if layout.own_offsets else "NULL",
            *["item_name"] * bool(layout.item_name),
            *[stars] * bool(self.rating),
            *[_AS_MONEY] * bool(self.amount),
        ]
        return f"SELECT {', '.join(columns)} FROM {texts}"

    def _faults(self, table: Table, earliest: int, stars: str) -> list[str]:
        """Returns SQL `WHEN` clauses that check a log row. The first match says why to drop it."""
        layout, fields = self.layout, list(map(identifier, self.layout.columns))
        cases = {
            "fault NOTNULL": "fault",
            f"{table.has_empty_rows} AND coalesce({', '.join(fields)}) ISNULL": f"'{EMPTY}'",
            "place < 0": f"'{SKIPPED}'",
            is_list("item"): f"'{LISTED}'",
        }
        tests = self._tests(table)
        cases |= {f"NOT ({test})": f"'{FILTERED}'" for test in tests}
        cases |= {f"({test}) ISNULL": fault for test, fault in tests.items()}
        if layout.missing_values:
            cases['"user" ISNULL OR item ISNULL'] = f"'{NO_ID}'"
        left_out = not_shopping.tests(layout, len(self.actions) - 1)
        cases |= {test: literal(kind) for kind, test in left_out.items()}
        cases |= {f"{identifier(x)} ISNULL": f"'the {x} is missing'" for x in layout.columns}
        for field in (name for name in layout.columns if name in ("user", "item", "session")):
            cases |= too_long(identifier(field), f"the {field}", LONGEST_ID)
        for field in [*feature_fields(layout), *["item_name"] * bool(layout.item_name)]:
            cases |= too_long(field, "a value")
        for id in fields[:2]:
            about = f"'the id ' || {shown(id)} ||"
            cases[is_rounded(id)] = f"{about} ' was rounded by being held as a number'"
            is_object = f"""(prefix({id}, '{{"') OR prefix({id}, '["')) AND json_valid({id})"""
            cases[is_object] = f"{about} ' is an object or a list'"
        if layout.split:
            cases[f"{split_column.PART} ISNULL"] = (
                f"'the split ' || {shown('split')} || ' is not train, validation or test'"
            )
        if layout.action:
            cases["place ISNULL"] = f"'{UNKNOWN_ACTION}' || {shown('action')}"
        cases[f"micros ISNULL OR micros NOT BETWEEN {earliest} AND {times.LATEST}"] = (
            f"'{BAD_TIME}' || {shown('time')}"
        )
        if self.rating:
            cases[f"rating NOTNULL AND NOT coalesce({stars} BETWEEN 0 AND 5, false)"] = (
                f"'the rating ' || {shown('rating')} || ' is no number from 0 to 5'"
            )
        return [f"WHEN {condition} THEN {fault}" for condition, fault in cases.items()]

    def _tested_columns(self) -> dict[str, str]:
        """Maps SQL aliases to the columns that are read only for conditions such as --keep."""
        return {
            f"tested_{number}": comparison.column
            for number, comparison in enumerate(self.layout.conditions)
            if not self.layout.field_of(comparison.column)
        }

    def _tests(self, table: Table) -> dict[str, str]:
        """Maps each row filter's SQL to the SQL of its error message for an incomparable value."""
        layout, tests = self.layout, {}
        for number, comparison in enumerate(layout.conditions):
            if field := layout.field_of(comparison.column):
                text, places = identifier(field), action_indices(layout, self.actions)
                test = row_filter.field_test(comparison, field, layout.time_zone, places)
            elif self._has_column(table, comparison):
                test = row_filter.column_test(comparison, text := f"tested_{number}")
            else:
                continue
            fault = f" cannot be compared, for the condition {comparison}"
            tests[test] = f"{shown(text)} || {literal(fault)}"
        return tests

    def _has_column(self, table: Table, comparison: Comparison) -> bool:
        if with_fields(table, [comparison.column]).find_any(comparison.column):
            return True
        lack = f"{table.name} has no column {comparison.column!r:.80}"
        if comparison in self.layout.keep:
            raise RecPilotError(f"{lack}, which --keep names. {table.about_columns}")
        logging.getLogger(__name__).warning("%s, so %s is not applied.", lack, comparison)
        return False

    def _action_index(self) -> str:
        """Returns SQL for a row's index in `actions`: -1 if skipped, and NULL if unknown."""
        places = action_indices(self.layout, self.actions)
        by_key = {name_key(name): place for name, place in places.items()}
        exact = " ".join(f"WHEN {literal(name)} THEN {place}" for name, place in places.items())
        keyed = " ".join(f"WHEN {literal(key)} THEN {place}" for key, place in by_key.items())
        key = rf"regexp_replace(lower(action), '{SEPARATORS}|\.0$', '', 'g')"
        other = f"CASE WHEN action NOTNULL THEN {places.get(OTHER_ACTIONS, 'NULL')} END"
        return f"CASE action {exact} ELSE CASE {key} {keyed} ELSE {other} END END"
