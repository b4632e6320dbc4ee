"""Puts attributes and their values into words. Code makes every comparison in these phrases."""

from collections.abc import Sequence

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import isolated
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.language import Language


def phrase(language: Language, attribute: Attribute, form: str) -> str:
    """Phrases a good value of an ordered attribute, in the form `title`, `best` or `better`."""
    wording = language.messages[_style(attribute)][form][attribute.low_is_better]
    return str(wording.format(label=isolated(language.label(attribute))))


def shown(language: Language, item: Item, attribute: Attribute) -> str:
    return language.value(attribute, item.values[attribute.name])


def leads(case: Case, rival: int, attribute: Attribute) -> bool:
    """Returns whether no rival beats this one in an ordered attribute."""
    merit = case.merit(attribute)
    return bool(merit[rival] == np.nanmax(merit))


def stands_out(case: Case, rival: int, attribute: Attribute) -> bool:
    """Returns whether a rival leads in an attribute, and at least half of the rivals do not."""
    merit = case.merit(attribute)
    return leads(case, rival, attribute) and bool((merit == merit[rival]).mean() <= 0.5)


def strong_points(case: Case, rival: int, attributes: Sequence[Attribute]) -> list[str]:
    """Writes any sentence on a rival's values of some ordered attributes."""
    listed = [own for own in attributes if not np.isnan(case.numbers[own.name][rival])]
    facts = case.language.listed([_standing(case, rival, attribute) for attribute in listed])
    return [case.language.say("sentence.has", facts=facts)] * bool(listed)


def _standing(case: Case, rival: int, attribute: Attribute) -> str:
    """Phrases a rival's value, as a superlative if none beats it: "the lowest price here (429)"."""
    language, merit = case.language, case.merit(attribute)
    value = shown(language, case.rivals[rival], attribute)
    if not leads(case, rival, attribute):
        label = language.label(attribute)
        return language.say(f"{_style(attribute)}.fact", label=label, value=value)
    best = phrase(language, attribute, "best")
    if attribute.scale == "yes_no":
        return best
    if (merit == merit[rival]).sum() > 1:
        value = language.say("value.tied", value=value)
    form = "value.of_some" if np.isnan(merit).any() else "value.of_all"
    return language.say(form, best=best, value=value)


def trade_off(case: Case, rival: int, top: int) -> str:
    """Writes a sentence on what choosing a rival gives up, or nothing if the catalogue shows none.

    It compares with the top pick, or else with a rival that is no worse in anything, or with any.
    """
    language, item, ordered = case.language, case.rivals[rival], case.ordered
    everyone = range(len(case.rivals))
    for others in ([top], [o for o in everyone if dominates(case, o, rival)], everyone):
        gaps = [
            (gap / (np.nanmax(merit) - np.nanmin(merit)), other, attribute)
            for attribute, merit in zip(ordered, map(case.merit, ordered), strict=True)
            for other in others
            if (gap := merit[other] - merit[rival]) > 0
        ]
        if gaps:
            _, other, attribute = max(gaps, key=lambda gap: gap[0])
            return _behind(language, item, case.rivals[other], attribute)
    unlisted = [language.label(a) for a in ordered if np.isnan(case.numbers[a.name][rival])]
    return language.say("sentence.unlisted", label=unlisted[0]) if unlisted else ""


def dominates(case: Case, one: int, other: int) -> bool:
    """Returns whether one rival is no worse in any value that the other has, and better in one."""
    merits = map(case.merit, case.ordered)
    gaps = np.array([merit[one] - merit[other] for merit in merits if not np.isnan(merit[other])])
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
