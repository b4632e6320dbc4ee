"""Opens Parquet files and dataframes as `Table`s, with every value cast to text."""

import re
from collections.abc import Mapping
from typing import Any

import duckdb

from recpilot_jax.data.reading.database import Database, identifier, literal
from recpilot_jax.data.reading.table import ColumnSpec, Table, decimal, name_key
from recpilot_jax.errors import RecPilotError, require


def dataframe_table(database: Database, data: Any, wanted: ColumnSpec) -> Table:
    """Opens a pandas, Polars or Arrow table, by registering it as the DuckDB view `given`."""
    no_table = f"Give a path or a pandas, Polars or Arrow table, not {type(data).__name__}."
    require(len(getattr(data, "shape", ())) != 1, no_table)  # DuckDB would take a Series.
    if hasattr(data, "reset_index"):
        data = _with_index(data, wanted)
    if _register(database, data):
        data = _without_unsupported_types(database, data)
        if cause := _register(database, data):
            is_table = hasattr(data, "columns")
            raise RecPilotError(f"Cannot read the table. {cause}" if is_table else no_table)
    return typed_table(database, "given", "The table", wanted, _zones(data))


def _zones(data: Any) -> dict[str, str]:
    """Returns the time zone of each datetime column that is not UTC, since DuckDB drops it."""
    if hasattr(data, "collect_schema"):
        kinds = data.collect_schema().items()
    elif hasattr(data, "iloc"):
        kinds = data.dtypes.items()
    else:
        kinds = ((field.name, field.type) for field in getattr(data, "schema", ()))
    zones = {name: getattr(x, "tz", None) or getattr(x, "time_zone", None) for name, x in kinds}
    return {str(name): str(zone) for name, zone in zones.items() if zone and str(zone) != "UTC"}


def _register(database: Database, data: Any) -> str:
    """Registers a dataframe with DuckDB, and returns the error message if that fails."""
    try:
        database.connection.register("given", data)
        database.rows("DESCRIBE given")
    except (duckdb.Error, TypeError) as error:
        return str(error).partition("\n")[0]
    return ""


def _with_index(data: Any, wanted: ColumnSpec) -> Any:
    """Turns a pandas index into columns, unless a catalogue has its required columns without it."""
    names = [str(name) for name in data.columns]
    if wanted.is_catalogue and not wanted.missing_from(names):
        return data
    is_needed = bool(wanted.missing_from(names)) and "index" in map(name_key, wanted.columns)
    levels = [
        level
        for level, name in enumerate(data.index.names)
        if (is_needed if name is None else name_key(str(name)) not in map(name_key, names))
    ]
    return data.reset_index(levels) if levels else data


def _without_unsupported_types(database: Database, data: Any) -> Any:
    """Casts pandas columns that DuckDB cannot read to text, or drops Polars and Arrow ones."""
    if hasattr(data, "iloc"):
        unsupported = [name for name in data.columns if _register(database, data[[name]].head())]
        return data.assign(**{str(name): data[name].astype("string") for name in unsupported}).drop(
            columns=[name for name in unsupported if not isinstance(name, str)]
        )
    if not hasattr(data, "select"):
        return data
    names = data.collect_schema().names() if hasattr(data, "collect_schema") else data.column_names
    return data.select([name for name in names if not _register(database, data.select([name]))])


def typed_table(
    database: Database, relation: str, name: str, wanted: ColumnSpec, zones: Mapping[str, str] = {}
) -> Table:
    def described(relation: str) -> list[tuple[str, str]]:
        return [row[:2] for row in database.rows(f"DESCRIBE FROM {relation}")]

    unit = "row"
    for column, _ in described(relation):
        if wanted.is_nested(column):
            events, unit = identifier(column), "event"
            relation = (
                f"(SELECT * EXCLUDE ({events}), unnest({events}, max_depth := 2) FROM {relation})"
            )
    columns, lists = [], {}
    for column, kind in described(relation):
        text = _as_text(identifier(column), kind)
        if wanted.is_catalogue and kind.startswith(("FLOAT", "DOUBLE", "DECIMAL")):
            text = decimal(text)
        if column in zones:
            text = _with_offset(database, identifier(column), zones[column]) or text
        if re.fullmatch(r"(FLOAT|DOUBLE)\[\d*\]", kind):
            lists[text] = identifier(column)
        columns.append((column, text))
    return Table(name, relation, columns, lambda row: f"{unit} {row + 1}", lists=lists)


def _with_offset(database: Database, column: str, zone: str) -> str | None:
    """Returns SQL that writes a time with its offset from UTC, in a named or a fixed zone."""
    utc = f"timezone('UTC', {column})"
    if fixed := re.fullmatch(r"(?:UTC)?([+-])(\d\d):(\d\d)", zone):
        ahead = f"{fixed[1]}{60 * int(fixed[2]) + int(fixed[3])}"
    elif database.rows("FROM pg_timezone_names() WHERE name = $1", [zone]):
        ahead = f"date_diff('minute', {utc}, timezone({literal(zone)}, {column}))"
    else:
        return None
    return f"""(({utc} + to_minutes({ahead}))::VARCHAR || if({ahead} < 0, '-', '+')
        || printf('%02d:%02d', abs({ahead}) // 60, abs({ahead}) % 60))"""


def _as_text(column: str, kind: str) -> str:
    if kind in ("FLOAT", "DOUBLE"):
        # One missing value makes pandas store integer ids as floats. A float too large to be an
        # exact integer is written with an exponent, so that it is rejected as a rounded id.
        return rf"""CASE WHEN isnan({column}) THEN NULL
            WHEN abs({column}) > {2**24 if kind == "FLOAT" else 2**53} THEN printf('%e', {column})
            ELSE regexp_replace({column}::VARCHAR, '\.0$', '') END"""
    if kind.endswith(("]", ")")) and not kind.startswith(("DECIMAL", "ENUM")):
        return f"to_json({column})::VARCHAR"
    return f"decode({column})" if kind == "BLOB" else f"{column}::VARCHAR"
