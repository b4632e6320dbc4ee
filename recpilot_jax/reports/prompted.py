"""The report's steps as an LLM does them.

A step that fails is recorded in the report and returns nothing, so that the built-in writer does it
instead.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import pydantic

from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import Account, LlmError, Unreachable
from recpilot_jax.reports import builtin, phrases, prompts
from recpilot_jax.reports.case import Case, Ratings, interest_in_choices
from recpilot_jax.reports.document import Writing
from recpilot_jax.reports.grounding import Grounding, Verdict
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import Aspect, Rubric
from recpilot_jax.reports.terms import handle

MOST_PATHS, MOST_RATED, MOST_SENTENCES, TOKENS_A_PASSAGE = 3, 24, 3, 100
Observer = Callable[[Case, int | None, Verdict], None]
"""A callback that gets each sentence's verdict, with its case and the rival that it is about."""


class Prompted:
    """Makes the LLM calls for one report, or for one piece of feedback."""

    def __init__(
        self, llm: Llm, case: Case, writing: Writing, observer: Observer | None = None
    ) -> None:
        self._llm, self._case, self._writing, self._observer = llm, case, writing, observer
        self._account = Account(case.record.user, writing.usage)
        self._lost: Unreachable | None = None

    async def intent(self) -> str | None:
        """Asks for a sentence on what the shopper wants, from the simulated sessions."""
        case = self._case
        places = {item.id: place for place, item in enumerate(case.rivals)}
        among_rivals = (
            [(action, places[item.id]) for action, item in case.path_to(rival) if item.id in places]
            for rival in case.rivals[:MOST_PATHS]
        )
        paths = list(dict.fromkeys(filter(None, map(tuple, among_rivals))))
        visited = sorted({0} | {rival for path in paths for _, rival in path})
        data = {
            "kind": case.kind or "product",
            "paths": [", ".join(f"{a} {handle(rival)}" for a, rival in path) for path in paths],
            "items": {handle(rival): self._described(rival) for rival in visited},
            "leaning": builtin.preferences(case),
        }
        reply = await self._ask("intent", prompts.INTENT, data, {"intent": str}, TOKENS_A_PASSAGE)
        return reply and self._grounded(reply["intent"], None, builtin.ratings(case))

    async def aspects(
        self, intent: str, experiences: Sequence[Experience], rubric: Rubric
    ) -> list[Aspect] | None:
        """Asks for the intent to be split into aspects of one or two attributes each."""
        names = tuple(attribute.name for attribute in self._case.attributes)
        if not names:
            return None
        data = _context(intent, experiences) | {"attributes": {n: rubric.weight(n) for n in names}}
        aspect = _list_of(Literal[names], 2)
        shape = {"aspects": _list_of(aspect, builtin.MOST_ASPECTS)}
        if not (reply := await self._ask("aspects", prompts.ASPECTS, data, shape, 120)):
            return None
        aspects: list[Aspect] = []
        for asked in reply["aspects"]:  # An attribute in two aspects would count twice.
            aspects.append(tuple(n for n in dict.fromkeys(asked) if n not in sum(aspects, ())))
        return list(filter(None, aspects))

    async def ratings(self, intent: str, experiences: Sequence[Experience]) -> dict[str, Ratings]:
        """Asks for ratings of unordered attributes, such as a brand. Code rates the numbers."""
        case = self._case
        interest: dict[str, str] = {}
        keys: dict[str, dict[str, str]] = {}
        for attribute in (a for a in case.attributes if a.scale == "choice"):
            offered = interest_in_choices([("", item) for item in case.rivals], attribute)
            if len(interest) + len(offered) > MOST_RATED:
                continue
            own = interest_in_choices(case.history, attribute)
            for choice in offered:
                key = "_".join(re.findall("[a-z0-9]+", f"{attribute.name} {choice}".lower()))[:60]
                key = key if key and key not in interest else f"{key}_{len(interest)}"
                keys.setdefault(attribute.name, {})[choice] = key
                interest[key] = f"{own.get(choice, 0) / (sum(own.values()) or 1):.0%}"
        if not interest:
            return {}
        data = _context(intent, experiences) | {"interest": interest}
        shape = dict.fromkeys(interest, Literal[1, 2, 3, 4, 5])
        reply = await self._ask("ratings", prompts.RATINGS, data, shape, 20 + 30 * len(shape))
        return {
            name: builtin.by_choice(
                case, case.attribute(name), {choice: reply[key] - 1 for choice, key in own.items()}
            )
            for name, own in keys.items()
            if reply
        }

    async def reasons(
        self, intent: str, picks: Sequence[tuple[int, Aspect]], ratings: Mapping[str, Ratings]
    ) -> list[str | None]:
        """Asks for a reason for each pick, given the attributes in its favour.

        The first pick is the top one. A reason is None if no sentence of it passes the check.
        """
        case, facts = self._case, {}
        for number, (rival, names) in enumerate(picks):
            good = [phrases.standing(case, rival, case.attribute(name)) for name in names]
            said = f"has {phrases.listed(good)}" if good else "is the best match overall"
            facts[f"priority_{number}" if number else "top_pick"] = f"{handle(rival)} {said}."
        data, shape = {"intent": intent} | facts, dict.fromkeys(facts, str)
        tokens = TOKENS_A_PASSAGE * len(picks)
        reply = await self._ask("reasons", prompts.REASONS, data, shape, tokens)
        return [
            reply and self._grounded(reply[key], rival, ratings)
            for key, (rival, _) in zip(facts, picks, strict=True)
        ]

    async def experience(self, evidence: str, missed: str) -> str | None:
        """Asks for a sentence to remember about the preference `missed`."""
        data = {"kind": self._case.kind or "product", "evidence": evidence, "missed": missed}
        shape = {"experience": str}
        reply = await self._ask("experience", prompts.EXPERIENCE, data, shape, TOKENS_A_PASSAGE)
        return reply and self._grounded(reply["experience"], None, builtin.ratings(self._case))

    async def _ask(
        self, step: str, prompt: Any, data: dict[str, Any], fields: Mapping[str, Any], tokens: int
    ) -> Any:
        """Returns the LLM's reply as a dict, or None. An unreachable server is not asked again."""
        # The keys are aliases, since a catalogue's words need not be valid pydantic field names.
        declared: dict[str, Any] = {
            f"field_{number}": (kind, pydantic.Field(alias=key))
            for number, (key, kind) in enumerate(fields.items())
        }
        shape = pydantic.create_model(step, **declared)
        try:
            if self._lost:
                raise self._lost
            messages = prompts.messages(prompt, data)
            reply = await self._llm.ask(messages, shape, tokens, self._account)
        except LlmError as error:
            self._lost = error if isinstance(error, Unreachable) else self._lost
            self._writing.failures[step] = str(error)
            return None
        return reply.model_dump(by_alias=True)

    def _grounded(self, text: str, pick: int | None, ratings: Mapping[str, Ratings]) -> str | None:
        """Returns the sentences of a text that pass the grounding check, or None if none does."""
        verdicts = Grounding(self._case, ratings).judge(text[:2000], pick)
        kept = [verdict.sentence for verdict in verdicts if not verdict.fault][:MOST_SENTENCES]
        self._writing.sentences += len(verdicts)
        self._writing.sentences_kept += len(kept)
        for verdict in verdicts:
            if self._observer:
                self._observer(self._case, pick, verdict)
        return " ".join(kept) or None

    def _described(self, rival: int) -> str:
        item = self._case.rivals[rival]
        return ", ".join([item.title, *(phrases.fact(item, a) for a in self._case.attributes)])


def _context(intent: str, experiences: Sequence[Experience]) -> dict[str, Any]:
    return {"intent": intent, "experiences": [experience.text for experience in experiences]}


def _list_of(kind: Any, most: int) -> Any:
    return Annotated[list[kind], pydantic.Field(min_length=1, max_length=most)]
