"""Translates filters on a log's rows, from --keep or from a built-in log format, to SQL."""

import re
from collections.abc import Mapping

from recpilot_jax.data.reading.clock import Clock
from recpilot_jax.data.reading.conditions import Comparison
from recpilot_jax.data.reading.database import literal
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import RecPilotError, require

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)


def field_test(comparison: Comparison, field: str, zone: str, places: Mapping[str, int]) -> str:
    """Returns SQL for a comparison on an event's parsed user, item, action or time."""
    values, operator = comparison.values, comparison.operator
    if field == "time":
        bounds = ", ".join(str(_time(comparison, x, zone)) for x in values)
        sign = {"=": "IN", "!=": "NOT IN"}.get(operator, operator)
        # A time that could not be parsed passes here, so that it is reported as unreadable.
        return f"(micros {sign} ({bounds})) IS NOT false"
    if operator not in ("=", "!="):
        return column_test(comparison, f'"{field}"')
    if field != "action":
        return _one_of(operator, f'"{field}" IN ({", ".join(map(literal, values))})')
    by_key = {name_key(name): place for name, place in places.items()}
    own = "regexp_replace(lower(action), '[\\s_-]', '', 'g')"
    tests = (
        f"place = {by_key[key]}" if key in by_key else f"{own} = {literal(key)}"
        for key in map(name_key, values)
    )
    return _one_of(operator, " OR ".join(tests))


def column_test(comparison: Comparison, text: str) -> str:
    """Returns SQL for a comparison on a text column. It is NULL if a value cannot be compared.

    A missing value fails only `=`, so that `quantity>0` keeps clicks, which have no quantity.
    """
    values, operator = comparison.values, comparison.operator
    if operator in ("=", "!="):
        tests = [f"lower({text}) IN ({', '.join(f'lower({literal(x)})' for x in values)})"]
        tests += [f"try_cast({text} AS DOUBLE) = {x}" for x in values if _NUMBER.fullmatch(x)]
        tests += [f"{text} ISNULL"] * ("" in values)
        return _one_of(operator, " OR ".join(tests))
    if _NUMBER.fullmatch(bound := values[0]):
        signed = rf"regexp_replace({text}, '^\((.*)\)$|^(.*)-$|^\x{{2212}}(.*)$', '-\1\2\3')"
        bare = rf"regexp_replace({signed}, '[\p{{Sc}}\p{{Z}}]', '', 'g')"
        # A comma may mark decimals or thousands. Both readings must agree, if both are numbers.
        one, other = (
            f"(try_cast({x} AS DOUBLE) {operator} {bound})"
            for x in (f"replace({bare}, ',', '.')", f"replace({bare}, ',', '')")
        )
        test = f"""CASE WHEN NOT regexp_matches({text}, ',\\d{{3}}\\b') THEN {one}
            WHEN {one} ISNULL OR {one} = {other} THEN {other} END"""
    else:
        micros = _time(comparison, bound, "UTC")
        test = f"epoch_us(try_cast({text} AS TIMESTAMP)) {operator} {micros}"
    return f"CASE WHEN {text} ISNULL THEN true ELSE {test} END"


def _one_of(operator: str, is_equal: str) -> str:
    return f"({is_equal}) IS {'NOT ' * (operator == '!=')}true"


def _time(comparison: Comparison, text: str, zone: str) -> int:
    about = f"--keep: {comparison.column!r:.80} {comparison.operator}"
    require(
        not re.fullmatch(r"\d{4}|\d{6}|\d{8}", text),
        f"{about} {text} could be a date or seconds. Write a date as in 2025-03-04.",
    )
    if (micros := Clock(zone).microseconds(text)) is None:
        raise RecPilotError(
            f"{about} needs a number or a time such as 2025-03-04, not {text!r:.80}."
        )
    return micros
