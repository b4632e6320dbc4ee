"""What the service takes and gives, as its OpenAPI page shows it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SkipValidation, StrictInt

from recpilot_jax.records.schema import FullRecord

MOST_BYTES = 2 * 2**20
MOST_EVENTS = 10_000

Id = str | StrictInt


class Event(BaseModel):
    action: Id
    item: Id
    time: float | str = Field(description="Seconds or milliseconds since 1970, or ISO 8601.")
    session: Id | None = Field(None, description="If the training log had a session column.")


_EXAMPLE: JsonValue = {"history": [{"action": "cart", "item": "0105", "time": 1748770200}], "k": 5}


class Asked(BaseModel):
    # A misspelt `deny` must not pass for none.
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [_EXAMPLE]})

    user: Id = Field("", description="Only copied into the record.")
    # The reader checks the events, by the rules for a log.
    history: list[Annotated[Event, SkipValidation]] = Field(
        max_length=MOST_EVENTS, description="In any order. It may be empty."
    )
    k: StrictInt | None = Field(None, description="Candidates, up to 100.")
    allow: list[Id] | None = Field(None, fail_fast=True, description="Name only these items.")
    deny: list[Id] | None = Field(None, fail_fast=True, description="Never name these items.")
    deny_bought: bool = Field(False, description="Nor any that the history has a purchase of.")
    report: bool | None = Field(
        None, description="Send the record on. By default, if there is a report service."
    )


class Report(BaseModel):
    status: str = Field(description="The report service's, or not_sent if it confirmed nothing.")
    id: str | None = None
    url: str | None = Field(None, description="Of the page.")
    detail: str | None = Field(None, description="Why it is not_sent.")


class Answer(FullRecord):
    """The trajectory record, with what the service adds to it."""

    unknown_listed: list[str] | None = Field(None, description="Of the request's lists, if any.")
    report: Report | None = Field(None, description="Only if one was asked for.")


class Serving(BaseModel):
    status: Literal["ok"] = "ok"
    generation: int = Field(description="1, and then one more for each reload.")
    stage: str
    step: int
    items: int


class Refusal(BaseModel):
    detail: str
