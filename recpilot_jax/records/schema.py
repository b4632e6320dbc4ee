"""The trajectory record, as the report agent reads it."""

from typing import Annotated, Any, Literal

import pydantic

from recpilot_jax.llm.cache import digest

VERSION = 1
MOST_BYTES, MOST_EVENTS = 8 * 2**20, 50_000
MOST_CANDIDATES = MOST_TRAJECTORIES = MOST_STEPS = 1000
Name = Annotated[str, pydantic.Field(max_length=1000)]


class Step(pydantic.BaseModel):
    action: Name
    item: Name


class Candidate(pydantic.BaseModel):
    item: Name
    score: pydantic.FiniteFloat
    trajectory: pydantic.NonNegativeInt | None = None


class Trajectory(pydantic.BaseModel):
    log_prob: pydantic.FiniteFloat
    steps: list[Step] = pydantic.Field(max_length=MOST_STEPS)


class Record(pydantic.BaseModel):
    """What `infer` writes and `serve` answers. Other fields are ignored."""

    version: Literal[1]
    user: Name
    history: list[Step] = pydantic.Field(max_length=MOST_EVENTS)
    candidates: list[Candidate] = pydantic.Field(max_length=MOST_CANDIDATES)
    trajectories: list[Trajectory] = pydantic.Field(max_length=MOST_TRAJECTORIES)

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
        return digest(self.model_dump())
