"""Assembles a report's document from a decision and its passages."""

from collections.abc import Sequence

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.reports import document, phrases, reasons
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.decision import Decision, Leader
from recpilot_jax.reports.document import Prose
from recpilot_jax.reports.language import capital
from recpilot_jax.reports.scoring import ranked


def assemble(
    decision: Decision, id: str, notice: str, said: Sequence[str], writing: document.Writing
) -> document.Report:
    """Builds the report. `said` has any words of an LLM for the intent, and for each leader."""
    case, language = decision.case, decision.case.language
    of_intent, *of_leaders = said or [""] * (1 + len(decision.leaders))
    top, *bests = (_pick(decision, *own) for own in zip(decision.leaders, of_leaders, strict=True))
    steps = case.path_to(case.rivals[decision.top])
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
        heading=reasons.opening(case, "heading"),
        path=document.SimulatedPath(steps=steps),
        intent=_prose([reasons.opening(case, "intent")], of_intent),
        top_pick=top,
        ranking=_ranking(decision),
        aspects=[_priority(decision, number, best) for number, best in enumerate(bests)],
        experiences=[experience.text for experience in decision.experiences],
        attributes=[_column(decision, attribute) for attribute in case.attributes],
        labels={attribute.name: capital(language.label(attribute)) for attribute in used},
        price=case.catalogue.price.name if case.catalogue.price else None,
        items={id: _listing(case, item) for id, item in items.items()},
        missing_items=case.missing,
        writing=writing,
    )


def _prose(by_code: Sequence[str], by_llm: str, instead: Sequence[str] = ()) -> Prose:
    text = " ".join([*by_code, *([by_llm] if by_llm else instead)])
    return Prose(text=text, by="llm" if by_llm else "template")


def _pick(decision: Decision, leader: Leader, said: str) -> document.Pick:
    return document.Pick(
        item=decision.case.rivals[leader.rival].id,
        reason=_prose(leader.grounds, said, leader.strengths),
        trade_off=phrases.trade_off(decision.case, leader.rival, decision.top),
    )


def _listing(case: Case, item: Item) -> document.Listing:
    attributes = map(case.attribute, item.values)
    return document.Listing(
        title=item.title,
        values={name: value.text for name, value in item.values.items()},
        shown={a.name: phrases.shown(case.language, item, a) for a in attributes},
        link=item.link,
        picture=item.picture,
        why=reasons.why_listed(case, item) if item in case.candidates else "",
        times_bought=case.past.times(item.id),
    )


def _ranking(decision: Decision) -> list[document.Ranked]:
    """Lists the candidates, top pick first. The rivals change places by score, and no others."""
    case, order, rows = decision.case, iter(ranked(decision.overall)), []
    for item in case.candidates:
        score, ratings = None, {}
        if item in case.rivals:
            item = case.rivals[rival := next(order)]
            score = round(decision.overall[rival], 4)
            ratings = {name: round(own[rival], 4) for name, own in decision.ratings.items()}
        rank = case.candidates.index(item) + 1
        rows.append(document.Ranked(item=item.id, score=score, policy_rank=rank, ratings=ratings))
    first = next(row for row in rows if row.score is not None)
    return [first, *(row for row in rows if row is not first)]


def _priority(decision: Decision, number: int, best: document.Pick) -> document.Priority:
    aspect, scores, rivals = decision.aspects[number], decision.scores[number], decision.case.rivals
    return document.Priority(
        title=decision.leaders[1 + number].title,
        attributes=list(aspect),
        best=best,
        ranking=[
            document.Scored(item=rivals[rival].id, score=round(scores[rival], 4))
            for rival in decision.orders[number]
        ],
        experiences=[known.text for known in decision.experiences if known.attribute in aspect],
    )


def _column(decision: Decision, attribute: Attribute) -> document.Column:
    case, rubric = decision.case, decision.rubric
    rivals = enumerate(case.rivals if attribute.scale != "choice" else [])
    return document.Column(
        name=attribute.name,
        label=capital(case.language.label(attribute)),
        weight=rubric.weight(attribute.name),
        learnt=rubric.learnt.get(attribute.name, 0),
        best=[item.id for rival, item in rivals if phrases.leads(case, rival, attribute)],
    )
