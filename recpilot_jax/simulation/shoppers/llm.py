"""Simulated viewers played by an LLM, after Agent4Rec, with a profile, fatigue and a memory."""

from typing import Any

import numpy as np

from recpilot_jax.llm.embeddings import Embedder, nearest
from recpilot_jax.reports.memory import Experience, Memory, Outcome
from recpilot_jax.simulation.shoppers import prompts
from recpilot_jax.simulation.shoppers.base import (
    REACTION_KINDS,
    Answers,
    ExitSurvey,
    Flags,
    Pages,
    Reactions,
)
from recpilot_jax.simulation.shoppers.role_player import RolePlayer

RETRIEVED, ITEMS_IN_A_QUESTION = 5, 10
STAMINA = (1.0, 1.5, 2.0)
"""The number of pages after which a shopper's fatigue rises a level, by their level of activity."""


class LlmShoppers:
    """Simulated viewers played by an LLM, with one call for each shopper and page."""

    def __init__(self, player: RolePlayer, memory: Memory, embedder: Embedder) -> None:
        self.members, self._player = player.members, player
        self._memory, self._embedder = memory, embedder

    def start(self, seed: int) -> None:
        """Erases the shoppers' memories. The server's seed comes from `LlmConfig.options`."""
        self._written = [0] * len(self.members)
        for row in range(len(self.members)):
            self._memory.forget(self._player.account(row).owner)

    def arrive(self) -> None:
        self._facts: list[list[str]] = [[] for _ in self.members]
        self._feelings: list[list[str]] = [[] for _ in self.members]

    def look(self, present: Flags, pages: Pages) -> Reactions:
        reactions = Reactions.none(pages)
        self._player.each(np.flatnonzero(present), lambda row: self._look(row, pages, reactions))
        return reactions

    async def _look(self, row: int, pages: Pages, reactions: Reactions) -> None:
        slots = np.flatnonzero(pages[row] >= 0).tolist()
        page, pictures = self._player.view.show(pages[row, slots])
        stamina = STAMINA[self._player.traits.activity[self.members[row]]]
        tiredness = min(int(len(self._facts[row]) / stamina), len(prompts.FATIGUE) - 1)
        memories = await self._recall(row, " ".join(page.values()))
        data = {"memories": memories, "fatigue": prompts.FATIGUE[tiredness], "page": page}
        schema = prompts.page_reply(len(page))
        if not (reply := await self._player.ask(row, prompts.PAGE, data, schema, pictures)):
            reactions.lost[row] = True
            return
        facts = []
        for slot, (name, text) in zip(slots, page.items(), strict=True):
            choice, title = getattr(reply, name), text.partition("; ")[0]
            if isinstance(choice, str):
                kinds = {choice}
                facts.append(f"I {'skipped' if choice == 'skip' else 'glanced at'} {title}.")
            else:
                kinds, reactions.rating[row, slot] = {"click", "watch", *choice.also}, choice.rating
                facts.append(f"I watched {title} ({choice.rating} stars).")
                if comment := choice.comment.strip():
                    kinds, reactions.comments[row, slot] = kinds | {"comment"}, comment
            reactions.did[row, slot] = [kind in kinds for kind in REACTION_KINDS]
        self._facts[row].append(" ".join(facts) or "I was shown nothing new.")
        self._feelings[row].append(reply.feeling)
        self._remember(row, "fact", self._facts[row][-1])
        self._remember(row, "feeling", reply.feeling)
        reactions.leaves[row] = reply.leave
        if reply.leave and reply.instruction.strip():
            reactions.instructions[row] = reply.instruction.strip()

    def depart(self, came: Flags) -> ExitSurvey:
        async def interview(row: int) -> Any:
            pages = zip(self._facts[row], self._feelings[row], strict=True)
            visit = {"visit": [f"{fact} {feeling}" for fact, feeling in pages]}
            return await self._player.ask(row, prompts.EXIT, visit, prompts.Exit)

        survey = ExitSurvey(np.full(len(came), np.nan), np.zeros_like(came), {})
        for row, reply in self._player.each(np.flatnonzero(came), interview).items():
            if reply:
                survey.satisfaction[row], survey.comes_back[row] = reply.score, reply.come_back
                survey.summaries[row] = reply.summary
                self._remember(row, "summary", reply.summary)
        return survey

    def recognise(self, items: Pages) -> Answers:
        return self._answers(items, prompts.RECOGNISE, bool)

    def rate(self, items: Pages) -> Answers:
        return self._answers(items, prompts.RATE, prompts.Stars)

    def close(self) -> None:
        self._player.close()

    def _answers(self, items: Pages, prompt: Any, kind: Any) -> Answers:
        answers = np.full(items.shape, np.nan)

        async def answer(row: int) -> None:
            slots = np.flatnonzero(items[row] >= 0)
            for first in range(0, len(slots), ITEMS_IN_A_QUESTION):
                some = slots[first : first + ITEMS_IN_A_QUESTION]
                texts, pictures = self._player.view.show(items[row, some])
                schema = prompts.for_each(len(some), kind)
                if reply := await self._player.ask(row, prompt, {"items": texts}, schema, pictures):
                    answers[row, some] = list(reply.model_dump().values())

        self._player.each(range(len(items)), answer)
        return answers

    def _remember(self, row: int, kind: str, text: str) -> None:
        if text.strip():
            self._written[row] += 1
            user, known = self._player.account(row).owner, Experience(text=text, attribute=kind)
            self._memory.learn(str(self._written[row]), Outcome(user=user, experience=known))

    async def _recall(self, row: int, page: str) -> list[str]:
        """Returns the memories of shopper number `row` nearest in embedding to the text `page`."""
        account = self._player.account(row)
        texts = [known.text for known in self._memory.recall(account.owner).experiences]
        if len(texts) <= RETRIEVED:
            return texts
        vectors = await self._embedder.embed([page or "nothing", *texts], account)
        return [texts[index] for index in nearest(vectors[0], vectors[1:], RETRIEVED)]
