"""The layouts of logs and catalogues. A format declares names; DuckDB does the reading."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from recpilot_jax.data.config import SKIP
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import RecPilotError, require

RATING_COLUMNS = "rating|overall|rating:float"
MOST_FEATURES = 16
_EVENT_FIELDS = "user", "item", "action", "time", "session"
_GAP = re.compile(r"([1-9]\d{0,5})([smh])")


@dataclasses.dataclass(frozen=True)
class LogFormat:
    """The layout of a log and its catalogue: their columns, actions, times and sessions.

    Names match whatever their case, spaces, hyphens and underscores. `a|b` is either column.
    """

    user: str = "user"
    item: str = "item"
    action: str = "action"
    """Empty for a log in which every row is a purchase."""
    time: str = "time"
    session: str = "session"
    """Read only if `sessions` is `column`."""
    header: tuple[str, ...] = ()
    """The columns of a text file that has no header."""
    nested: str = ""
    """A column that holds a list of events, which inherit the other columns."""
    encoding: str = "utf-8"
    quotes: bool = True
    """Whether `"` encloses a field of the log or the catalogue, or is plain text."""
    action_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The log's name for an action, and ours. Our own names need no entry."""
    time_formats: tuple[str, ...] = ()
    """`strptime` patterns, or `epoch`. ISO 8601 is read as well."""
    year: int = 2000
    """The year of the times whose pattern has none."""
    time_zone: str = "UTC"
    """The zone of the days, and of the times that name none."""
    sessions: str = "day"
    """`day`, `event`, `column`, or a gap of idle time such as `30m`."""
    catalogue_item: str = "item"
    catalogue_title: str = "title"
    catalogue_unread: tuple[str, ...] = ()
    """Columns that describe something other than the item."""
    catalogue_encoding: str = "utf-8"
    name: str = "default"
    """The name of the built-in format that this one started from."""
    split: str = ""
    """A column that says train, validation or test. If there is none, `DataConfig` splits."""
    sequences: bool = False
    """Whether a text file's lines are `user item item ...`, in order and with no times."""
    features: tuple[str, ...] = ()
    """Further columns, of an event or of its user, that the causal network reads."""

    def __post_init__(self) -> None:
        for name in ("header", "time_formats", "catalogue_unread", "features"):  # JSON gives lists.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        require(
            self.sessions in ("day", "event", "column") or self.gap_seconds is not None,
            f"--sessions must be day, event, column or a gap such as 30m, not {self.sessions!r}.",
        )
        require(
            not (self.sequences and (self.header or self.nested or self.time_formats)),
            "The format sequences takes no --header, --nested or --time_format.",
        )
        self._check_features()

    def _check_features(self) -> None:
        require(len(self.features) <= MOST_FEATURES, f"--features takes at most {MOST_FEATURES}.")
        names = "|".join([*_EVENT_FIELDS, *self.columns.values()]).split("|")
        taken = set(map(name_key, names))
        for name in self.features:
            require(bool(name.strip()), "--features has an empty name.")
            require(name_key(name) not in taken, f"--features: {name!r} is read already.")
            taken.add(name_key(name))

    @property
    def gap_seconds(self) -> int | None:
        gap = _GAP.fullmatch(self.sessions)
        return int(gap[1]) * {"s": 1, "m": 60, "h": 3600}[gap[2]] if gap else None

    @property
    def columns(self) -> dict[str, str]:
        """Maps each field that is read to its column."""
        fields = {"user": self.user, "item": self.item, "action": self.action, "time": self.time}
        fields["session"] = self.session if self.sessions == "column" else ""
        fields["split"] = self.split
        return {field: column for field, column in fields.items() if column}

    def as_stored(self) -> dict[str, Any]:
        """Returns the fields for a manifest. Stored digests count on no unused later field."""
        fields, later = dataclasses.asdict(self), ("split", "sequences", "features")
        return {name: value for name, value in fields.items() if name not in later or value}

    def with_options(
        self,
        *,
        columns: Mapping[str, str] | None = None,
        item_columns: Mapping[str, str] | None = None,
        action_names: Mapping[str, str] | None = None,
        time_format: str | None = None,
        time_zone: str | None = None,
        sessions: str | None = None,
        header: Sequence[str] | None = None,
        nested: str | None = None,
        encoding: str | None = None,
        no_quotes: bool = False,
        item_encoding: str | None = None,
        features: Sequence[str] | None = None,
    ) -> "LogFormat":
        """Applies a user's options, which are named as the flags are. None changes nothing."""
        columns, item_columns = columns or {}, item_columns or {}
        for flag, given, known in (
            ("--columns", columns, (*_EVENT_FIELDS, "split")),
            ("--item_columns", item_columns, ("item", "title")),
        ):
            for field, column in given.items():
                require(field in known, f"{flag} has no {field!r}. It maps {', '.join(known)}.")
                require(bool(column) or field in ("action", "title"), f"{flag} needs a {field}.")
        changed: dict[str, Any] = {
            **columns,
            **{f"catalogue_{field}": column for field, column in item_columns.items()},
            "action_names": {**self.action_names, **(action_names or {})},
            "time_formats": [time_format] if time_format else None,
            "catalogue_encoding": item_encoding,
            "time_zone": time_zone,
            "sessions": sessions or ("column" if "session" in columns else None),
            "header": header,
            "nested": nested,
            "features": features,
            "encoding": encoding,
            "quotes": self.quotes and not no_quotes,
        }
        given = {name: value for name, value in changed.items() if value is not None}
        return dataclasses.replace(self, **given)

    def with_checked_options(self, options: Mapping[str, Any]) -> "LogFormat":
        """Applies options from a Python call, whose names and types may be wrong."""
        try:
            return pydantic.validate_call(self.with_options)(**options)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            raise RecPilotError(f"The option {fault['loc'][0]}: {fault['msg']}.") from error


def _codes(*actions: str, first: int = 0) -> dict[str, str]:
    return {str(code): action for code, action in enumerate(actions, first)}


FORMATS = {
    "default": LogFormat(),
    "tmall2014": LogFormat(
        *("user_id", "brand_id", "type", "visit_datetime"),
        action_names=_codes("click", "purchase", "favorite", "cart"),
        time_formats=("%m-%d", "%m月%d日"),
        year=2014,
    ),
    "taobao": LogFormat(
        header=("user", "item", "category", "action", "time"),
        action_names={"pv": "click", "fav": "favorite", "buy": "purchase"},
        time_zone="Asia/Shanghai",
    ),
    "tmall-ijcai15": LogFormat(
        *("user_id", "item_id", "action_type", "time_stamp"),
        action_names=_codes("click", "cart", "purchase", "favorite"),
        time_formats=("%m%d",),
        year=2014,
    ),
    "tianchi-mobile": LogFormat(
        *("user_id", "item_id", "behavior_type", "time"),
        action_names=_codes("click", "favorite", "cart", "purchase", first=1),
        time_formats=("%Y-%m-%d %H",),
        time_zone="Asia/Shanghai",
        catalogue_item="item_id",
        catalogue_title="",
        catalogue_unread=("item_geohash",),  # It has a row for each place where an item is sold.
    ),
    "retailrocket": LogFormat(
        *("visitorid", "itemid", "event", "timestamp"),
        action_names={"view": "click", "addtocart": "cart", "transaction": "purchase"},
    ),
    "rees46": LogFormat(
        *("user_id", "product_id", "event_type", "event_time", "user_session"),
        action_names={"view": "click", "remove_from_cart": SKIP},
    ),
    "otto": LogFormat(
        *("session", "aid", "type", "ts"),
        nested="events",
        action_names={"clicks": "click", "carts": "cart", "orders": "purchase"},
    ),
    "recbole": LogFormat(
        *("user_id:token", "item_id:token", "", "timestamp:float"),
        sessions="event",
        quotes=False,
        catalogue_item="item_id:token",
        catalogue_title="title:token_seq|title:token|movie_title:token_seq",
    ),
    "movielens": LogFormat(
        "userId", "movieId", "", "timestamp", sessions="event", catalogue_item="movieId"
    ),
    "amazon": LogFormat("reviewerID", "asin", "", "unixReviewTime", catalogue_item="asin"),
    "amazon2023": LogFormat(
        "user_id", "parent_asin", "", "timestamp", catalogue_item="parent_asin"
    ),
    "sequences": LogFormat(action="", sessions="event", sequences=True),
    "completejourney": LogFormat(
        *("household_id", "product_id", "", "transaction_timestamp", "basket_id"),
        catalogue_item="product_id",
        catalogue_title="product_type",
    ),
}


def named_format(name: str) -> LogFormat:
    require(name in FORMATS, f"Unknown format {name!r}. The formats are: {', '.join(FORMATS)}.")
    return dataclasses.replace(FORMATS[name], name=name)
