"""Puts attributes and their values into words. Code makes every comparison in these phrases."""

from collections.abc import Mapping, Sequence

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.reports.case import Case, Ratings

_DEGREES = {  # By the kind of attribute, and whether less is better.
    ("count", False): ("more", "most"),
    ("count", True): ("fewer", "fewest"),
    ("number", False): ("a higher", "highest"),
    ("number", True): ("a lower", "lowest"),
    ("grade", False): ("a better", "best"),
    ("grade", True): ("a lower", "lowest"),
}


def listed(parts: Sequence[str]) -> str:
    """Joins phrases as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def preference(attribute: Attribute) -> str:
    """Phrases a preference in an attribute so that it can follow "you want": "a lower price"."""
    if attribute.scale == "choice":
        return f"the right {attribute.label}"
    if attribute.scale == "yes_no":
        return f"{'no' if attribute.low_is_better else 'the'} {attribute.label} feature"
    return f"{_degrees(attribute)[0]} {attribute.label}"


def heading(attribute: Attribute) -> str:
    """Phrases the best value of an attribute as a heading: "lowest price"."""
    if attribute.scale == "choice":
        return f"{attribute.label} match"
    if attribute.scale == "yes_no":
        return "not " * attribute.low_is_better + attribute.label
    return f"{_degrees(attribute)[1]} {attribute.label}"


def fact(item: Item, attribute: Attribute) -> str:
    """Phrases an item's value so that it can follow "it has": "a price of 429"."""
    if not (value := item.values.get(attribute.name)):
        return f"no listed {attribute.label}"
    if attribute.scale == "yes_no" and value.number is not None:
        return f"{'the' if value.number else 'no'} {attribute.label} feature"
    if _is_count(attribute) and value.number is not None and not value.unit:
        return f"{value.text} {attribute.label.removesuffix('s' * (value.number == 1))}"
    if attribute.scale == "number":
        return f"{'an' if attribute.label[0] in 'aeiou' else 'a'} {attribute.label} of {value.text}"
    return f"{'the ' * (attribute.scale == 'choice')}{attribute.label} {value.text}"


def standing(case: Case, rival: int, attribute: Attribute) -> str:
    """Phrases a rival's value, as a superlative if no rival beats it: "the lowest price (429)"."""
    item = case.rivals[rival]
    if attribute.scale in ("number", "grade"):
        merit = case.merit(attribute)
        if merit[rival] == np.nanmax(merit):
            text, is_tie = item.values[attribute.name].text, (merit == merit[rival]).sum() > 1
            said = f"the {'joint ' if is_tie else ''}{heading(attribute)} ({text})"
            if case.has_unread(attribute):
                return f"{said} of those that can be compared"
            if is_tie and heading(attribute).startswith("most"):
                return f"as many {attribute.label} as any ({text})"
            return said
    return fact(item, attribute)


def strengths(case: Case, rival: int, ratings: Mapping[str, Ratings]) -> list[Attribute]:
    """Returns up to three attributes in which a rival is rated above the mean, the best first."""
    item = case.rivals[rival]
    above = [a for a in case.attributes if ratings[a.name][rival] > ratings[a.name].mean()]
    above = [a for a in above if item.values[a.name].text != item.kind]
    return sorted(above, key=lambda attribute: -ratings[attribute.name][rival])[:3]


def trade_off(case: Case, rival: int, top: int, ratings: Mapping[str, Ratings]) -> str:
    """Writes a sentence on what choosing a rival gives up.

    It names the attribute in which the rival is furthest behind the top pick, or else behind any
    rival of its own kind.
    """
    ordered = [attribute for attribute in case.attributes if attribute.scale != "choice"]
    alike = [i for i, item in enumerate(case.rivals) if item.kind == case.rivals[rival].kind]
    for others in ([top] * (top in alike), alike):
        gaps = [
            (ratings[attribute.name][other] - ratings[attribute.name][rival], other, attribute)
            for attribute in ordered
            for other in others
            if case.merit(attribute)[other] > case.merit(attribute)[rival]
        ]
        if gaps:
            _, other, attribute = max(gaps, key=lambda gap: gap[0])
            name = "the top pick" if other == top else case.rivals[other].title
            own, theirs = (fact(case.rivals[index], attribute) for index in (rival, other))
            return f"It has {own}, while {name} has {theirs}."
    if unlisted := [a.label for a in ordered if np.isnan(case.numbers[a.name][rival])]:
        return f"The catalogue gives no comparable {listed(unlisted)} for it."
    if rival != top and case.likelihood[rival] < case.likelihood[top]:
        return "The recommender thinks it a less likely choice for you than the top pick."
    return "None that the catalogue's figures show."


def _is_count(attribute: Attribute) -> bool:
    is_plural = attribute.label.endswith("s") and not attribute.label.endswith("ss")
    return attribute.scale == "number" and is_plural and not (attribute.unit or attribute.is_price)


def _degrees(attribute: Attribute) -> tuple[str, str]:
    return _DEGREES["count" if _is_count(attribute) else attribute.scale, attribute.low_is_better]
