"""The error that commands show as a message, with no traceback."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

LONGEST_ID = 1000
"""The most bytes in the id of a user, an item or a session."""


class RecPilotError(Exception):
    """A problem that the user can fix: bad data, a bad setting, or a run that diverged."""


class Diverged(RecPilotError):
    """The error raised when training meets a number that is not finite."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise RecPilotError(message)


def require_list_length(k: Any) -> None:
    is_whole = isinstance(k, numbers.Integral) and not isinstance(k, bool)
    require(is_whole and k > 0, f"k must be a whole number of 1 or more, not {k!r:.40}.")


def require_positive(config: object, *fields: str) -> None:
    for field in fields:
        value = getattr(config, field)
        require(value > 0, f"{type(config).__name__}.{field} must be above 0, not {value}.")


def require_range(config: object, field: str, low: float, high: float = float("inf")) -> None:
    value = getattr(config, field)
    limits = f"at least {low}" if high == float("inf") else f"between {low} and {high}"
    require(low <= value <= high, f"{type(config).__name__}.{field} must be {limits}, not {value}.")


def first_fault(faults: Sequence[Mapping[str, Any]]) -> str:
    """Describes the first of a pydantic error's faults, without its value, which may be private."""
    place, cause = ".".join(map(str, faults[0]["loc"])), faults[0]["msg"]
    return f"{place:.100}{': ' * bool(place)}{cause.removeprefix('Value error, ')}"
