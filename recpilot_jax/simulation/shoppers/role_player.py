"""Prompts an LLM to play each simulated shopper, with a profile made from a real user's history."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.llm.cache import digest
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import Account, LlmError, Unreachable, Usage
from recpilot_jax.model.ranking import highest
from recpilot_jax.simulation.shoppers import prompts
from recpilot_jax.simulation.shoppers.item_views import ItemView, ViewTally
from recpilot_jax.simulation.shoppers.prompts import Prompt
from recpilot_jax.simulation.shoppers.tastes import traits_of
from recpilot_jax.simulation.world import Numbers, Part, World

MOST_RATED, MOST_FAULTS_SHOWN = 25, 20
Result = TypeVar("Result")
Pictures = Mapping[str, str] | None
_ABOUT_PICTURES = (
    "Pictures need a model that takes them, and a server that can fetch them from their addresses. "
    "Ollama cannot, and vLLM and llama.cpp can. Otherwise use the item view text."
)


@dataclasses.dataclass
class LlmCosts:
    """A simulated study's LLM calls and tokens, and the prompts that got no valid reply."""

    usage: Usage = dataclasses.field(default_factory=Usage)
    unanswered: int = 0
    """The number of prompts to which the LLM gave no valid reply, even when asked again."""
    faults: list[str] = dataclasses.field(default_factory=list)
    items: ViewTally = dataclasses.field(default_factory=ViewTally)


class RolePlayer:
    """Prompts the LLM to answer as a simulated shopper, who is given by an index into `members`.

    A study has only one `RolePlayer`, since the LLM client's connections belong to one event loop.
    """

    def __init__(self, world: World, members: Numbers, llm: Llm, view: ItemView) -> None:
        self.world, self.members, self.llm, self.view = world, members, llm, view
        self.costs = LlmCosts(items=self.view.tally)
        self.traits, self._runner = traits_of(world), asyncio.Runner()
        self._is_open, self._slots = True, asyncio.Semaphore(llm.config.concurrency)
        self._profiles: dict[int, dict[str, Any] | None] = {}
        self._has_answered_pictures = False
        self._failed_with_pictures: list[tuple[str, str, str]] = []
        """The user, cache key and error of each prompt with pictures that got no valid reply."""

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._runner.run(self.llm.connection.close())
            self._runner.close()

    def each(
        self, rows: Iterable[int], do: Callable[[int], Awaitable[Result]]
    ) -> dict[int, Result]:
        """Runs `do` concurrently for each shopper index in `rows`, and returns results by index.

        If one raises, the others finish first, so that their replies are cached.
        """
        listed = list(map(int, rows))

        async def do_all() -> list[Any]:
            return await asyncio.gather(*map(do, listed), return_exceptions=True)

        results = self._runner.run(do_all())
        for error in results:
            if isinstance(error, BaseException):
                raise error
        self._require_an_answer_to_pictures()
        return dict(zip(listed, results, strict=True))

    def _require_an_answer_to_pictures(self) -> None:
        """Raises an error if the LLM was sent prompts with pictures and validly answered none."""
        if self._has_answered_pictures or not self._failed_with_pictures:
            return
        if self.llm.cache:  # Forget the failures, so that a rerun asks a repaired server again.
            for owner, key, _ in self._failed_with_pictures:
                self.llm.cache.write(owner, {key: b""})
        fault = self._failed_with_pictures[0][2]
        raise LlmError(f"No question with pictures got a valid reply. {fault} {_ABOUT_PICTURES}")

    def account(self, row: int) -> Account:
        return Account(self.world.user_ids[self.members[row]], self.costs.usage)

    async def ask(
        self, row: int, prompt: Prompt, data: dict[str, Any], schema: Any, pictures: Pictures = None
    ) -> Any:
        """Prompts the LLM with shopper `row`'s profile. Returns None if no reply is valid."""
        if row not in self._profiles:
            self._profiles[row] = await self._profile(row)
        profile, prompt = self._profiles[row], self.view.prompt(prompt)
        return profile and await self._ask(row, prompt, profile | data, schema, pictures)

    async def _ask(
        self, row: int, prompt: Prompt, data: dict[str, Any], schema: Any, pictures: Pictures = None
    ) -> Any:
        """Sends the LLM one prompt. Failures are cached too, so a rerun is free and identical."""
        account, tokens = self.account(row), 80 + 50 * len(schema.model_fields)
        messages = prompts.messages(prompt, data, pictures)
        config, cache = self.llm.config, self.llm.cache
        key = digest(["failed", config.url, config.model, config.options, messages])
        fault = cache.read(account.owner, [key]).get(key) if cache else None
        try:
            if not fault:
                # Holding the slot through a retry lets the retry go before other shoppers' calls.
                async with self._slots:
                    reply = await self.llm.ask(messages, schema, tokens, account)
                self._has_answered_pictures |= bool(pictures)
                return reply
        except Unreachable as error:
            if not pictures:
                raise
            sent = f"The question had pictures, such as {next(iter(pictures.values()))!r:.200}."
            raise Unreachable(f"{error} {sent} {_ABOUT_PICTURES}") from None
        except LlmError as error:
            fault = printable(f"User {account.owner:.40}: {error}").encode()
            if cache:
                cache.write(account.owner, {key: fault})
        if pictures:
            self._failed_with_pictures.append((account.owner, key, fault.decode()))
        self.costs.unanswered += 1
        if len(self.costs.faults) < MOST_FAULTS_SHOWN:
            self.costs.faults.append(fault.decode())
        return None

    async def _profile(self, row: int) -> dict[str, Any] | None:
        """Describes a shopper by their traits and the LLM's summary of the items that they rated.

        The summary always uses items' text, so runs with pictures or ids differ only in the pages.
        """
        world, user = self.world, self.members[row]
        own = world.parts[Part.SHOPPER].of(user)
        rng = np.random.default_rng([world.seed, user])
        own = own.only(rng.permutation(len(own.item))[:MOST_RATED])
        kinds = {"liked": own.rating > 3, "middling": own.rating == 3, "disliked": own.rating < 3}
        rated = {kind: own.item[is_so] for kind, is_so in kinds.items()}
        described = {kind: list(map(world.describe, items)) for kind, items in rated.items()}
        reply = await self._ask(row, prompts.TASTES, described, prompts.Tastes)
        levels = self.traits._asdict()
        traits = [sentences[levels[name][user]] for name, sentences in prompts.TRAITS.items()]
        counts = world.has_tag[own.item[kinds["liked"]]].sum(0)
        favourites = [world.tags[tag].value for tag in highest(counts, 3) if counts[tag]]
        traits += [f"What you liked was most often {', '.join(favourites)}."] * bool(favourites)
        return reply and {"you": " ".join([*traits, reply.tastes])} | self.view.profile(rated)
