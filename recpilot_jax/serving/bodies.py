"""The request and response bodies of the recommendation service, as OpenAPI shows them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SkipValidation, StrictFloat, StrictInt

from recpilot_jax.errors import LONGEST_ID
from recpilot_jax.model.filter_resolver import MOST_SCORED
from recpilot_jax.records.schema import FullRecord

MOST_BYTES = 2 * 2**20
MOST_EVENTS, MOST_NEW_EVENTS = 10_000, 1000

Id = Annotated[str, Field(max_length=LONGEST_ID)] | StrictInt


class Event(BaseModel):
    """One action of the user on an item. It may also have the features named in training."""

    action: Id
    item: Id
    time: float | str = Field(description="Seconds or milliseconds since 1970, or ISO 8601.")
    session: Id | None = Field(None, description="Needed if the training log had sessions.")


class _Request(BaseModel):
    # Unknown fields are refused, or a misspelt `deny` would silently filter nothing.
    model_config = ConfigDict(extra="forbid")

    user: Id = Field(
        "", description="Copied into the response. It selects the user's own allow and deny lists."
    )


class HistoryRequest(_Request):
    """A request about one user's history."""

    # `HistoryReader` validates the events instead, by the rules for reading a log.
    history: list[Annotated[Event, SkipValidation]] | None = Field(
        None,
        max_length=MOST_EVENTS,
        description="The user's events, in any order. With --histories, `user` may stand for them.",
    )
    in_session: bool = Field(
        False, description="Predict the rest of the history's last session, and not the next one."
    )
    now: StrictFloat | str | None = Field(
        None, description="When the result will be shown, spelt as an event's time. Optional."
    )


class _FilteredRequest(_Request):
    k: StrictInt | None = Field(None, description="The length of the list, up to 1,000.")
    allow: list[Id] | None = Field(None, fail_fast=True, description="List only these items.")
    deny: list[Id] | None = Field(None, fail_fast=True, description="Never list these items.")
    where: str | dict[str, JsonValue] | list[JsonValue] | None = Field(
        None, description='A condition on the catalogue, as in {"price": {"<=": 500}}.'
    )
    cap: dict[str, StrictInt] | None = Field(
        None, description='The most items with one value in a column, as in {"brand": 2}.'
    )


class RecommendRequest(_FilteredRequest, HistoryRequest):
    """A request for recommendations: a user's history, and filters on the items."""

    deny_bought: bool = Field(False, description="Never list an item bought in the history.")
    deny_seen: bool = Field(False, description="Never list any item of the history.")
    only_seen: bool = Field(False, description="List only items of the history.")
    lists_only: bool = Field(False, description="Rank items, and sample no sessions: much faster.")
    reasons: bool = Field(False, description="Say why each item is listed.")
    boost: dict[str, StrictFloat] | None = Field(
        None, description='Adds a weight times the log of a column, as in {"margin": 0.25}.'
    )
    report: bool | None = Field(
        None, description="Send the record to the report service. Default: yes, if there is one."
    )


class ScoreRequest(HistoryRequest):
    """A request to re-rank items for a user."""

    items: list[Id] = Field(max_length=MOST_SCORED, fail_fast=True)


class ItemRequest(_FilteredRequest):
    """A request for the items that are related to one item."""

    item: Id


class EventsRequest(BaseModel):
    """New events of one user, to store."""

    model_config = ConfigDict(extra="forbid")
    user: Id
    events: list[Annotated[Event, SkipValidation]] = Field(max_length=MOST_NEW_EVENTS)


class StoredEvents(BaseModel):
    """The receipt for a user's new events."""

    added: int = Field(description="The events that were not stored already.")
    stored: int = Field(description="The user's events that are now kept.")


class ErasedUser(BaseModel):
    """The receipt for erasing a user's history."""

    erased: int = Field(description="The number of events that were stored.")


class ReportStatus(BaseModel):
    """The report service's receipt for a record, or the reason why there is none."""

    status: str = Field(description="The report's status, or not_sent if there is no receipt.")
    id: str | None = None
    url: str | None = Field(None, description="The address of the report's page.")
    detail: str | None = Field(None, description="Why the record was not sent.")


class _Response(BaseModel):
    """The fields that the service adds to every response."""

    id: str = Field(description="This response's id, which is also in the --shown_log file.")
    model: str = Field(description="The digest of the model that responded.")
    unknown_listed: list[str] | None = Field(
        None, description="Listed ids that the model does not know, if any."
    )


class ScoredItem(BaseModel):
    """An item with its score, which is null if the model does not know the item."""

    item: str
    score: float | None


class ItemList(_Response):
    """Items with their scores, best first."""

    candidates: list[ScoredItem]


class UserVector(_Response):
    """A user's vector, for a search among the items' vectors of the same model."""

    vector: list[float]


class RecommendResponse(FullRecord, _Response):
    """The trajectory record, with what the service adds to it."""

    report: ReportStatus | None = Field(None, description="Present only if a report was asked for.")


class Health(BaseModel):
    """A description of the export that is being served."""

    status: Literal["ok"] = "ok"
    model: str = Field(description="The digest of the export.")
    generation: int = Field(description="The number of loads: 1, plus 1 for each reload.")
    stage: str
    step: int
    items: int


class ErrorResponse(BaseModel):
    """The body of an error response."""

    detail: str
