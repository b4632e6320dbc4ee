"""The report agent, which turns one user's recommendations into a page of buying advice.

It follows the RecPilot paper's five steps: it finds the shopper's intent, retrieves their
remembered preferences (experiences), splits the intent into aspects such as price, rates and ranks
the candidates, and writes the report.
"""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.llm.cache import digest
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import Account, LlmError
from recpilot_jax.llm.embeddings import Embedder, HashedWords, nearest
from recpilot_jax.records.schema import RecordToReport
from recpilot_jax.reports import builtin, reasons
from recpilot_jax.reports.assembling import assemble
from recpilot_jax.reports.case import Case, make_case
from recpilot_jax.reports.decision import Decision
from recpilot_jax.reports.document import Evidence, Report, Writing
from recpilot_jax.reports.grounding.judging import SentenceVerdict
from recpilot_jax.reports.language import Language
from recpilot_jax.reports.llm_steps import LlmSteps, ReviewSource, fact_sheet
from recpilot_jax.reports.memory import Experience, LearntMemory, Memory
from recpilot_jax.reports.scoring import Aspect, Rubric

RETRIEVED = 3
"""How many of a user's remembered preferences (experiences) one report retrieves."""
REVISION = 3
"""The version of the report agent's logic and prompts. Raising it changes every report's id."""


class ReportRequest(NamedTuple):
    """A request for a shopper's report. Its id hashes everything that the report depends on."""

    id: str
    case: Case
    known: LearntMemory


@dataclasses.dataclass(frozen=True)
class Agent:
    """Writes shoppers' reports of buying advice, by an LLM or, if none answers, by fixed rules."""

    catalogue: Catalogue
    memory: Memory
    llm: Llm | None = None
    embedder: Embedder = dataclasses.field(default_factory=HashedWords)
    rubric: Rubric = dataclasses.field(default_factory=Rubric)
    notice: str = ""
    observer: Callable[[SentenceVerdict], None] = lambda verdict: None
    """A callback that is told whether each LLM-written sentence passed the fact check, and why."""
    reviews: ReviewSource | None = None
    language: Language = dataclasses.field(default_factory=Language)
    context: int = 4096
    """The LLM's context window, in tokens, which bounds how much text it is given to read."""

    def order(self, record: RecordToReport) -> ReportRequest:
        """Builds a report request from a user's recommendations, catalogue and memory, offline."""
        case = make_case(record, self.catalogue, self.language)
        known = self.memory.recall(record.user)
        writer = self.llm and [self.llm.config.model, self.llm.config.options, self.context]
        settings = [REVISION, writer, self.embedder.name, self.notice, vars(self.rubric)]
        settings += [self.reviews.digest] if self.reviews else []
        inputs = [record.digest(), known.model_dump(), settings, case.inputs()]
        return ReportRequest(digest(inputs), case, known)

    def finished(self, order: ReportRequest) -> Report | None:
        """Returns a request's stored report, or None if it has none or a server call failed."""
        report = self.memory.report(order.id)
        return report if report and not report.writing.failures else None

    async def write(self, order: ReportRequest, failure: str | None = None) -> Report:
        """Writes the requested report, and stores it in the SQLite file of shoppers' data.

        If a `failure` is given, no server is called, and the report records that as the cause.
        """
        case, rubric = order.case, dataclasses.replace(self.rubric, learnt=order.known.rubric)
        writing = Writing(model=self.llm.config.model if self.llm else None)
        llm = self.llm and LlmSteps(self.llm, case.record.user, writing, self.observer)
        embedder = self.embedder
        if failure:
            writing.failures["all"], llm, embedder = failure, None, HashedWords()

        experiences = await _retrieve(order, embedder, writing)
        aspects, ratings = list[Aspect](), builtin.ratings(case, experiences)
        if llm:
            aspects, rated = await asyncio.gather(
                llm.aspects(case, experiences, rubric), llm.ratings(case, experiences)
            )
            ratings |= rated
        aspects = aspects or builtin.aspects(case, rubric, experiences)
        decision = Decision(case, rubric, aspects, ratings, experiences)

        passages, evidence = await self._prose(decision, llm) if llm else ([], [])
        report = assemble(decision, order.id, self.notice, passages, writing)
        report.evidence = evidence
        await asyncio.to_thread(self.memory.keep, report)
        return report

    async def _prose(self, decision: Decision, llm: LlmSteps) -> tuple[list[str], list[Evidence]]:
        """Asks the LLM for a report's prose, and meanwhile finds reviews of its picks."""
        passages = llm.passages(decision, fact_sheet(decision, self.reviews, self.context))
        if not self.reviews:
            return await passages, []
        picks = [decision.case.compared[winner.place] for winner in decision.winners]
        return await asyncio.gather(passages, self.reviews.evidence(picks, llm.writing))


async def _retrieve(order: ReportRequest, embedder: Embedder, writing: Writing) -> list[Experience]:
    """Returns the user's stored preferences nearest in embedding to what they are shopping for.

    Only those about an attribute in which the compared items differ are considered. Any about a
    choice against one of these items comes first, newest first.
    """
    names = {attribute.name for attribute in order.case.attributes}
    experiences = [known for known in order.known.experiences if known.attribute in names]
    if not experiences:
        return []
    intent = f"{reasons.opening(order.case, 'intent')} {order.case.kind or ''}"
    texts = [intent, *(experience.text for experience in experiences)]
    account = Account(order.case.record.user, writing.usage)
    try:
        vectors = await embedder.embed(texts, account)
    except LlmError as error:
        writing.failures["embeddings"] = str(error)
        vectors = await HashedWords().embed(texts, account)
    ids = {item.id for item in order.case.compared}
    about_these = [known for known in experiences if known.passed_over in ids]
    near = (experiences[index] for index in nearest(vectors[0], vectors[1:], RETRIEVED))
    return about_these + [known for known in near if known not in about_these]
