"""Writes a report's template sentences, on how items compare."""

from collections.abc import Sequence

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import isolated
from recpilot_jax.reports.case import Case, as_shown
from recpilot_jax.reports.language import Language

BEATS_MOST = 0.55
"""An item has a merit in an attribute if it beats this share of its kind."""


def phrase(language: Language, attribute: Attribute, form: str) -> str:
    """Words an attribute's good direction, as "a lower price". `form` is title, best or better."""
    if form != "title" and not attribute.low_is_better and (named := _feature(language, attribute)):
        return named
    wording = language.messages[_style(attribute)][form][attribute.low_is_better]
    return str(wording.format(label=isolated(language.label(attribute))))


def _feature(language: Language, attribute: Attribute) -> str:
    """Returns a shop's words for a common yes-or-no feature, such as "a heat pump", or ""."""
    named = language.messages["features"].get("_".join(attribute.words), "")
    return str(named) * (attribute.scale == "yes_no")


def figure(language: Language, item: Item, attribute: Attribute) -> str:
    """Returns a value as a sentence gives it, with any unit that only a table's heading has."""
    value = shown(language, item, attribute)
    if _style(attribute) != "volume":
        return value
    return language.say("volume.one" if value == "1" else "volume.fact", value=value)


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


def merits(case: Case, index: int) -> list[str]:
    """Returns a list of one sentence on where item `index` beats most of its kind, or []."""
    item, language, found = case.compared[index], case.language, []
    attributes = list(map(case.attribute, _specified(case, index)))
    shelf = [other for other in case.catalogue.shelf(item.kind) if other.id != item.id]
    is_specified = item.kind and not all(attribute.is_price for attribute in attributes)
    for attribute in attributes if is_specified else ():
        values = as_shown([item, *shelf], attribute) * (-1 if attribute.low_is_better else 1)
        others = values[1:][~np.isnan(values[1:])]
        if len(others) > 1 and (values[0] > others).mean() >= BEATS_MOST:
            better, value = phrase(language, attribute, "better"), figure(language, item, attribute)
            found += [language.say("value.with", better=better, value=value)] * (
                attribute.scale != "yes_no"
            )
    return [language.say("sentence.beats_most", facts=language.listed(found))] * bool(found)


def _specified(case: Case, index: int) -> list[str]:
    """Returns the names of the ordered attributes in which item `index` has a value."""
    return [name for name, values in case.numbers.items() if not np.isnan(values[index])]


def beats_outright(case: Case, one: int, other: int) -> bool:
    """Returns whether item `one` dominates `other`, which has more than a price to judge it by."""
    is_specified = not all(case.attribute(name).is_price for name in _specified(case, other))
    return is_specified and dominates(case, one, other)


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
    value = figure(language, case.compared[index], attribute)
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
    known = map(case.attribute, _specified(case, other))
    gaps = {x: case.signed(x)[one] - case.signed(x)[other] for x in known}
    is_ahead = any(gap > 0 and attribute in case.ordered for attribute, gap in gaps.items())
    counted = (gap for x, gap in gaps.items() if x in case.ordered or not np.isnan(gap))
    return is_ahead and all(gap >= 0 for gap in counted)


def _behind(language: Language, item: Item, other: Item, attribute: Attribute) -> str:
    if attribute.scale == "yes_no":
        if attribute.low_is_better:
            label = language.label(attribute)
            return language.say("sentence.has_unwanted", title=other.title, label=label)
        better = phrase(language, attribute, "better")
        return language.say("sentence.lacks", title=other.title, better=better)
    own, theirs = (figure(language, one, attribute) for one in (item, other))
    better = phrase(language, attribute, "better")
    return language.say("sentence.behind", title=other.title, better=better, own=own, theirs=theirs)


def _style(attribute: Attribute) -> str:
    is_plural = attribute.label.endswith("s") and not attribute.label.endswith("ss")
    if attribute.is_price:
        return "price"
    if attribute.scale == "number" and attribute.label in ("litres", "liters"):
        return "volume"
    is_count = attribute.scale == "number" and is_plural and not attribute.unit
    return "count" if is_count else attribute.scale
