"""Writes a report's template sentences on why an item is recommended."""

from collections.abc import Mapping, Sequence

import numpy as np

from recpilot_jax.catalogue.items import Item
from recpilot_jax.reports import builtin, phrases
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.history import BROWSING, PURCHASE, Preference
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import Scores


def opening(case: Case, part: str) -> str:
    """Returns a report's `heading` or `intent`, the sentence on what the shopper is choosing."""
    key, kind = str(case.situation), case.kind_in_words
    bought = sum(bool(case.history.times(item.id)) for item in case.candidates)
    if key == "regular" and part == "intent" and bought == len(case.candidates):
        key = "all_regular"
    key = "some_choice" if key == "choice" and not kind else key
    return case.language.say(f"{part}.{key}", kind=kind, count=bought)


def why_listed(case: Case, item: Item) -> str:
    """Says why an item is listed: the shopper's events, the model's reason or a preference."""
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
        value = liked.value if liked else phrases.shown(language, item, attribute)
        return language.say("value.choice", label=label, value=value)
    if np.isnan(case.numbers[name][0]):
        return language.say("value.listed", label=label)
    return phrases.phrase(language, attribute, "better")
