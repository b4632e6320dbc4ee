"""The request and response bodies of the recommendation service, as OpenAPI shows them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SkipValidation, StrictFloat, StrictInt

from recpilot_jax.errors import LONGEST_ID
from recpilot_jax.model.predictor import MOST_SCORED
from recpilot_jax.records.schema import FullRecord

MOST_BYTES = 2 * 2**20
MOST_EVENTS = 10_000

Id = Annotated[str, Field(max_length=LONGEST_ID)] | StrictInt


class Event(BaseModel):
    """One action of the user on an item. It may also have the features named in training."""

    action: Id
    item: Id
    time: float | str = Field(description="Seconds or milliseconds since 1970, or ISO 8601.")
    session: Id | None = Field(None, description="If the training log had a session column.")


_EXAMPLE: JsonValue = {"history": [{"action": "cart", "item": "0105", "time": 1748770200}], "k": 5}


class _Request(BaseModel):
    # Unknown fields are refused, or a misspelt `deny` would silently filter nothing.
    model_config = ConfigDict(extra="forbid")

    user: Id = Field("", description="It is copied into the answer, and picks any list by user.")


class WithHistory(_Request):
    """A request about one user's history."""

    # `HistoryReader` validates the events instead, by the rules for reading a log.
    history: list[Annotated[Event, SkipValidation]] = Field(
        max_length=MOST_EVENTS, description="In any order. It may be empty."
    )
    in_session: bool = Field(
        False, description="Ask what the history's last session will buy, and not the next one."
    )
    now: StrictFloat | str | None = Field(
        None, description="The time of the request, as an event's. It is never read from the clock."
    )


class _Filtered(_Request):
    k: StrictInt | None = Field(None, description="The length of the list, up to 1,000.")
    allow: list[Id] | None = Field(None, fail_fast=True, description="Name only these items.")
    deny: list[Id] | None = Field(None, fail_fast=True, description="Never name these items.")
    where: str | dict[str, JsonValue] | list[JsonValue] | None = Field(
        None, description='A condition on the catalogue, as in {"price": {"<=": 500}}.'
    )
    cap: dict[str, StrictInt] | None = Field(
        None, description='The most items with one value in a column, as in {"brand": 2}.'
    )


class Asked(_Filtered, WithHistory):
    """A request for recommendations: a user's history, and filters on the items."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    deny_bought: bool = Field(False, description="Never name an item bought in the history.")
    deny_seen: bool = Field(False, description="Never name any item of the history.")
    only_seen: bool = Field(False, description="Name only items of the history.")
    lists_only: bool = Field(False, description="Rank items, and sample no sessions: much faster.")
    reasons: bool = Field(False, description="Say why each item is listed.")
    boost: dict[str, StrictFloat] | None = Field(
        None, description='Adds a weight times the log of a column, as in {"margin": 0.25}.'
    )
    report: bool | None = Field(
        None, description="Send the record on. By default, if there is a report service."
    )


class ToScore(WithHistory):
    """A request to re-rank items for a user."""

    items: list[Id] = Field(max_length=MOST_SCORED, fail_fast=True)


class AboutItem(_Filtered):
    """A request for a row of an item's page."""

    item: Id


class Report(BaseModel):
    """The report service's receipt for a record, or the reason why there is none."""

    status: str = Field(description="The report service's, or not_sent if it confirmed nothing.")
    id: str | None = None
    url: str | None = Field(None, description="The address of the report's page.")
    detail: str | None = Field(None, description="Why it is not_sent.")


class Stamped(BaseModel):
    """What the service adds to every answer."""

    id: str = Field(description="It names this answer, here and in the log of what was shown.")
    model: str = Field(description="The digest of the model that gave it.")
    unknown_listed: list[str] | None = Field(
        None, description="Listed ids that the model does not know, if any."
    )


class ScoredItem(BaseModel):
    """An item with its score, which is null if the model does not know the item."""

    item: str
    score: float | None


class ItemList(Stamped):
    """Items with their scores, best first."""

    candidates: list[ScoredItem]


class UserVector(Stamped):
    """A user's vector, for a search among the items' vectors of the same model."""

    vector: list[float]


class Answer(FullRecord, Stamped):
    """The trajectory record, with what the service adds to it."""

    report: Report | None = Field(None, description="Present only if a report was asked for.")


class Serving(BaseModel):
    """A description of the export that is being served."""

    status: Literal["ok"] = "ok"
    model: str = Field(description="The digest of the export.")
    generation: int = Field(description="1, and then one more for each reload.")
    stage: str
    step: int
    items: int


class Refusal(BaseModel):
    """The body of an error response."""

    detail: str
