"""The research agent's main loop: an LLM queries a shop's data with tools, and then answers.

It returns what it has found even if a budget runs out or the LLM fails.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from recpilot_jax.errors import require
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import Account
from recpilot_jax.llm.schemas import asked_among
from recpilot_jax.reports.grounding.sheet import passage_of
from recpilot_jax.research import prompts
from recpilot_jax.research.budget import Budget, BudgetedLlm, BudgetSpent
from recpilot_jax.research.inquiry import Action, Inquiry
from recpilot_jax.research.lookups.tool import LookUps
from recpilot_jax.research.planners import PLANNERS
from recpilot_jax.research.sandbox import SqlLimits
from recpilot_jax.research.shop import ShopDatabase
from recpilot_jax.research.tools import LOOKUP, Search, policy_tool, table_tools
from recpilot_jax.research.tree import ROOT, ResearchStep, Row, rows_of

if TYPE_CHECKING:
    from recpilot_jax.model.recommender import Recommender

SEARCHING = 0.75
"""The share of a question's time budget that goes on tool calls. The rest is for the answer."""
MOST_NAMED, MOST_CITED, MOST_SENTENCES = 10, 6, 4


class AnswerFormat(NamedTuple):
    """The format of the research agent's final reply: its instruction, fields and token cap."""

    now: str
    fields: Callable[[Sequence[str], Mapping[str, Row]], Mapping[str, Any]]
    """Builds the LLM reply's field types from the allowed item ids and the tools' result rows."""
    tokens: int


PROSE = AnswerFormat(
    prompts.ANSWER,
    lambda items, rows: {
        "rows": asked_among(rows, MOST_CITED, least=1),
        "items": asked_among(items, MOST_NAMED),
        "answer": passage_of(MOST_SENTENCES),
    },
    400,
)


@dataclasses.dataclass(frozen=True)
class Question:
    """A question for the research agent, optionally for one user and about the item ids `among`."""

    text: str
    user: str | None = None
    among: Sequence[str] = ()
    answer_format: AnswerFormat = PROSE
    examples: Sequence[str] = ()
    """Few-shot examples of this kind of question, with their answers."""
    first_action: Action | None = None
    """A fixed first tool call, which the research agent makes before the LLM plans any."""


@dataclasses.dataclass(frozen=True)
class Researcher:
    """An LLM agent that answers questions from a shop's data. `watch` gets each finished step."""

    shop: ShopDatabase
    llm: Llm
    search: Search
    planner: str = "inspiring"
    budget: Budget = dataclasses.field(default_factory=Budget)
    limits: SqlLimits = dataclasses.field(default_factory=SqlLimits)
    policy: "Recommender | None" = None
    watch: Callable[[ResearchStep], None] = lambda step: None

    async def research(self, question: Question) -> Inquiry:
        """Researches a question, and returns the tool calls and the LLM's unverified reply."""
        shop, among, account = self.shop, question.among, Account(question.user or "")
        lacking = shop.catalogue.lacks(among)
        require(not lacking, f"The catalogue lacks {', '.join(f'{i!r:.40}' for i in lacking[:5])}.")
        asked = {
            "examples": list(question.examples),
            "candidates": [f"{item.id} {item.title}" for item in shop.catalogue.items(among)],
        }
        given = {name: part for name, part in asked.items() if part} | {"question": question.text}
        with shop.tables(question.user, among) as tables:
            llm = BudgetedLlm(self.llm, self.budget, account)
            look_ups = LookUps(shop, tables, self.limits, llm, question.text, among)
            tools = {LOOKUP: look_ups.tool} | table_tools(tables, self.limits, self.search)
            if self.policy:
                tools["recommend"] = policy_tool(self.policy, shop, question.user, among)
            in_prose = question.answer_format is PROSE
            inquiry = Inquiry(given, tables, tools, llm, self.watch, in_prose)
            is_up = await inquiry.within(SEARCHING, self._explore(question, inquiry))
            if inquiry.partial and not rows_of(inquiry.seen):
                # Go back to the first step that found rows, so that there is something to cite.
                tree = inquiry.tree
                tree.tip = next((step.number for step in tree.steps if step.rows), tree.tip)
            if is_up:
                await inquiry.within(1, self._conclude(question, inquiry))
        return inquiry

    def allowed_items(self, question: Question, rows: Mapping[str, Row]) -> Sequence[str]:
        """Returns the item ids an answer may pick: those asked about, else those in `rows`."""
        found = self.shop.catalogue.items(row["item"] for row in rows.values() if "item" in row)
        return question.among or [item.id for item in found]

    async def _explore(self, question: Question, inquiry: Inquiry) -> None:
        if question.first_action:
            await inquiry.act(ROOT, question.first_action)
        await PLANNERS[self.planner](inquiry)

    async def _conclude(self, question: Question, inquiry: Inquiry) -> None:
        rows, wanted = rows_of(inquiry.seen), question.answer_format
        with contextlib.suppress(BudgetSpent):  # The answer's reserved tokens are not spent here.
            inquiry.answering = await inquiry.answering_step() if wanted is PROSE else None
        if not inquiry.answering:
            inquiry.llm.saves_for_the_answer = False
            fields = wanted.fields(self.allowed_items(question, rows), rows)
            inquiry.reply = await inquiry.ask("answer", wanted.now, fields, wanted.tokens)
