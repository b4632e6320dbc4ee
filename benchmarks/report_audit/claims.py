"""Verifies the phrases that set an item against others, such as "a lower price"."""

import re

from report_audit.case import Case
from report_audit.shop import LESS_IS_BETTER, amount

FEATURES = {
    "frost-free cooling": "frost_free",
    "a heat pump": "heat_pump",
    "a self-cleaning function": "self_cleaning",
    "a cordless design": "cordless",
}


def parts(text: str) -> list[str]:
    """Splits a list of phrases."""
    return re.split(r"(?:,? and|,) (?=(?:the|an?|more|higher|lower|frost-free) )", text)


def quality(case: Case, phrase: str) -> str:
    """Returns the column of "a lower price" or "most doors", if the phrase points the right way."""
    if phrase in FEATURES:
        return FEATURES[phrase]
    if phrase.lower().endswith(("largest capacity", "larger capacity")):
        return "litres"
    word, _, noun = re.sub(r"^(an?|the) ", "", phrase.lower()).partition(" ")
    upwards = ("better", "best", "more", "most", "higher", "highest")
    if word not in (("lower", "lowest") if case.column(noun) in LESS_IS_BETTER else upwards):
        raise KeyError(phrase)
    return case.column(noun)


def category_value(case: Case, phrase: str) -> tuple[str, str] | None:
    """Returns the column and the value in a phrase such as "the brand Brulo", or else None."""
    found = re.fullmatch(r"the (brand|genre|department|package size) (.+)", phrase)
    found = found or re.fullmatch(r"a ([a-z ]+) that you favour \((.+)\)", phrase)
    return (case.column(found[1]), found[2]) if found else None


def beats(case: Case, item: str, other: str, phrase: str, *values: str) -> bool:
    """Says whether an item has an advantage over another, with any values that are quoted."""
    shop = case.shop
    if liked := category_value(case, phrase):
        return shop.has(item, *liked) and not shop.has(other, *liked)
    if phrase == "a listed price":
        return bool(amount(shop.cell(item, "price"))) and not amount(shop.cell(other, "price"))
    column = quality(case, phrase)
    quoted = all(shop.shows(x, column, v) for x, v in zip((item, other), values, strict=False))
    return quoted and column in shop.advantages(item, other)


def beats_most(case: Case, item: str, phrase: str) -> bool:
    """Says whether an item beats over half of the comparable items of its kind."""
    shop, column = case.shop, quality(case, phrase)
    leads = [
        shop.lead(item, other, column) for other in shop.kinds[shop.kind(item)] if other != item
    ]
    return sum(1 if lead > 0 else -1 for lead in leads if lead is not None) > 0


def is_best(case: Case, item: str, column: str) -> bool:
    """Says whether an item has a value in a column, and no compared item has a better one."""
    beaten = any((case.shop.lead(other, item, column) or 0) > 0 for other in case.compared)
    return bool(amount(case.shop.cell(item, column))) and not beaten


def superlative(case: Case, item: str, phrase: str) -> bool:
    """Verifies "the lowest price here (€5.00, tied)", which must admit ties and missing values."""
    if phrase in FEATURES:
        return case.shop.has(item, quality(case, phrase), "yes")
    found = re.fullmatch(
        r"(.+?)(?: here|( of those here that can be compared)) \((.+?)(, tied)?\)", phrase
    )
    if not found:
        raise KeyError(phrase)
    column = quality(case, found[1])
    leads = [case.shop.lead(item, other, column) for other in case.compared if other != item]
    hedged = (bool(found[2]), bool(found[4])) == (None in leads, 0 in leads)
    return hedged and is_best(case, item, column) and case.shop.shows(item, column, found[3])
