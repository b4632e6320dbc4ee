"""Builds the stored `Report` from the ranking of the items and any passages by the LLM."""

import functools
from collections.abc import Sequence

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.reports import document, phrases, reasons
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.decision import Decision, Winner
from recpilot_jax.reports.document import AspectRow, Prose, RankingRow
from recpilot_jax.reports.language import capital
from recpilot_jax.reports.scoring import ranked
from recpilot_jax.reports.titles import sort_of

MOST_OTHERS, MOST_AGAIN = 3, 6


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
    dropped = {case.compared[index].id: why for index, why in decision.dropped.items()}
    known = (x for x in decision.experiences if x.language in (None, language.base))
    shown = _shown(case)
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
        path=document.SimulatedPath(steps=steps, dropped=dropped),
        intent=_prose([reasons.opening(case, "intent")], of_intent),
        top_pick=top,
        ranking=_ranking(decision, shown),
        aspects=[_priority(decision, number, best) for number, best in enumerate(bests)],
        experiences=[experience.text for experience in known],
        attributes=[_compared_attribute(decision, attribute) for attribute in case.attributes],
        labels={attribute.name: capital(language.label(attribute)) for attribute in used},
        price=case.catalogue.price.name if case.catalogue.price else None,
        items={id: _details(case, item) for id, item in items.items()},
        missing_items=case.missing,
        writing=writing,
        last_bought=[item.id for item in case.history.last_bought],
        worth_sending=_is_worth_sending(decision, shown),
        send_on=case.sent_on if case.days_to_wait else None,
    )


def _is_worth_sending(decision: Decision, shown: Sequence[Item]) -> bool:
    """Says whether the page suits this shopper, and tells them something that they do not know."""
    case, history = decision.case, decision.case.history
    if not case.offered or not any(reasons.personal(case, item) for item in case.compared):
        return False
    if len(case.record.history) == 1 and not (history.owned or history.cart):
        return False  # One look says too little.
    if any(x.id in decision.chosen and not history.times(x.id) for x in case.compared):
        return False  # Feedback has told of a purchase that the record's history lacks.

    def is_news(item: Item) -> bool:
        if history.times(item.id):
            is_due = history.days_until_due(item) is not None
            return is_due if history.today else history.times(item.id) > 1
        return item.id not in history.items and bool(reasons.personal(case, item))

    is_comparison = len(case.compared) > 1 or bool(decision.winners[0].strengths)
    is_open = not history.times(case.compared[decision.top].id)
    return any(map(is_news, shown)) or (is_open and (is_comparison or len(shown) > 1))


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
        why=reasons.why_listed(case, item) if item in case.candidates else "",
        times_bought=case.history.times(item.id),
        in_cart=any(item.id == other.id for other in case.history.cart),
    )


def _ranking(decision: Decision, shown: Sequence[Item]) -> list[RankingRow]:
    """Lists a report's candidates, top pick first. Only those it compares are sorted by score.

    Those to buy again come next, in the order in which they are due.
    """
    case, rows = decision.case, []
    order = iter(sorted(ranked(decision.overall), key=lambda index: index != decision.top))
    for item in case.candidates:
        score, ratings = None, {}
        if item in case.compared:
            item = case.compared[index := next(order)]
            score = round(decision.overall[index], 4)
            ratings = {name: round(rated[index], 4) for name, rated in decision.ratings.items()}
        rank = case.candidates.index(item) + 1
        row = RankingRow(
            item=item.id, score=score, policy_rank=rank, ratings=ratings, is_offered=item in shown
        )
        rows.append(row)
    first = next(row for row in rows if row.score is not None)
    again = [x.id for x in shown if x not in case.compared and case.history.times(x.id)]
    places = {id: place for place, id in enumerate([first.item, *again])}
    return sorted(rows, key=lambda row: places.get(row.item, len(places)))


def _shown(case: Case) -> list[Item]:
    """Returns the compared items, those to buy again by due date, and a few others with reasons."""
    history, is_regular = case.history, case.situation == "regular"
    rest = [item for item in case.offered if item not in case.compared]
    due = [item for item in history.due_next(case.offered, case.days_to_wait) if item in rest]
    undated = [item for item in rest if history.times(item.id) > 1 and not history.today]
    again = [*due, *undated][:MOST_AGAIN] if is_regular else []
    seen, others = {sort_of(item, case.catalogue) for item in (*case.compared, *again)}, []
    for item in rest:
        sort = sort_of(item, case.catalogue)
        is_another = not item.kind or sort not in seen
        if is_another and not history.times(item.id) and reasons.why_listed(case, item):
            seen.add(sort)
            others.append(item)
    return [*case.compared, *again, *others[: 1 if is_regular else MOST_OTHERS]]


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
