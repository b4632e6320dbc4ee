"""`LogFormat`, which describes the layout of a log and its catalogue, and the built-in formats."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from recpilot_jax.data.config import SKIP
from recpilot_jax.data.reading.conditions import Comparison, comparisons
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.errors import require

RATING_COLUMNS = "rating|overall|rating:float"
MOST_FEATURES = 16
OTHER_ACTIONS = "*"
"""The key in `action_names` that matches every action with no entry of its own."""
LEFT_OUT = "returns", "guests", "missing_items", "fees", "bots", "far_off_times", "test_repeats"
"""The kinds of log rows that are dropped, unless `--include_rows` names them."""
DATE_COLUMNS = "date|day"
_EVENT_FIELDS = "user", "item", "action", "time", "session"
_GAP = re.compile(r"([1-9]\d{0,5})([smh])")


def _later(default: Any) -> Any:
    """Declares a field that `repr` omits, so that stored hashes of the `repr` stay valid."""
    return dataclasses.field(default=default, repr=False)


@dataclasses.dataclass(frozen=True)
class LogFormat:
    """The layout of a log and its catalogue: their columns, actions, times and sessions.

    Names match whatever their case, spaces, hyphens and underscores. `a|b` is either column.
    """

    user: str = "user"
    item: str = "item"
    action: str = "action"
    """The action column, or empty if every row is a purchase."""
    time: str = "time"
    session: str = "session"
    """The session id column, which is read only if `sessions` is `column`."""
    header: tuple[str, ...] = ()
    """The columns of a text file that has no header."""
    nested: str = ""
    """A column that holds a list of events, each of which inherits the row's other columns."""
    encoding: str = "utf-8"
    quotes: bool = True
    """Whether `"` quotes fields in the log and the catalogue, rather than being plain text."""
    action_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Maps the log's action names to those of `DataConfig.actions`, where they differ."""
    time_formats: tuple[str, ...] = ()
    """The `strptime` patterns of times, or `epoch` or `excel`. ISO 8601 is always accepted."""
    year: int = 2000
    """The year to assume if the time pattern has none."""
    time_zone: str = "UTC"
    """The time zone in which days begin, and that of time stamps with no UTC offset."""
    sessions: str = "day"
    """The session rule: `day`, `event`, `column`, or an idle gap such as `30m`."""
    catalogue_item: str = "item"
    catalogue_title: str = "title"
    catalogue_unread: tuple[str, ...] = ()
    """The catalogue's columns to ignore, because they are not attributes of the item."""
    catalogue_encoding: str = "utf-8"
    name: str = "default"
    """The name of the built-in format that this one started from."""
    split: str = ""
    """The log's column that says train, validation or test. If empty, `DataConfig` decides."""
    sequences: bool = False
    """Whether a text file's lines are `user item item ...`, in order and with no times."""
    features: tuple[str, ...] = ()
    """Extra columns, such as device or country, that the causal network takes as inputs."""
    delimiter: str = ""
    """The log's field delimiter, if it is not a comma, semicolon, tab, `|` or `::`."""
    catalogue_header: tuple[str, ...] = ()
    grouped: tuple[str, ...] = ()
    """The order id column, then the columns that are filled in only on each order's first row."""
    catalogue_grouped: tuple[str, ...] = ()
    missing_values: tuple[str, ...] = ()
    """Cell values that mean missing, such as NA. If set, rows with no user or item are dropped."""
    keep: tuple[Comparison, ...] = ()
    """The filters from --keep, such as `quantity>0`, which a log row must pass to be read."""
    rules: tuple[Comparison, ...] = ()
    """Row filters from a built-in format or from training, ignored if their column is absent."""
    merge_ids: bool = False
    drop_repeated_rows: bool = False
    max_user_events: int = 0
    leaves_out: tuple[str, ...] = _later(LEFT_OUT)
    fees: tuple[str, ...] = _later(())
    """Item ids that mean fees or adjustments in this format, besides ones such as `postage`."""
    whole_visits: bool = _later(True)
    """Whether a daily session continues past midnight while its events are minutes apart."""
    own_offsets: bool = _later(True)
    """Whether a time stamp's UTC offset, rather than `time_zone`, sets its local day and hour."""
    date: str = _later(DATE_COLUMNS)
    """The log's date column, for when its time column holds only the time of day."""
    item_name: str = _later("")
    """A column of product names, which is used to merge the several ids of one product."""
    catalogue_variants: bool = _later(False)
    """Whether the catalogue is Shopify's, with a row for each variant of a product."""
    unlisted_items: str = _later("")
    """Whether to recommend items that the catalogue lacks: `keep` allows it, and `bar` does not.

    If empty, they are barred, but it is an error if they have a large share of recent sales.
    """
    catalogue_embedding: str = _later("")
    """The catalogue's column of item vectors, if it is not named `embedding`."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():  # JSON gives lists.
            if name in ("keep", "rules"):
                value = [Comparison(column, sign, tuple(x)) for column, sign, x in value]
            if isinstance(value, list):
                object.__setattr__(self, name, tuple(value))
        require(self.max_user_events >= 0, "--max_user_events cannot be negative.")
        require(
            self.unlisted_items in ("", "bar", "keep"),
            f"--unlisted_items must be bar or keep, not {self.unlisted_items!r:.40}.",
        )
        require(
            len(self.delimiter.encode()) <= 4 and not set(self.delimiter) & set('"\r\n'),
            f"--delimiter takes up to 4 characters, and no quote, not {self.delimiter!r:.20}.",
        )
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
        """Maps each event field that is read, such as `user` or `time`, to its log column."""
        fields = {"user": self.user, "item": self.item, "action": self.action, "time": self.time}
        fields["session"] = self.session if self.sessions == "column" else ""
        fields["split"] = self.split
        return {field: column for field, column in fields.items() if column}

    def as_stored(self) -> dict[str, Any]:
        """Returns the fields to save, less newer ones that are empty, so that old hashes match."""
        fields = dataclasses.asdict(self)
        later = list(fields)[list(fields).index("split") :]
        return {name: value for name, value in fields.items() if name not in later or value}

    @property
    def conditions(self) -> tuple[Comparison, ...]:
        return self.rules + self.keep

    def field_of(self, column: str) -> str | None:
        """Returns the event field (user, item, action or time) that a column holds, or None."""
        fields = (field for field in _EVENT_FIELDS[:4] if field in self.columns)
        return next((x for x in fields if name_key(column) in (x, name_key(self.columns[x]))), None)

    def remembered(self, options: Mapping[str, Any]) -> "LogFormat":
        """Adapts a training log's format to read an inference log. `options` are the user's flags.

        The result omits training's limits on time and on events per user, which would drop the
        newest rows and the best customers. A `keep` in `options` replaces training's row filters.
        """
        kept = () if "keep" in options else self.keep
        rules = self.rules + tuple(x for x in kept if self.field_of(x.column) != "time")
        return dataclasses.replace(self, keep=(), rules=rules, max_user_events=0)

    def with_options(self, **options: Any) -> "LogFormat":
        """Returns this format with the user's read options applied. Options of None are ignored."""
        given = {name: x for name, x in options.items() if x is not None and x is not False}
        columns, item_columns = given.pop("columns", {}), given.pop("item_columns", {})
        for flag, named, known in (
            ("--columns", columns, (*_EVENT_FIELDS, "split", "date")),
            ("--item_columns", item_columns, ("item", "title", "embedding")),
        ):
            for field, column in named.items():
                require(field in known, f"{flag} has no {field!r}. It maps {', '.join(known)}.")
                is_optional = field in ("action", "title", "embedding")
                require(bool(column) or is_optional, f"{flag} needs a {field}.")
        for kind in (included := given.pop("include_rows", ())):
            require(
                kind in LEFT_OUT,
                f"--include_rows has no {kind!r:.40}. It takes {', '.join(LEFT_OUT)}.",
            )
        # A user who names the id column gets those ids, so variants are not merged into products.
        has_own_ids = "item" in (item_columns if self.catalogue_variants else columns)
        time_format, keep = given.pop("time_format", ""), given.pop("keep", None)
        missing_values = [*self.missing_values, *given.pop("missing_values", ())]
        unread = [*self.catalogue_unread, *["embedding"] * (item_columns.get("embedding") == "")]
        by_column = "column" if "session" in columns else self.sessions
        changed: dict[str, Any] = {
            **columns,
            **{f"catalogue_{field}": column for field, column in item_columns.items()},
            "action_names": {**self.action_names, **given.pop("action_names", {})},
            "time_formats": [time_format] if time_format else self.time_formats,
            "catalogue_encoding": given.pop("item_encoding", self.catalogue_encoding),
            "catalogue_unread": list(dict.fromkeys(unread)),
            "catalogue_header": given.pop("item_header", self.catalogue_header),
            "sessions": given.pop("sessions", "") or by_column,
            "delimiter": given.pop("delimiter", self.delimiter).replace("\\t", "\t"),
            "missing_values": list(dict.fromkeys(missing_values)),
            "keep": self.keep if keep is None else () if keep in ("", [""]) else comparisons(keep),
            "quotes": not given.pop("no_quotes", False) and self.quotes,
            "leaves_out": [kind for kind in self.leaves_out if kind not in included],
            "own_offsets": self.own_offsets and not given.get("time_zone"),
            "item_name": "" if has_own_ids else self.item_name,
        }
        return dataclasses.replace(self, **changed, **given)


def _codes(*actions: str, first: int = 0) -> dict[str, str]:
    return {str(code): action for code, action in enumerate(actions, first)}


_GENRES = """unknown action adventure animation children comedy crime documentary drama fantasy
    film_noir horror musical mystery romance sci_fi thriller war western"""
_OLD_MOVIELENS = LogFormat(
    action="",
    header=("user", "item", "rating", "time"),
    sessions="event",
    quotes=False,
    catalogue_encoding="latin-1",
)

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
        time_zone="Europe/Berlin",
        leaves_out=tuple(kind for kind in LEFT_OUT if kind != "guests"),  # 0 is a real session.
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
    "movielens-100k": dataclasses.replace(
        _OLD_MOVIELENS,
        catalogue_header=("item", "title", "released", "on_video", "imdb_url", *_GENRES.split()),
        catalogue_unread=("on_video", "imdb_url"),
    ),
    "movielens-1m": dataclasses.replace(
        _OLD_MOVIELENS, catalogue_header=("item", "title", "genres")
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
    "ga4": LogFormat(
        *("user_pseudo_id", "item_id|item_name", "event_name", "event_timestamp", "ga_session_id"),
        item_name="item_name",
        nested="items",
        action_names={
            "view_item": "click",
            "add_to_wishlist": "favorite",
            "add_to_cart": "cart",
            OTHER_ACTIONS: SKIP,
        },
        sessions="30m",
        missing_values=("", "(not set)"),
        catalogue_item="item_id|id|item",
        catalogue_title="item_name|title",
    ),
    "shopify": LogFormat(
        *("Email", "Lineitem sku|Lineitem name", "", "Created at", "Name"),
        item_name="Lineitem name",
        grouped=("Name", "Email", "Created at", "Financial Status", "Cancelled at|Canceled at"),
        missing_values=("",),
        rules=comparisons({"Lineitem quantity": {"!=": 0}}),  # 0 means removed from the order.
        catalogue_item="Handle|URL handle|Variant SKU|SKU|item",
        catalogue_variants=True,
        catalogue_grouped=(
            *("Handle|URL handle", "Title", "Body (HTML)|Description", "Vendor"),
            *("Product Category", "Type", "Tags", "Status", "Published|Published on online store"),
        ),
    ),
    "online-retail": LogFormat(
        *("CustomerID", "StockCode", "", "InvoiceDate", "InvoiceNo|Invoice"),
        encoding="latin-1",  # Copies differ in their encoding, but only in the descriptions.
        missing_values=("", "NA"),
        fees=(
            *("POST", "DOT", "C2", "M", "D", "S", "B", "CRUK", "AMAZONFEE", "BANK CHARGES"),
            *("ADJUST", "ADJUST2", "TEST001", "TEST002"),
        ),
        catalogue_item="StockCode|item",
        catalogue_title="Description|title",
    ),
    "hm": LogFormat(
        *("customer_id", "article_id", "", "t_dat"),
        catalogue_item="article_id",
        catalogue_title="prod_name",
    ),
}


def named_format(name: str) -> LogFormat:
    require(name in FORMATS, f"Unknown format {name!r}. The formats are: {', '.join(FORMATS)}.")
    return dataclasses.replace(FORMATS[name], name=name)
