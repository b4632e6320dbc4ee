"""Builds the stored `Report` from the ranking of the items and any passages by the LLM."""

import functools
from collections.abc import Sequence

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.reports import document, phrases
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.decision import Decision, Winner
from recpilot_jax.reports.document import AspectRow, Prose, RankingRow
from recpilot_jax.reports.language import capital
from recpilot_jax.reports.scoring import ranked


def assemble(
    decision: Decision, id: str, notice: str, passages: Sequence[str], writing: document.Writing
) -> document.Report:
    """Builds a report. `passages` is any LLM text: on the shopper's intent, then on each pick."""
    case, language = decision.case, decision.case.language
    of_intent, *of_winners = passages or [""] * (1 + len(decision.winners))
    top, *bests = map(functools.partial(_pick, decision), decision.winners, of_winners)
    steps = case.path_to(case.compared[decision.top])
    visited = case.catalogue.items(step.item for step in steps)
    items = {item.id: item for item in (*visited, *case.candidates)}
    used = [case.attribute(name) for item in items.values() for name in item.values]
    return document.Report(
        id=id,
        user=case.record.user,
        record=case.record.digest(),
        notice=printable(notice),
        language=language.code,
        currency=language.currency,
        situation=case.situation,
        kind=case.kind,
        heading=phrases.opening(case, "heading"),
        path=document.SimulatedPath(steps=steps),
        intent=_prose([phrases.opening(case, "intent")], of_intent),
        top_pick=top,
        ranking=_ranking(decision),
        aspects=[_priority(decision, number, best) for number, best in enumerate(bests)],
        experiences=[experience.text for experience in decision.experiences],
        attributes=[_compared_attribute(decision, attribute) for attribute in case.attributes],
        labels={attribute.name: capital(language.label(attribute)) for attribute in used},
        price=case.catalogue.price.name if case.catalogue.price else None,
        items={id: _details(case, item) for id, item in items.items()},
        missing_items=case.missing,
        writing=writing,
    )


def _prose(by_code: Sequence[str], by_llm: str, instead: Sequence[str] = ()) -> Prose:
    text = " ".join([*by_code, *([by_llm] if by_llm else instead)])
    return Prose(text=text, by="llm" if by_llm else "template")


def _pick(decision: Decision, winner: Winner, passage: str) -> document.Pick:
    return document.Pick(
        item=decision.case.compared[winner.place].id,
        reason=_prose(winner.why, passage, winner.strengths),
        trade_off=phrases.trade_off(decision.case, winner.place, decision.top),
    )


def _details(case: Case, item: Item) -> document.ItemDetails:
    attributes = map(case.attribute, item.values)
    return document.ItemDetails(
        title=item.title,
        values={name: value.text for name, value in item.values.items()},
        shown={a.name: phrases.shown(case.language, item, a) for a in attributes},
        link=item.link,
        picture=item.picture,
        why=phrases.why_listed(case, item) if item in case.candidates else "",
        times_bought=case.history.times(item.id),
    )


def _ranking(decision: Decision) -> list[RankingRow]:
    """Lists a report's candidates, top pick first. Only those it compares are sorted by score."""
    case, order, rows = decision.case, iter(ranked(decision.overall)), []
    for item in case.candidates:
        score, ratings = None, {}
        if item in case.compared:
            item = case.compared[index := next(order)]
            score = round(decision.overall[index], 4)
            ratings = {name: round(rated[index], 4) for name, rated in decision.ratings.items()}
        rank = case.candidates.index(item) + 1
        rows.append(RankingRow(item=item.id, score=score, policy_rank=rank, ratings=ratings))
    first = next(row for row in rows if row.score is not None)
    return [first, *(row for row in rows if row is not first)]


def _priority(decision: Decision, number: int, best: document.Pick) -> document.Priority:
    aspect, scores = decision.aspects[number], decision.scores[number]
    return document.Priority(
        title=decision.winners[1 + number].title,
        attributes=list(aspect),
        best=best,
        ranking=[
            AspectRow(item=decision.case.compared[index].id, score=round(scores[index], 4))
            for index in decision.orders[number]
        ],
        experiences=[known.text for known in decision.experiences if known.attribute in aspect],
    )


def _compared_attribute(decision: Decision, attribute: Attribute) -> document.ComparedAttribute:
    case, rubric = decision.case, decision.rubric
    compared = enumerate(case.compared if attribute.scale != "choice" else [])
    return document.ComparedAttribute(
        name=attribute.name,
        label=capital(case.language.label(attribute)),
        weight=rubric.weight(attribute.name),
        learnt=rubric.learnt.get(attribute.name, 0),
        best=[item.id for index, item in compared if phrases.leads(case, index, attribute)],
    )
