"""Each task's question, its examples from the user's own past, and its baselines."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import pydantic

from recpilot_jax.llm.schemas import some_of
from recpilot_jax.research.agent import AnswerFormat, Question
from recpilot_jax.research.shop import ShopDatabase
from research_tasks import scores
from research_tasks.cases import PURCHASE, Case

LONGEST_TEXT = 600


class Past(NamedTuple):
    """An earlier purchase by the case's user, which is still in the tables."""

    item: str
    title: str
    rating: float | None
    text: str | None
    summary: str | None


class View:
    """The data on a test case's user and item. A baseline that ranks must not read the item."""

    def __init__(self, shop: ShopDatabase, case: Case, policy: Any) -> None:
        self._shop, self.case, self._policy = shop, case, policy
        self.title = shop.catalogue.items([case.item])[0].title
        rows = shop.database.rows(
            f"""SELECT item, coalesce(any_value(items.title), item), max(events.rating),
                left(min(text), {LONGEST_TEXT}), arg_min(summary, text)
            FROM events LEFT JOIN items USING (item) LEFT JOIN written USING ("user", item)
            WHERE "user" = ? AND action = {PURCHASE} GROUP BY item ORDER BY max(time) DESC, item""",
            [case.user],
        )
        self.past = [Past(*row) for row in rows]

    def mean_rating(self, **same: str) -> float:
        where = "".join(f' AND "{name}" = ${name}' for name in same)
        (mean,) = self._shop.database.row(f"SELECT avg(rating) FROM events WHERE true{where}", same)
        return self.mean_rating() if mean is None else mean

    def popular(self, among: Sequence[str] = ()) -> list[str]:
        ranked = self._shop.database.rows(
            'SELECT item FROM events GROUP BY item ORDER BY -count(DISTINCT "user"), item'
        )
        allowed = set(among) or {item for (item,) in ranked} - {past.item for past in self.past}
        return [item for (item,) in ranked if item in allowed][: scores.K]

    def by_policy(self, among: Sequence[str] = ()) -> list[str]:
        history = self._shop.history(self.case.user)
        record = self._policy.recommend(history, k=scores.K, allow=among or None, deny_bought=True)
        return [candidate["item"] for candidate in record["candidates"]]

    def typical_review(self) -> str:
        """Returns the item's review of median length."""
        texts = self._shop.database.rows(
            "SELECT text FROM written WHERE item = ? AND text NOTNULL ORDER BY length(text), text",
            [self.case.item],
        )
        return texts[len(texts) // 2][0] if texts else ""


@dataclasses.dataclass(frozen=True)
class Task:
    asks: Callable[[View], str]
    form: AnswerFormat
    examples: Callable[[Sequence[Past]], list[str]]
    truth: str
    """The name of the field that holds the answer, in both the case and the agent's reply."""
    score: Callable[[Sequence[Any], Sequence[Any]], scores.Scores]
    baselines: Mapping[str, Callable[[View], Any]]
    has_candidates: bool = False

    def question(self, view: View, shots: int) -> Question:
        among = view.case.candidates if self.has_candidates else ()
        examples = self.examples(view.past)[:shots]
        return Question(self.asks(view), view.case.user, among, self.form, examples)


def _rated(past: Sequence[Past]) -> list[str]:
    return [f"{p.title}: rated {p.rating:g}" for p in past if p.rating is not None]


def _bought_next(past: Sequence[Past]) -> list[str]:
    return [f"After {a.title}, I bought {b.title}" for b, a in itertools.pairwise(past)]


def _reviewed(past: Sequence[Past]) -> list[str]:
    return [f"{p.title}: {p.text}" for p in past if p.text]


def _summed_up(past: Sequence[Past]) -> list[str]:
    return [f"Review: {p.text} Headline: {p.summary}" for p in past if p.text and p.summary]


def _latest(view: View, field: str) -> str:
    return next(filter(None, (getattr(past, field) for past in view.past)), "")


def _list_form(least: int) -> AnswerFormat:
    now = f"Name the {scores.K} likeliest items, the best first."
    return AnswerFormat(now, lambda items, _: {"item": some_of(items, scores.K, least)}, 120)


_STARS = Annotated[int, pydantic.Field(ge=1, le=5)]
"""A prompt would list the options of a `Literal`, and a small model then copies the first."""
POLICY = "The policy"
TASKS = {
    "rating": Task(
        lambda v: f"How many stars, from 1 to 5, will I give item {v.case.item}, {v.title}?",
        AnswerFormat("Predict the rating.", lambda *_: {"rating": _STARS}, 20),
        _rated,
        "rating",
        scores.of_ratings,
        {
            "The shop's mean": View.mean_rating,
            "The user's mean": lambda view: view.mean_rating(user=view.case.user),
            "The item's mean": lambda view: view.mean_rating(item=view.case.item),
        },
    ),
    "direct": Task(
        lambda _: "Which of the candidates will I buy?",
        _list_form(scores.K),
        _bought_next,
        "item",
        scores.of_lists,
        {
            "The first shown": lambda view: view.case.candidates[: scores.K],
            "Popular": lambda view: view.popular(view.case.candidates),
            POLICY: lambda view: view.by_policy(view.case.candidates),
        },
        has_candidates=True,
    ),
    "sequential": Task(
        lambda _: "Given what I bought, and in what order, which new item will I buy next?",
        _list_form(1),
        _bought_next,
        "item",
        scores.of_lists,
        {"Popular": View.popular, POLICY: View.by_policy},
    ),
    "explanation": Task(
        lambda v: (
            f"I bought item {v.case.item}, {v.title}"
            + (f", and gave it {v.case.rating:g} stars" if v.case.rating is not None else "")
            + ". What would my review say of why?"
        ),
        AnswerFormat("Write the review, in a sentence or two.", lambda *_: {"text": str}, 120),
        _reviewed,
        "text",
        scores.of_texts,
        {
            "The user's last review": lambda view: _latest(view, "text"),
            "A review of the item": View.typical_review,
        },
    ),
    "summary": Task(
        lambda v: f"What headline would I give my review? It says: {v.case.text:.{LONGEST_TEXT}}",
        AnswerFormat("Write the headline, in a few words.", lambda *_: {"summary": str}, 60),
        _summed_up,
        "summary",
        scores.of_texts,
        {
            "The first sentence": lambda view: re.split(r"(?<=[.!?])\s", view.case.text or "")[0],
            "The user's last summary": lambda view: _latest(view, "summary"),
        },
    ),
}
