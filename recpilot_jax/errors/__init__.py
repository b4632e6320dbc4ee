"""The error that commands show as a message, with no traceback."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

LONGEST_ID = 1000
"""The maximum length in bytes of a user, item or session id."""


class RecPilotError(Exception):
    """A problem that the user can fix: bad data, a bad setting, or a run that diverged."""


class Diverged(RecPilotError):
    """Training produced a NaN or an infinity."""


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


def require_version(path: object, found: object, known: int) -> None:
    """Refuses a stored file whose format version is newer than `known`, or is no version at all."""
    require(
        found in range(1, known + 1),
        f"{path} has format version {found}, and this release of recpilot-jax reads {known}.",
    )


def first_fault(faults: Sequence[Mapping[str, Any]]) -> str:
    """Describes the first of pydantic's validation errors, without the value: it may be private."""
    place, cause = ".".join(map(str, faults[0]["loc"])), faults[0]["msg"]
    return f"{place:.100}{': ' * bool(place)}{cause.removeprefix('Value error, ')}"
