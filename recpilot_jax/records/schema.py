"""The recommendation (or trajectory) record: a user's history, top items and simulated sessions.

This is its only definition. The service's response, the Parquet columns and the published JSON
Schema are derived from it.
"""

import contextlib
import datetime
import hashlib
import json
from collections.abc import Callable
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from recpilot_jax.errors import LONGEST_ID

VERSION = 1
# A reader refuses a record beyond these sizes. The format itself has no limits.
MOST_BYTES, MOST_EVENTS = 8 * 2**20, 50_000
MOST_CANDIDATES, MOST_TRAJECTORIES, MOST_STEPS = 1000, 2000, 1000
_CANDIDATES = "The top K items, best first. There are fewer, or none, if the filters leave fewer."
Name = Annotated[str, Field(max_length=LONGEST_ID)]


class _LimitedWhenRead(pydantic.BaseModel):
    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: Any, handler: pydantic.GetJsonSchemaHandler
    ) -> dict[str, Any]:
        """Omits length limits from the JSON Schema of output, since only reading enforces them."""
        schema = handler(core_schema)
        if handler.mode == "serialization":
            for field in handler.resolve_ref_schema(schema)["properties"].values():
                field.pop("maxLength", None)
                field.pop("maxItems", None)
        return schema


class Step(_LimitedWhenRead):
    """An action on an item, in a real or a simulated session."""

    action: Name
    item: Name


class PastStep(Step):
    """An action that the user really took, with its time."""

    time: float = Field(description="Seconds since 1970, UTC.")


class RankedItem(_LimitedWhenRead):
    """An entry of a ranked list."""

    item: Name


class Candidate(RankedItem):
    """A recommended item, with its score."""

    score: pydantic.FiniteFloat = Field(
        description="A natural log of a probability, plus any boost."
    )
    trajectory: pydantic.NonNegativeInt | None = Field(
        default=None, description="The index of a trajectory that leads to this item."
    )


class ExplainedCandidate(Candidate):
    """A recommended item, with its score and, if one was asked for, its reason."""

    reason: str | None = Field(default=None, description="A fact of the history or the model.")
    because_of: str | None = Field(
        default=None, description="The item of the history that the reason names."
    )


class Trajectory(_LimitedWhenRead):
    """A simulated session. The user did not take these steps."""

    log_prob: pydantic.FiniteFloat
    steps: list[Step] = Field(max_length=MOST_STEPS)


class Ranking(pydantic.BaseModel):
    """The ranked items of a record alone, which is all that a simulation asks of an endpoint."""

    candidates: list[RankedItem]


class Record(_LimitedWhenRead):
    """A trajectory record as readers accept it: times are not needed, and other fields are ignored.

    `infer` writes such records, and `serve` answers with them.
    """

    version: Literal[1]
    user: Name
    history: list[Step] = Field(max_length=MOST_EVENTS)
    candidates: list[Candidate] = Field(max_length=MOST_CANDIDATES, description=_CANDIDATES)
    trajectories: list[Trajectory] = Field(max_length=MOST_TRAJECTORIES)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _has_a_known_version(cls, given: Any) -> Any:
        if isinstance(given, dict) and (found := given.get("version", VERSION)) != VERSION:
            raise ValueError(
                f"the record has format version {found!r:.20}, "
                f"and this release of recpilot-jax reads {VERSION}"
            )
        return given

    @pydantic.model_validator(mode="after")
    def _names_its_own_trajectories(self) -> "Record":
        for candidate in self.candidates:
            if (index := candidate.trajectory) is not None and index >= len(self.trajectories):
                raise ValueError(f"a candidate names trajectory {index}, which the record lacks")
        return self

    def digest(self) -> str:
        """Hashes the recommendation record's fields, but none that a subclass of `Record` adds.

        Stored buying guides refer to their record by this hash, so it must never change.
        """
        fields = pydantic.TypeAdapter(Record).dump_python(self)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:32]


_TextOrNothing = Annotated[
    str | None, pydantic.BeforeValidator(lambda given: given if isinstance(given, str) else None)
]


class CandidateToReport(Candidate):
    """A recommended item, with any reason that the model gave for it."""

    reason: _TextOrNothing = None
    because_of: _TextOrNothing = None


class StepToReport(Step):
    """An action that the user really took. A time that is no number of seconds counts as none."""

    time: pydantic.JsonValue = None

    @property
    def day(self) -> datetime.date | None:
        with contextlib.suppress(OverflowError, ValueError):
            if isinstance(self.time, int | float) and self.time > 0:
                return datetime.date(1970, 1, 1) + datetime.timedelta(seconds=self.time)
        return None


class RecordToReport(Record):
    """A trajectory record as the report agent reads it, with its times and reasons."""

    history: list[StepToReport] = Field(max_length=MOST_EVENTS)  # type: ignore[assignment]
    candidates: list[CandidateToReport] = Field(  # type: ignore[assignment]
        max_length=MOST_CANDIDATES, description=_CANDIDATES
    )

    def with_items(self, own_id: Callable[[str], str]) -> "RecordToReport":
        """Returns a copy with each item id replaced by `own_id(id)`, the catalogue's id for it."""
        record = self.model_copy(deep=True)
        steps = (step for trajectory in record.trajectories for step in trajectory.steps)
        for step in (*record.history, *steps):
            step.item = own_id(step.item)
        for candidate in record.candidates:
            candidate.item = own_id(candidate.item)
            candidate.because_of = candidate.because_of and own_id(candidate.because_of)
        return record


class FullRecord(Record):
    """One user's history, simulated next sessions and ranked items, as a model writes them.

    Readers should ignore fields that they do not know.
    """

    # mypy objects to narrowing a mutable list, but nothing appends to a record's history.
    history: list[PastStep] = Field(  # type: ignore[assignment]
        description="What the user did, oldest first."
    )
    candidates: list[ExplainedCandidate] = Field(  # type: ignore[assignment]
        description=_CANDIDATES
    )
    unknown_items: list[str] = Field(
        default=[],
        description="Items of the history that the model has never met, and so did not read.",
    )
    basket: list[str] | None = Field(
        default=None, description="A suggested basket, if a reward on baskets steered the model."
    )
