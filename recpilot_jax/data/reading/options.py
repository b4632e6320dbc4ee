"""The user's options for reading a log or a catalogue, as keywords and as one object."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import pydantic

from recpilot_jax.data.reading.conditions import Where
from recpilot_jax.data.reading.database import MEMORY_LIMIT
from recpilot_jax.data.reading.formats import LogFormat, named_format
from recpilot_jax.errors import RecPilotError, require


class ReadKeywords(TypedDict, total=False):
    """The keywords of a public call that say how to read a log or a catalogue.

    Each is named as its flag is, and adjusts the call's `format`.

    Attributes:
        columns: The log's column for `user`, `item`, `action`, `time`, `date`, `session` or
            `split`. An empty `action` makes every row a purchase.
        action_names: Maps the log's actions to the model's, or to `skip`.
        time_format: A `strptime` pattern, `epoch` or `excel`.
        time_zone: The zone in which days begin, and that of times with no UTC offset.
        sessions: `day`, `event`, `column`, or the idle gap that ends a session, such as `30m`.
        header: The column names of a log that has no header line.
        features: Further columns for the model to read, such as device or country.
        nested: A column that holds a list of events.
        encoding: The encoding of a log that is not UTF-8.
        no_quotes: Whether `"` is plain text, in the log and in the catalogue.
        delimiter: The log's delimiter, if it is none of `,`, `;`, `|`, `::` and a tab.
        missing_values: Texts that mean no value. Rows with no user or item are then left out.
        keep: A condition that rows must meet, such as `"quantity>0"`.
        merge_ids: Whether 7, 007 and 7.0, or A and a, are one id.
        drop_repeated_rows: Whether identical rows count once.
        max_user_events: Users with more events are left out. It replaces the check for bots.
        include_rows: Kinds of rows to read that are otherwise left out, such as `returns`.
        item_columns: The catalogue's column for `item`, `title` or `embedding`. An empty
            `embedding` ignores the column of that name.
        item_header: The column names of a catalogue that has no header line.
        item_encoding: The encoding of a catalogue that is not UTF-8.
        unlisted_items: Whether to `bar` or `keep` in lists the items that the catalogue lacks.
        skip_bad_rows: Whether a malformed row is counted and left out, rather than an error.
        memory_limit: The memory that reading may use, such as `"3GB"`. The rest spills to disk.
    """

    columns: Mapping[str, str]
    action_names: Mapping[str, str]
    time_format: str
    time_zone: str
    sessions: str
    header: Sequence[str]
    features: Sequence[str]
    nested: str
    encoding: str
    no_quotes: bool
    delimiter: str
    missing_values: Sequence[str]
    keep: Where
    merge_ids: bool
    drop_repeated_rows: bool
    max_user_events: int
    include_rows: Sequence[str]
    item_columns: Mapping[str, str]
    item_header: Sequence[str]
    item_encoding: str
    unlisted_items: Literal["bar", "keep"]
    skip_bad_rows: bool
    memory_limit: str


class DataKeywords(TypedDict, total=False):
    """The keywords of `fit` and `prepare_log` that set the fields of `DataConfig`.

    Attributes:
        actions: The actions in funnel order. The last is treated as the purchase.
        min_item_events: Items with fewer training events stay out of the vocabulary.
        holds_out: False trains on every session, and leaves none for validation or the test.
        holdout_days: If above 0, the number of days for the test, and for validation before it.
        keep_file_order: Whether events with the same time stamp stay in the file's order.
        seed: The seed that otherwise orders such events.
        in_session: Whether evaluation predicts a session's purchases from its earlier events.
        split: `time` cuts all users at one time. `last_purchase` holds out each user's last two.
    """

    actions: Sequence[str]
    min_item_events: int
    holds_out: bool
    holdout_days: int
    keep_file_order: bool
    seed: int
    in_session: bool
    split: Literal["time", "last_purchase"] | None


class PrepareKeywords(ReadKeywords, DataKeywords, total=False):
    """All the keywords of a call that reads a log and prepares it for training."""


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How the user asked for a log or a catalogue to be read."""

    format: str | None = None
    """A built-in log format's name. None means the model's or dataset's, or else the default."""
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The user's changes to the log format, as arguments of `LogFormat.with_options`."""
    skip_bad_rows: bool = False
    memory_limit: str = MEMORY_LIMIT

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], format: str | None = None) -> "ReadOptions":
        """Builds the options from `ReadKeywords`, which may also hold the `format`."""
        overrides = {"format": format, **keywords}
        names = overrides.keys() & {"format", "skip_bad_rows", "memory_limit"}
        own: dict[str, Any] = {name: overrides.pop(name) for name in names}
        return cls(overrides=overrides, **own)

    def layout(self, base: LogFormat | None = None) -> LogFormat:
        """Returns the log format `base`, or else the built-in one, with the user's overrides."""
        checked = {name: _checked(name, value) for name, value in self.overrides.items()}
        return (base or named_format(self.format or "default")).with_options(**checked)


def _checked(name: str, value: Any) -> Any:
    """Validates one keyword of a Python call against its type in `ReadKeywords`."""
    require(name in ReadKeywords.__annotations__, f"The option {name}: there is no such option.")
    if value is None or name in ("keep", "unlisted_items"):  # `LogFormat` checks these two.
        return value
    try:
        return pydantic.TypeAdapter(ReadKeywords.__annotations__[name]).validate_python(value)
    except pydantic.ValidationError as error:
        raise RecPilotError(f"The option {name}: {error.errors()[0]['msg']}.") from error


DEFAULT_OPTIONS = ReadOptions()
