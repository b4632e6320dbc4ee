"""The report agent, which runs the paper's five steps on a trajectory record.

It summarises the intent, retrieves experiences, splits the intent into aspects, rates and ranks the
candidates, and writes the report.
"""

import asyncio
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.llm.cache import digest
from recpilot_jax.llm.config import Account, LlmError
from recpilot_jax.llm.embeddings import Embedder, HashedWords, nearest
from recpilot_jax.records.schema import Record
from recpilot_jax.reports import builtin
from recpilot_jax.reports.case import Case, make_case
from recpilot_jax.reports.decision import Decision
from recpilot_jax.reports.document import Evidence, Prose, Report, Writing
from recpilot_jax.reports.memory import Experience, Known, Memory
from recpilot_jax.reports.scoring import Rubric

if TYPE_CHECKING:
    from recpilot_jax.llm.client import Llm
    from recpilot_jax.reports.prompted import Observer, Prompted

RETRIEVED = 3
"""The number of a user's experiences that one report draws on."""
REVISION = 1
"""The revision of the steps and prompts. Report ids hash it, so raising it rewrites reports."""


class Order(NamedTuple):
    """A request for one report. Its id is a hash of everything that the report depends on."""

    id: str
    case: Case
    known: Known


class ReviewSource(Protocol):
    """A review source finds what reviewers say of a report's picks."""

    digest: str

    async def evidence(self, picks: Sequence[Item], writing: Writing) -> list[Evidence]: ...


@dataclasses.dataclass(frozen=True)
class Agent:
    """Writes reports. The built-in writer does each step for which there is no LLM, or it fails."""

    catalogue: Catalogue
    memory: Memory
    llm: "Llm | None" = None
    embedder: Embedder = dataclasses.field(default_factory=HashedWords)
    rubric: Rubric = dataclasses.field(default_factory=Rubric)
    notice: str = ""
    observer: "Observer | None" = None
    reviews: ReviewSource | None = None

    def order(self, record: Record) -> Order:
        """Prepares the inputs of a record's report and its id, without calling a server."""
        case, known = make_case(record, self.catalogue), self.memory.recall(record.user)
        writer = self.llm and [self.llm.config.model, self.llm.config.options]
        visited = [item for visits in (case.history, *case.paths) for _, item in visits]
        listings = {item.id: [item.title, item.values] for item in (*visited, *case.candidates)}
        settings = [REVISION, writer, self.embedder.name, self.notice, vars(self.rubric)]
        settings += [self.reviews.digest] if self.reviews else []
        shop = [listings, [vars(attribute) for attribute in case.attributes], case.kind]
        return Order(digest([record.digest(), known.model_dump(), settings, shop]), case, known)

    def finished(self, order: Order) -> Report | None:
        """Returns the order's stored report, unless a step of it failed and is worth a retry."""
        report = self.memory.report(order.id)
        return report if report and not report.writing.failures else None

    async def write(self, order: Order, failure: str | None = None) -> Report:
        """Writes the order's report and stores it in memory.

        If a `failure` is given, no server is called, and the report records that as the cause.
        """
        case, rubric = order.case, dataclasses.replace(self.rubric, learnt=order.known.rubric)
        writing = Writing(model=self.llm.config.model if self.llm else None)
        llm = None if failure else self.prompted(case, writing)
        if failure:
            writing.failures["all"] = failure

        intent = _prose(await llm.intent() if llm else None, builtin.intent(case))
        embedder = HashedWords() if failure else self.embedder
        experiences = await _retrieve(order, intent.text, embedder, writing)
        aspects, ratings = None, builtin.ratings(case, experiences)
        if llm:
            aspects, rated = await asyncio.gather(
                llm.aspects(intent.text, experiences, rubric), llm.ratings(intent.text, experiences)
            )
            ratings |= rated
        aspects = aspects or builtin.aspects(case, rubric, experiences)
        decision = Decision(case, rubric, aspects, ratings, experiences)

        templates = decision.reasons()
        said = await llm.reasons(intent.text, decision.picks, ratings) if llm else []
        reasons = list(map(_prose, said or [None] * len(templates), templates))
        report = decision.report(order.id, self.notice, intent, reasons, writing)
        if llm and self.reviews:
            picks = [case.rivals[rival] for rival, _ in decision.picks]
            report.evidence = await self.reviews.evidence(picks, report.writing)
        await asyncio.to_thread(self.memory.keep, report)
        return report

    def prompted(self, case: Case, writing: Writing) -> "Prompted | None":
        """Returns the LLM's implementation of the steps, or None if there is no LLM."""
        if not self.llm:
            return None
        from recpilot_jax.reports.prompted import Prompted  # It needs the `report` extra.

        return Prompted(self.llm, case, writing, self.observer)


def _prose(said: str | None, template: str) -> Prose:
    return Prose(text=said, by="llm") if said else Prose(text=template)


async def _retrieve(
    order: Order, intent: str, embedder: Embedder, writing: Writing
) -> Sequence[Experience]:
    """Returns the user's experiences that are nearest to the intent, by their embeddings.

    Only experiences about an attribute in which this report's rivals differ are considered.
    """
    names = {attribute.name for attribute in order.case.attributes}
    experiences = [known for known in order.known.experiences if known.attribute in names]
    if not experiences:
        return []
    texts = [intent, *(experience.text for experience in experiences)]
    account = Account(order.case.record.user, writing.usage)
    try:
        vectors = await embedder.embed(texts, account)
    except LlmError as error:
        writing.failures["embeddings"] = str(error)
        vectors = await HashedWords().embed(texts, account)
    return [experiences[index] for index in nearest(vectors[0], vectors[1:], RETRIEVED)]
