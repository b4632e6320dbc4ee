"""Finds reviews to quote for a report's recommended items. The LLM chooses, and code quotes.

No check could tell whether a paraphrase keeps a review's sense, so a shopper is shown none.
"""

import asyncio
from collections.abc import Sequence

from recpilot_jax.catalogue.items import Item
from recpilot_jax.data.reading.database import literal
from recpilot_jax.llm.cache import digest
from recpilot_jax.llm.schemas import some_of
from recpilot_jax.reports.document import Evidence, Quote, Writing
from recpilot_jax.research.agent import AnswerFormat, Question, Researcher
from recpilot_jax.research.inquiry import Action
from recpilot_jax.research.sandbox import cells_of
from recpilot_jax.research.sql_worker import LONGEST_CELL
from recpilot_jax.research.tree import Row, rows_of

MOST_PICKS, MOST_QUOTES, SAMPLED = 2, 3, 6
_CITED_REVIEWS = AnswerFormat(
    "Name the reviews' rows that matter most.",
    lambda _, rows: {
        "rows": some_of((label for label in rows if "review" in rows[label]), MOST_QUOTES, least=1)
    },
    60,
)


class ReviewEvidence:
    """Finds reviews for a shopper's report to quote, by running the research agent on each item.

    It is told nothing about the shopper, so its result for an item is reused in every report.
    """

    def __init__(self, researcher: Researcher) -> None:
        self._researcher, self._database = researcher, researcher.shop.database
        rows = "hash(row, item, rating, summary, text)"
        (reviews,) = self._database.row(f"SELECT bit_xor({rows}) FROM numbered")
        self.digest = digest([reviews, researcher.planner, vars(researcher.budget)])
        self._found: dict[str, Evidence] = {}

    def sample(self, item: Item) -> Evidence | None:
        """Returns an item's review count and mean rating, with its best and worst reviews."""
        found = self._database.rows(
            """SELECT row, rating, concat_ws(chr(10), text, summary), count(*) OVER (),
                avg(rating) OVER () FROM numbered WHERE item = ?
            ORDER BY least(row_number() OVER (ORDER BY rating DESC, length(text) DESC, review),
                row_number() OVER (ORDER BY rating, length(text) DESC, review)), rating DESC, review
            LIMIT ?""",
            [item.id, SAMPLED],
        )
        if not found:
            return None
        quotes = [Quote(review=row, rating=rating, text=text) for row, rating, text, *_ in found]
        count, mean = found[0][3:]
        mean = mean and round(mean, 2)
        return Evidence(item=item.id, reviews=count, mean_rating=mean, quotes=quotes)

    async def evidence(self, picks: Sequence[Item], writing: Writing) -> list[Evidence]:
        items = list({item.id: item for item in picks}.values())[:MOST_PICKS]
        await asyncio.gather(*(self._look_up(i, writing) for i in items if i.id not in self._found))
        return [self._found[item.id] for item in items if item.id in self._found]

    async def _look_up(self, item: Item, writing: Writing) -> None:
        if not (sample := self.sample(item)):
            return
        where = f"item = {literal(item.id)}"
        query = (
            f"SELECT review, rating, coalesce(text, summary) AS text FROM reviews WHERE {where} "
            f"ORDER BY rating, length(text) > {LONGEST_CELL}, length(text) DESC, review LIMIT 6"
        )
        question = Question(
            f"What do reviewers complain of in item {item.id}, {item.title}? "
            "If of nothing, what do they like?",
            answer_format=_CITED_REVIEWS,
            first_action=Action("Read its lowest-rated reviews.", "sql", query),
        )
        outcome = await self._researcher.research(question)
        writing.usage.add(outcome.usage)
        if outcome.failure and not outcome.reply:
            writing.failures["evidence"] = outcome.failure
            return
        rows = rows_of(outcome.tree.steps)
        cited = [rows[label] for label in (outcome.reply or {}).get("rows", [])]
        # If a budget ran out or no review of this item was cited, quote the first ones read.
        first_read = list(rows.values())[:MOST_QUOTES]
        if quotes := self._quotes(item, cited) or self._quotes(item, first_read):
            self._found[item.id] = sample.model_copy(update={"quotes": quotes})

    def _quotes(self, item: Item, cited: Sequence[Row]) -> list[Quote]:
        """Re-reads from the database those reviews of `item` that the LLM cited.

        A query can make up any row, so only a review's number is trusted, and only for this item.
        """
        found = self._database.rows(
            """SELECT row, rating, coalesce(text, summary) FROM numbered
            WHERE item = ? AND list_contains(?::VARCHAR[], review::VARCHAR) ORDER BY review""",
            [item.id, [row.get("review") for row in cited]],
        )
        return [
            Quote(review=row, rating=rating and round(rating, 2), **cells_of(["text"], [text]))
            for row, rating, text in found
        ]
