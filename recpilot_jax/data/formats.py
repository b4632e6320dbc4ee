"""The layouts of logs. A format declares names; DuckDB does the reading."""

import dataclasses
from collections.abc import Mapping

from recpilot_jax.errors import require
from recpilot_jax.tokens import ACTIONS


@dataclasses.dataclass(frozen=True)
class LogFormat:
    """Column and action names are in lower case, and match in any case."""

    user: str = "user"
    item: str = "item"
    action: str = "action"
    time: str = "time"
    actions: Mapping[str, str] = dataclasses.field(
        default_factory=lambda: {action: action for action in ACTIONS}
    )
    """The log's name for an action, and ours."""
    time_formats: tuple[str, ...] = ()
    """`strptime` patterns. With none, times are epoch seconds or milliseconds, or ISO 8601."""
    year: int | None = None
    """For a log whose times have no year."""

    @property
    def columns(self) -> tuple[str, str, str, str]:
        return self.user, self.item, self.action, self.time


FORMATS = {
    "default": LogFormat(),
    "tmall2014": LogFormat(
        user="user_id",
        item="brand_id",
        action="type",
        time="visit_datetime",
        actions={"0": "click", "1": "purchase", "2": "favorite", "3": "cart"},
        time_formats=("%m-%d", "%m月%d日"),
        year=2014,
    ),
}


def named_format(name: str) -> LogFormat:
    require(name in FORMATS, f"Unknown format {name!r}. The formats are: {', '.join(FORMATS)}.")
    return FORMATS[name]
