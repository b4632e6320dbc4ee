"""The sentences on why an item is suggested, which code writes from the history and the record."""

from collections.abc import Mapping, Sequence

import numpy as np

from recpilot_jax.catalogue.items import Item
from recpilot_jax.reports import builtin, phrases
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.past import BROWSING, PURCHASE, Taste
from recpilot_jax.reports.scoring import Scores


def opening(case: Case, part: str) -> str:
    """Words a page's `heading` or its `intent`, by what the shopper is choosing."""
    key, kind = str(case.situation), case.kind_in_words
    bought = sum(bool(case.past.times(item.id)) for item in case.candidates)
    if key == "regular" and part == "intent" and bought == len(case.candidates):
        key = "all_regular"
    key = "some_choice" if key == "choice" and not kind else key
    return case.language.say(f"{part}.{key}", kind=kind, count=bought)


def why_listed(case: Case, item: Item) -> str:
    """Gives the first that holds: the shopper's own events, the policy's reason, or a taste."""
    language, listed = case.language, case.listed[item.id]
    for action in (PURCHASE, *BROWSING):
        if times := case.past.times(item.id, action):
            return language.say(f"why.{action}", count=times)
    if item.id in case.past.items:  # By an action with a name of the shop's own.
        return language.say("why.met")
    if other := case.past.items.get(listed.because_of or ""):
        return language.say("why.goes_with", title=other.title)
    for name, tastes in case.tastes.items():
        if case.situation != "regular" and (taste := builtin.taste_met(item, name, tastes)):
            return of_taste(case, item, name, taste)
    return language.say("why.popular") if "most popular items" in (listed.reason or "") else ""


def of_taste(case: Case, item: Item, name: str, taste: Taste) -> str:
    key, label = "taste" if taste.items else "remembered", case.language.label(case.attribute(name))
    others = taste.items - (item.id in case.past.items)
    return case.language.say(f"why.{key}", label=label, value=taste.value, count=others)


def why_top(
    case: Case, top: int, ratings: Mapping[str, Scores], experiences: Sequence[Experience]
) -> list[str]:
    """Says why the top pick is suggested, and why it is ahead of any item that was listed first.

    `ratings` are those of the attributes that count in the ranking.
    """
    language, first = case.language, case.candidates[0]
    said = [why_listed(case, case.rivals[top])]
    if first != case.rivals[0]:
        said.append(language.say("moved.kind", title=first.title))
    if top:
        ahead = [name for name, rated in ratings.items() if rated[top] > rated[0]]
        advantages = language.listed([_advantage(case, top, n, experiences) for n in ahead])
        said.append(language.say("moved.better", title=case.rivals[0].title, advantages=advantages))
    first_choice = "why.first_for_new" if case.situation == "new" else "why.first"
    return list(filter(None, said)) or [language.say(first_choice)]


def _advantage(case: Case, top: int, name: str, experiences: Sequence[Experience]) -> str:
    language, attribute, item = case.language, case.attribute(name), case.rivals[top]
    label = language.label(attribute)
    if attribute.scale == "choice":
        taste = builtin.taste_met(item, name, builtin.tastes(case, name, experiences))
        value = taste.value if taste else phrases.shown(language, item, attribute)
        return language.say("value.choice", label=label, value=value)
    if np.isnan(case.numbers[name][0]):
        return language.say("value.listed", label=label)
    return phrases.phrase(language, attribute, "better")
