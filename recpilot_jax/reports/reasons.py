"""Writes a report's sentences about the shopper: why an item suits them, and why others lost."""

from collections.abc import Mapping, Sequence

import numpy as np

from recpilot_jax.catalogue.items import Item, choices_of
from recpilot_jax.reports import builtin, phrases
from recpilot_jax.reports.case import Case, as_shown
from recpilot_jax.reports.history import BROWSING, CART, FAVOURITE, PURCHASE, Preference
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import Scores
from recpilot_jax.reports.titles import has_only_a_price, sort_of

MOST_NAMED = 3
"""The opening names the last purchases, and the cart, if they have at most this many items."""


def opening(case: Case, part: str) -> str:
    """Returns a report's heading, or its sentences on what the shopper wants, as `part` says."""
    key, kind, language, history = (
        str(case.situation),
        case.kind_in_words,
        case.language,
        case.history,
    )
    key = "some_choice" if key == "choice" and not kind else key
    if key == "next" and 0 < len(history.last_bought) <= MOST_NAMED and not history.looked_at:
        key = "after"
    elif key == "next" and any(item.id == case.compared[0].id for item in history.looked_at):
        key = "seen"

    def titles(items: Sequence[Item]) -> str:
        return language.listed(list(dict.fromkeys(item.title for item in items)))

    said = language.say(f"{part}.{key}", kind=kind, titles=titles(history.last_bought))
    if part == "intent" and 0 < len(history.cart) <= MOST_NAMED:
        said += " " + language.say("intent.cart", titles=titles(history.cart))
    return said


def why_listed(case: Case, item: Item) -> str:
    """Says why an item suits the shopper, or else that it is popular, or else nothing."""
    is_popular = "most popular items" in (case.listed[item.id].reason or "")
    return personal(case, item) or case.language.say("why.popular") * is_popular


def personal(case: Case, item: Item) -> str:
    """Says what in the shopper's own history speaks for an item, if anything does."""
    language, history = case.language, case.history
    if history.times(item.id):
        return _again(case, item)
    for action in BROWSING:
        if times := history.times(item.id, action):
            return language.say(f"why.{action}", count=times)
    if item.id in history.items:  # The shop has its own name for the action.
        return language.say("why.met")
    listed = case.listed[item.id]
    other = history.items.get(listed.because_of or "")
    if other and history.times(other.id):
        if "bought them together" in (listed.reason or ""):
            return language.say("why.goes_with", title=other.title)
        # The model's link alone would tell a shopper that their fridge calls for detergent.
        is_alike = sort_of(item, case.catalogue) == sort_of(other, case.catalogue)
        if is_alike or any(history.are_alike(item, other, name) for name in item.values):
            return language.say("why.like_bought", title=other.title)
        other = None
    # An accessory of a favourite brand may not fit what they have.
    is_accessory = case.catalogue.price and has_only_a_price(item, case.catalogue)
    for name, among in case.preferences.items() if case.situation != "regular" else ():
        if not is_accessory and (liked := builtin.preference_met(item, name, among)):
            return of_preference(case, item, name, liked)
        if owned := _owned_like(case, item, name):
            return owned
    is_current = other and not history.already_has(other)
    return language.say("why.like_seen", title=other.title) if other and is_current else ""


def _again(case: Case, item: Item) -> str:
    """Says when an item that the shopper has bought is due, or else how often they bought it."""
    language, today = case.language, case.sent_on
    if not (habit := case.history.habit(item)) or not today:
        return language.say("why.purchase", count=case.history.times(item.id))
    last = language.date(habit.last)
    if not habit.due and habit.gaps < 2:
        return language.say("why.last", count=case.history.times(item.id), date=last)
    if not habit.due:
        return language.say("why.lapsed", count=habit.days, date=last)
    usual = language.say("why.habit" if habit.gaps > 1 else "why.gap", count=habit.days, date=last)
    key = "why.due" if habit.due > today else "why.due_now"
    return f"{usual} {language.say(key, date=language.date(habit.due))}"


def _owned_like(case: Case, item: Item, name: str) -> str:
    owned = case.history.owned_like(item, name)
    if (
        not owned
        or owned not in case.history.last_bought
        or has_only_a_price(owned, case.catalogue)
    ):
        return ""
    label = case.language.label(case.attribute(name))
    return case.language.say("why.same_as", label=label, title=owned.title)


def of_preference(case: Case, item: Item, name: str, liked: Preference) -> str:
    key = "taste" if liked.items else "remembered"
    label = case.language.label(case.attribute(name))
    others = liked.items - (item.id in case.history.items)
    return case.language.say(f"why.{key}", label=label, value=liked.value, count=others)


def despite(case: Case, index: int, experiences: Sequence[Experience]) -> str | None:
    """Gives the shopper's own reason to take item `index`, though another beats it outright.

    It returns "" if none beats it, and None if there is no such reason.
    """
    rivals = (x for n, x in enumerate(case.compared) if phrases.beats_outright(case, n, index))
    found = [(x, _keeps(case, case.compared[index], x, experiences)) for x in rivals]
    if not all(reason for _, reason in found):
        return None
    said = (case.language.say("moved.despite", title=x.title, reason=why) for x, why in found)
    return next(said, "")


def _keeps(case: Case, item: Item, rival: Item, experiences: Sequence[Experience]) -> str:
    language, history = case.language, case.history
    for action in (PURCHASE, CART, FAVOURITE):
        if history.times(item.id, action) and not history.times(rival.id, action):
            return language.say(f"kept.{action}")
    if any(known.chosen == item.id for known in experiences):
        return language.say("kept.purchase")
    if any(known.passed_over == rival.id for known in experiences):
        return language.say("kept.passed_over")
    for name in (x for x in case.preferences if x not in case.catalogue.only_shown):
        label, theirs = language.label(case.attribute(name)), choices_of(rival, name)
        among = [x for x in builtin.preferences(case, name, experiences) if x.value not in theirs]
        if liked := builtin.preference_met(item, name, among):
            return language.say("kept.taste", label=label, value=liked.value)
        is_theirs_too = history.times(rival.id) or history.owned_like(rival, name)
        if (owned := history.owned_like(item, name)) and not is_theirs_too:
            return language.say("kept.same_as", label=label, title=owned.title)
    return ""


def why_top(
    case: Case, top: int, ratings: Mapping[str, Scores], experiences: Sequence[Experience]
) -> list[str]:
    """Says why the top pick suits the shopper, and why it is ahead of any that the model put first.

    `ratings` has only the attributes that count in the ranking.
    """
    language, item, first = case.language, case.compared[top], case.compared[0]
    why = [why_listed(case, item), _in_their_range(case, item), despite(case, top, experiences)]
    if any(known.passed_over == first.id != item.id for known in experiences):
        why.append(language.say("moved.passed_over", title=first.title))
    elif top and (ahead := advantages(case, top, 0, ratings, experiences)):
        why.append(language.say("moved.better", title=first.title, advantages=ahead))
    return list(filter(None, why))


def _in_their_range(case: Case, item: Item) -> str:
    """Says how an item's price lies among those of the others that the shopper is looking at."""
    others = [x for x in case.history.looked_at if x.kind == item.kind and x.id != item.id]
    if case.situation != "choice" or not (price := case.catalogue.price) or len(others) < 2:
        return ""
    own, *theirs = as_shown([item, *others], price)
    if np.isnan([own, *theirs]).any() or own > max(theirs):
        return ""
    return case.language.say("why.cheapest_seen" if own < min(theirs) else "why.in_range")


def advantages(
    case: Case,
    one: int,
    other: int,
    ratings: Mapping[str, Scores],
    experiences: Sequence[Experience],
) -> str:
    """Lists where item `one` beats item `other`: in an ordered attribute, or by a preference."""
    language, found = case.language, []
    for attribute in case.attributes:
        name, label = attribute.name, language.label(attribute)
        if attribute.scale == "choice":
            among = builtin.preferences(case, name, experiences)
            liked = builtin.preference_met(case.compared[one], name, among)
            if liked and name in ratings and ratings[name][one] > ratings[name][other]:
                found.append(language.say("value.favoured", label=label, value=liked.value))
        elif (values := case.signed(attribute))[one] > values[other]:
            found.append(phrases.phrase(language, attribute, "better"))
        elif np.isnan(values[other]) and not np.isnan(values[one]):
            found.append(language.say("value.listed", label=label))
    return language.listed(found)
