"""The limits on the steps, tokens and time that the research agent may spend on a question."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from recpilot_jax.errors import require
from recpilot_jax.llm.client import Llm, Message
from recpilot_jax.llm.config import Account
from recpilot_jax.llm.schemas import reminder, reply_model

_TOKEN = re.compile(r"[A-Za-z][a-z]{0,6}|[!-/:-@\[-`{-~]{1,2}|\S")


class BudgetSpent(Exception):
    """The research agent has to stop searching. The message says which limit it reached."""


@dataclasses.dataclass(frozen=True)
class Budget:
    """The most steps, tokens and seconds that the research agent may spend on one question."""

    steps: int = 12
    tokens: int = 100_000
    seconds: float = 600
    context: int = 4096
    """The LLM's context window: the most tokens in one prompt and its reply."""

    def __post_init__(self) -> None:
        require(0 < self.steps <= 200, "--max_steps must be from 1 to 200.")
        require(self.tokens > 0, "--max_tokens must be at least 1.")
        require(0 < self.seconds <= 86_400, "--max_seconds must be above 0, and at most 86,400.")
        require(self.context >= 2048, "--context must be at least 2048.")


def tokens_in(text: str) -> int:
    """Estimates a text's number of LLM tokens, a little above what most tokenisers give."""
    return len(_TOKEN.findall(text))


def size_of(messages: Sequence[Message]) -> int:
    """Estimates the tokens of a whole prompt."""
    return sum(tokens_in(message["content"]) + 5 for message in messages)


def size_of_call(messages: Sequence[Message], fields: Mapping[str, Any], tokens: int) -> int:
    """Estimates an LLM call's tokens: prompt, description of reply `fields`, and reply `tokens`."""
    return size_of(messages) + tokens_in(reminder(reply_model("reply", fields))) + tokens


@dataclasses.dataclass
class BudgetedLlm:
    """Makes LLM calls within the token budget, and holds back enough for the final answer."""

    llm: Llm
    budget: Budget
    account: Account
    saves_for_the_answer: bool = True
    _used: int = 0

    async def ask(
        self, name: str, messages: Sequence[Message], fields: Mapping[str, Any], tokens: int
    ) -> dict[str, Any]:
        """Returns the LLM's JSON reply, with `fields` as keys, or raises `BudgetSpent`."""
        size, usage = size_of_call(messages, fields, tokens), self.account.usage
        kept = min(2 * size, self.budget.context) * self.saves_for_the_answer
        if self._used + size + kept > self.budget.tokens:
            raise BudgetSpent(f"the budget of {self.budget.tokens:,} tokens was spent")
        before = usage.prompt_tokens + usage.completion_tokens
        try:
            reply = await self.llm.ask(messages, reply_model(name, fields), tokens, self.account)
        finally:  # Some servers report no usage, and then the estimate is charged.
            self._used += usage.prompt_tokens + usage.completion_tokens - before or size
        return reply.model_dump(by_alias=True)
