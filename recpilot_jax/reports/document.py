"""The schema of a report's JSON, from which its HTML and Markdown are rendered."""

import datetime
from typing import Literal

from pydantic import BaseModel, Field

from recpilot_jax.llm.config import Usage
from recpilot_jax.records.schema import Step

Situation = Literal["choice", "regular", "new", "next"]
"""What the shopper is doing: choosing among similar items, repeating a regular purchase, visiting
for the first time, or none of these as far as their history shows.
"""


class Prose(BaseModel):
    """A passage of the report, and whether an LLM wrote any of it."""

    text: str
    by: Literal["llm", "template"] = "template"


class Writing(BaseModel):
    """How the report was written: the model, its usage, and the steps that failed."""

    model: str | None = Field(default=None, description="Null for the built-in writer.")
    usage: Usage = Field(default_factory=Usage)
    sentences: int = Field(default=0, description="The number that the LLM wrote.")
    sentences_kept: int = 0
    failures: dict[str, str] = Field(
        default={}, description="Each step that got no usable reply, and why. Code did it instead."
    )


class ItemDetails(BaseModel):
    """An item's title and attribute values, as the catalogue has them."""

    title: str
    values: dict[str, str]
    shown: dict[str, str] = Field(default={}, description="The values, for the locale.")
    link: str | None = None
    picture: str | None = None
    why: str = Field(default="", description="Why it is suggested, if anything shows it.")
    times_bought: int = 0
    in_cart: bool = False


class ComparedAttribute(BaseModel):
    """An attribute in which the compared items differ, with its weight for this user."""

    name: str
    label: str
    weight: float
    learnt: float = Field(description="The part of the weight that feedback added.")
    best: list[str] = Field(description="The items that no other beats in it.")


class AspectRow(BaseModel):
    """An item's score in one aspect of a report, such as price."""

    item: str
    score: float


class RankingRow(BaseModel):
    """A candidate's entry in the overall ranking."""

    item: str
    score: float | None = Field(description="Null for an item that is not compared.")
    policy_rank: int
    ratings: dict[str, float] = Field(description="From 0 to 1, by attribute.")
    is_offered: bool = Field(default=True, description="False if the page leaves the item out.")


class Pick(BaseModel):
    """A recommended item, with the reason to choose it and its trade-off."""

    item: str
    reason: Prose
    trade_off: str = Field(description="Empty if the catalogue shows none.")


class Priority(BaseModel):
    """One aspect of the shopper's decision, such as price, with its own ranking and best item."""

    title: str
    attributes: list[str]
    best: Pick
    ranking: list[AspectRow]
    experiences: list[str]

    def score_of(self, item: str) -> float:
        return next(row.score for row in self.ranking if row.item == item)


class SimulatedPath(BaseModel):
    """A session that the model simulated and that ends in the top pick. It did not happen."""

    simulated: Literal[True] = True
    steps: list[Step]
    dropped: dict[str, str] = Field(
        default={}, description="Why each other item that was weighed lost, by its id."
    )


class Quote(BaseModel):
    """An excerpt from one review."""

    review: int = Field(description="Its row in the reviews, counted from 1.")
    rating: float | None
    text: str


class Evidence(BaseModel):
    """What reviewers say of one item."""

    item: str
    reviews: int
    mean_rating: float | None
    quotes: list[Quote]


class Report(BaseModel):
    """A decision report: a top pick, the best item for each aspect, and a comparison."""

    version: Literal[1] = 1
    id: str
    user: str
    record: str = Field(description="A digest of the trajectory record.")
    notice: str
    kind: str | None
    path: SimulatedPath
    intent: Prose
    top_pick: Pick
    ranking: list[RankingRow]
    aspects: list[Priority]
    experiences: list[str] = Field(description="The experiences that were used.")
    attributes: list[ComparedAttribute]
    items: dict[str, ItemDetails]
    missing_items: list[str] = Field(description="Candidates that the catalogue lacks.")
    writing: Writing
    evidence: list[Evidence] = []
    language: str = "en"
    currency: str | None = None
    situation: Situation = "next"
    heading: str = "What to choose next"
    labels: dict[str, str] = Field(default={}, description="By attribute.")
    price: str | None = Field(default=None, description="The attribute that is the price.")
    last_bought: list[str] = Field(default=[], description="The items of the last purchase.")
    worth_sending: bool = Field(default=True, description="False if the page has no advice.")
    send_on: datetime.date | None = Field(
        default=None, description="The day to send the page, or null if that is at once."
    )

    @property
    def compared(self) -> list[RankingRow]:
        """The ranking's entries for the items that the report compares: those with a score."""
        return [row for row in self.ranking if row.score is not None]

    @property
    def passages(self) -> list[Prose]:
        return [self.intent, self.top_pick.reason, *(aspect.best.reason for aspect in self.aspects)]
