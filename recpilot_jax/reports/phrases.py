"""Writes a report's template sentences that compare items by their attribute values."""

from collections.abc import Sequence

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import isolated
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.language import Language


def phrase(language: Language, attribute: Attribute, form: str) -> str:
    """Words an attribute's good end as a `title`, `best` or `better`, as in "a lower price"."""
    wording = language.messages[_style(attribute)][form][attribute.low_is_better]
    return str(wording.format(label=isolated(language.label(attribute))))


def shown(language: Language, item: Item, attribute: Attribute) -> str:
    return language.value(attribute, item.values[attribute.name])


def leads(case: Case, index: int, attribute: Attribute) -> bool:
    """Returns whether no other compared item beats this one in an ordered attribute."""
    values = case.signed(attribute)
    return bool(values[index] == np.nanmax(values))


def stands_out(case: Case, index: int, attribute: Attribute) -> bool:
    """Returns whether an item is best in an attribute, and at most half of the items tie there."""
    values = case.signed(attribute)
    return leads(case, index, attribute) and bool((values == values[index]).mean() <= 0.5)


def strong_points(case: Case, index: int, attributes: Sequence[Attribute]) -> list[str]:
    """Returns one sentence on an item's values of some attributes, or [] if it has none."""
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
    """Writes a sentence on where another item beats this one, or "" if the catalogue shows none.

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
    """Returns whether `one` is at least as good as `other` in every value, and better in some."""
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
