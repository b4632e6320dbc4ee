"""The error that commands show as a message, with no traceback."""


class RecPilotError(Exception):
    """A problem that the user can fix: bad data, a bad setting, or a run that diverged."""


class Diverged(RecPilotError):
    """Training met a number that is not finite."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise RecPilotError(message)


def require_positive(config: object, *fields: str) -> None:
    for field in fields:
        value = getattr(config, field)
        require(value > 0, f"{type(config).__name__}.{field} must be above 0, not {value}.")


def require_range(config: object, field: str, low: float, high: float = float("inf")) -> None:
    value = getattr(config, field)
    limits = f"at least {low}" if high == float("inf") else f"between {low} and {high}"
    require(low <= value <= high, f"{type(config).__name__}.{field} must be {limits}, not {value}.")
