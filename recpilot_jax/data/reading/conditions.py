"""Parses item and log filters, such as `price<=500`, into comparisons. None is run as code."""

import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from recpilot_jax.errors import RecPilotError, require

OPERATORS = "<=", ">=", "!=", "=", "<", ">"
MOST_COMPARISONS, MOST_VALUES, LONGEST_TEXT = 32, 1000, 10_000
_COMPARISON = re.compile(rf"([^<>=!]+)(==|{'|'.join(OPERATORS)})([^<>=]+)")
_AND = re.compile(r" and (?=[\w-]+ ?[<>=!])", re.IGNORECASE)
_ADVICE = "Write it as in 'price<=500 and brand=Acme|Brulo', or as {'price': {'<=': 500}}."

Where = str | Mapping[str, Any] | Iterable[Any] | None
"""Comparisons that must all hold: as text, as a mapping by column, or as a list of either."""


class Comparison(NamedTuple):
    """A comparison of a column with one value, or for `=` and `!=` with any of several."""

    column: str
    operator: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.column.partition('|')[0]}{self.operator}{'|'.join(self.values) or repr('')}"


def comparisons(where: Where) -> tuple[Comparison, ...]:
    """Parses a condition into comparisons that must all hold, and raises if it is malformed."""
    found: list[Comparison] = []
    for part in where if isinstance(where, list | tuple) else [where] * (where is not None):
        if isinstance(part, str):
            found += _of_text(part)
        elif isinstance(part, Mapping):
            found += (x for column, test in part.items() for x in _of_column(str(column), test))
        else:
            raise RecPilotError(f"Cannot read the condition {part!r:.80}. {_ADVICE}")
        require(len(found) <= MOST_COMPARISONS, f"where may hold {MOST_COMPARISONS} comparisons.")
    return tuple(found)


def _of_text(text: str) -> Iterator[Comparison]:
    require(len(text) <= LONGEST_TEXT, f"A condition may have {LONGEST_TEXT:,} characters.")
    for part in _AND.split(" ".join(text.split())):
        if not (found := _COMPARISON.fullmatch(part)):
            raise RecPilotError(f"Cannot read the condition {part!r:.80}. {_ADVICE}")
        values = [re.sub(r"^(['\"])(.*)\1$", r"\2", x.strip()) for x in found[3].split("|")]
        yield from _of_column(found[1], {found[2]: values})


def _of_column(column: str, test: object) -> Iterator[Comparison]:
    tests = test if isinstance(test, Mapping) and test else {"=": test}
    for written, given in tests.items():
        operator, about = "=" if written == "==" else written, f"The condition on {column!r:.80}"
        require(
            operator in OPERATORS,
            f"{about} has the operator {operator!r:.20}. The operators are {' '.join(OPERATORS)}.",
        )
        values = list(given) if isinstance(given, list | tuple | set) else [given]
        most = MOST_VALUES if operator in ("=", "!=") else 1
        require(
            0 < len(values) <= most and all(isinstance(x, str | numbers.Real) for x in values),
            f"{about} needs one text or number after {operator}"
            + (f", or a list of up to {most:,}." if most > 1 else "."),
        )
        yield Comparison(column.strip(), operator, tuple(str(x).strip() for x in values))
