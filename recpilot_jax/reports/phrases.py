"""Writes a report's template sentences, on why an item is recommended and how items compare."""

from collections.abc import Mapping, Sequence

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import isolated
from recpilot_jax.reports import builtin
from recpilot_jax.reports.case import BROWSING, PURCHASE, Case, Preference
from recpilot_jax.reports.language import Language
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import Scores


def phrase(language: Language, attribute: Attribute, form: str) -> str:
    """Words an attribute's good direction, as "a lower price". `form` is title, best or better."""
    wording = language.messages[_style(attribute)][form][attribute.low_is_better]
    return str(wording.format(label=isolated(language.label(attribute))))


def shown(language: Language, item: Item, attribute: Attribute) -> str:
    return language.value(attribute, item.values[attribute.name])


def leads(case: Case, index: int, attribute: Attribute) -> bool:
    """Returns whether no item in the report beats item `index` in an attribute such as price."""
    values = case.signed(attribute)
    return bool(values[index] == np.nanmax(values))


def stands_out(case: Case, index: int, attribute: Attribute) -> bool:
    """Returns whether item `index` is best in an attribute, with at most half of the items tied."""
    values = case.signed(attribute)
    return leads(case, index, attribute) and bool((values == values[index]).mean() <= 0.5)


def strong_points(case: Case, index: int, attributes: Sequence[Attribute]) -> list[str]:
    """Returns a list of one sentence on item `index`'s `attributes`, or [] if it has no values."""
    listed = [a for a in attributes if not np.isnan(case.numbers[a.name][index])]
    facts = case.language.listed([_standing(case, index, attribute) for attribute in listed])
    return [case.language.say("sentence.has", facts=facts)] * bool(listed)


def _standing(case: Case, index: int, attribute: Attribute) -> str:
    """Words an item's value, as a superlative if none beats it: "the lowest price here (429)"."""
    language, values = case.language, case.signed(attribute)
    value = shown(language, case.compared[index], attribute)
    if not leads(case, index, attribute):
        label = language.label(attribute)
        return language.say(f"{_style(attribute)}.fact", label=label, value=value)
    best = phrase(language, attribute, "best")
    if attribute.scale == "yes_no":
        return best
    if (values == values[index]).sum() > 1:
        value = language.say("value.tied", value=value)
    form = "value.of_some" if np.isnan(values).any() else "value.of_all"
    return language.say(form, best=best, value=value)


def trade_off(case: Case, index: int, top: int) -> str:
    """Writes a sentence on where another item beats item `index`, or "" if none is known to.

    The other item is the top pick if possible, or else one that dominates this one, or else any.
    """
    language, item, ordered = case.language, case.compared[index], case.ordered
    everyone = range(len(case.compared))
    for others in ([top], [o for o in everyone if dominates(case, o, index)], everyone):
        gaps = [
            (gap / (np.nanmax(values) - np.nanmin(values)), other, attribute)
            for attribute, values in zip(ordered, map(case.signed, ordered), strict=True)
            for other in others
            if (gap := values[other] - values[index]) > 0
        ]
        if gaps:
            _, other, attribute = max(gaps, key=lambda gap: gap[0])
            return _behind(language, item, case.compared[other], attribute)
    unlisted = [language.label(a) for a in ordered if np.isnan(case.numbers[a.name][index])]
    return language.say("sentence.unlisted", label=unlisted[0]) if unlisted else ""


def dominates(case: Case, one: int, other: int) -> bool:
    """Returns whether item `one` Pareto-dominates item `other` in the report's attributes."""
    columns = map(case.signed, case.ordered)
    gaps = np.array([c[one] - c[other] for c in columns if not np.isnan(c[other])])
    return bool((gaps >= 0).all() and (gaps > 0).any())


def _behind(language: Language, item: Item, other: Item, attribute: Attribute) -> str:
    if attribute.scale == "yes_no":
        key = "sentence.has_unwanted" if attribute.low_is_better else "sentence.lacks"
        return language.say(key, title=other.title, label=language.label(attribute))
    own, theirs = (shown(language, one, attribute) for one in (item, other))
    better = phrase(language, attribute, "better")
    return language.say("sentence.behind", title=other.title, better=better, own=own, theirs=theirs)


def _style(attribute: Attribute) -> str:
    is_plural = attribute.label.endswith("s") and not attribute.label.endswith("ss")
    if attribute.is_price:
        return "price"
    is_count = attribute.scale == "number" and is_plural and not attribute.unit
    return "count" if is_count else attribute.scale


def opening(case: Case, part: str) -> str:
    """Returns a report's heading, or its sentence on what the shopper wants, as `part` says."""
    key, kind = str(case.situation), case.kind_in_words
    bought = sum(bool(case.history.times(item.id)) for item in case.candidates)
    if key == "regular" and part == "intent" and bought == len(case.candidates):
        key = "all_regular"
    key = "some_choice" if key == "choice" and not kind else key
    return case.language.say(f"{part}.{key}", kind=kind, count=bought)


def why_listed(case: Case, item: Item) -> str:
    """Says why an item is recommended: the shopper's events, the model's reason or a preference."""
    language, listed = case.language, case.listed[item.id]
    for action in (PURCHASE, *BROWSING):
        if times := case.history.times(item.id, action):
            return language.say(f"why.{action}", count=times)
    if item.id in case.history.items:  # The shop has its own name for the action.
        return language.say("why.met")
    if other := case.history.items.get(listed.because_of or ""):
        return language.say("why.goes_with", title=other.title)
    for name, among in case.preferences.items():
        if case.situation != "regular" and (liked := builtin.preference_met(item, name, among)):
            return of_preference(case, item, name, liked)
    return language.say("why.popular") if "most popular items" in (listed.reason or "") else ""


def of_preference(case: Case, item: Item, name: str, liked: Preference) -> str:
    key = "taste" if liked.items else "remembered"
    label = case.language.label(case.attribute(name))
    others = liked.items - (item.id in case.history.items)
    return case.language.say(f"why.{key}", label=label, value=liked.value, count=others)


def why_top(
    case: Case, top: int, ratings: Mapping[str, Scores], experiences: Sequence[Experience]
) -> list[str]:
    """Says why the top pick is recommended, and why it is ahead of any item the model put first.

    `ratings` has only the attributes that count in the ranking.
    """
    language, first = case.language, case.candidates[0]
    why = [why_listed(case, case.compared[top])]
    if first != case.compared[0]:
        why.append(language.say("moved.kind", title=first.title))
    if top:
        ahead = [name for name, rated in ratings.items() if rated[top] > rated[0]]
        advantages = language.listed([_advantage(case, top, n, experiences) for n in ahead])
        why.append(
            language.say("moved.better", title=case.compared[0].title, advantages=advantages)
        )
    first_choice = "why.first_for_new" if case.situation == "new" else "why.first"
    return list(filter(None, why)) or [language.say(first_choice)]


def _advantage(case: Case, top: int, name: str, experiences: Sequence[Experience]) -> str:
    language, attribute, item = case.language, case.attribute(name), case.compared[top]
    label = language.label(attribute)
    if attribute.scale == "choice":
        liked = builtin.preference_met(item, name, builtin.preferences(case, name, experiences))
        value = liked.value if liked else shown(language, item, attribute)
        return language.say("value.choice", label=label, value=value)
    if np.isnan(case.numbers[name][0]):
        return language.say("value.listed", label=label)
    return phrase(language, attribute, "better")
