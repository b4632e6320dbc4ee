"""Checks that each figure, quotation and feature is said of the right item and attribute."""

import itertools
import re

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports.grounding.reading import Ids, Reading, Topic
from recpilot_jax.reports.grounding.references import Reference, check
from recpilot_jax.reports.grounding.vocabulary import VALUE

_OF_SPEAKERS = "review", "description", "popularity"
_OF_HISTORY = "bought", "viewed"


def check_values(reading: Reading) -> None:
    """Raises `Unsupported` for a reference in the wrong place, or a feature that an item lacks."""
    for place, own in reading.references.items():
        if own.kind == "gap":
            spoken = {*reading.subject(place), *reading.named, *reading.passage}
            check(set(own.ids) <= spoken, f"a difference between other items: {own.text}")
        elif own.ids and own.kind != "item":
            check(_is_owners(reading, place, own), f"another item's value: {own.text:.40}")
        if own.kind in ("value", "gap"):
            check(_is_named_rightly(reading, place, own), f"a value of something else: {own.text}")
    for topic in reading.topics:
        for attribute in topic.attributes:
            if attribute.scale == "yes_no" or topic.name in _OF_HISTORY:
                _check_feature(reading, topic, attribute)


def _is_owners(reading: Reading, place: int, value: Reference) -> bool:
    """Returns whether the items of which a reader would take a value to be said do have it."""
    text, words, (start, _) = reading.text, reading.words, reading.clause(place)

    def have_it(ids: Ids) -> bool:
        facts = [value.attribute and reading.sheet.fact(id, value.attribute) for id in ids]
        is_same = value.kind == "value" and all(fact and fact.text == value.text for fact in facts)
        return ids == value.ids or (bool(ids) and is_same)

    if not any(own.title for own in reading.sheet.entries.values() if own.id in value.ids):
        near = [own for at, own in reading.references.items() if reading.clause(at)[0] == start]
        return all(own.ids in (value.ids, ()) for own in near)  # A row of no item stands alone.
    if value.kind == "quote" and reading.mentions:
        nearest = min(reading.mentions, key=lambda own: (own.start > place, abs(own.start - place)))
        return nearest.ids == value.ids
    after = next((own for own in reading.mentions if own.start > place), None)
    if after and after.role == "owner" and VALUE not in text[place + 1 : after.start]:
        return have_it(after.ids)
    subject = reading.subject(place)
    if (pair := _paired(reading, place)) == "own":  # As in "from €5 to €7".
        return have_it(subject)
    if pair or words.ends("against", text[:place]):  # As in "€5 against €7".
        return any(have_it((id,)) for id in {*reading.named, *reading.passage} - {*subject})
    alike = [at for at, own in reading.references.items() if own.attribute == value.attribute]
    if len(subject) > 1 and len(alike) == len(subject):  # As in "A and B cost €5 and €7".
        return have_it((subject[alike.index(place)],))
    if value.attribute and value.attribute.scale == "choice" and alike[1:] and not reading.named:
        return True  # As in "fridges from X and Y".
    before = next((own for own in reversed(reading.mentions) if own.end <= place), None)
    if before and before.role == "object":
        between = text[before.end : place].strip()
        if between == "(" and len([at for at in alike if at >= place]) == 1:
            return have_it(before.ids)
        if words["nearby"].fullmatch(between) and have_it(before.ids):
            return True
    is_denied = value.kind == "value" and reading.says("negation", max(start, place - 16), place)
    return have_it(subject) and not is_denied


def _paired(reading: Reading, place: int) -> str | None:
    """Returns `own` or `other` for each of two values that are set side by side with no names."""
    alike = [at for at, own in reading.references.items() if own.kind == "value"]
    for first, second in itertools.pairwise(alike):
        is_pair = reading.words["to"].fullmatch(reading.text, first + 2, second - 1)
        if is_pair and place in (first, second):
            is_change = reading.words.ends("from", reading.text[:first])
            return "own" if (place == second) == is_change else "other"
    return None


def _is_named_rightly(reading: Reading, place: int, value: Reference) -> bool:
    """Returns whether the words around a value call it what it is."""
    text, words = reading.text, reading.words
    attribute, (start, _) = value.attribute, reading.clause(place)
    if not attribute or attribute in reading.sheet.computed:
        return True
    topics = [own for own in reading.topics if own.name not in _OF_SPEAKERS]
    if unit := next((own for own in topics if reading.follows(own, place)), None):
        return attribute in unit.attributes or attribute.scale == "choice"
    if attribute.is_price and words.ends("price_after", text[:place]):
        return True
    since = max(start, text.rfind(VALUE, 0, place))
    if near := [t for t in topics if since <= t.start < place and not reading.follows(t, since)]:
        is_clear = len(text[near[-1].end : place].split()) < 4
        if is_clear and not any(attribute in own.attributes for own in near):
            return attribute.scale == "choice" and not near[-1].attributes
    is_bare_number = attribute.scale == "number" and not (value.unit or attribute.is_price)
    if is_bare_number and not any(attribute in own.attributes for own in reading.topics):
        return False
    after = re.match(r" ([^\W\d_]+s)\b", text[place + 1 :])
    is_named = any(words["owner"].fullmatch(text[topic.end : place].strip()) for topic in near)
    is_counted = is_bare_number and after and not (is_named or words["common"].match(after[1]))
    return not is_counted or any(own.name in _OF_HISTORY for own in reading.topics)


def _check_feature(reading: Reading, topic: Topic, attribute: Attribute) -> None:
    """Checks a yes-or-no attribute for the subject, and for any item that is set beside it."""

    def has(id: str) -> bool | None:
        fact = reading.sheet.fact(id, attribute)
        return None if fact is None or fact.number is None else bool(fact.number)

    start, end = reading.clause(topic.start)
    subject, fault = reading.subject(topic.start), f"a wrong feature: {attribute.label}"
    without = reading.words["without"].search(reading.text, topic.end, end)
    until = without.start() if without else end
    is_denied = reading.says("negation", start, until) or reading.says("nobody", start, end)
    if reading.is_masked(start, end) or reading.says("wondering", 0, topic.start):
        return  # As in "if it matters more to you than X".
    if topic.name in _OF_HISTORY:
        is_denied = bool(reading.words["negation"].search(reading.text, start, topic.end))
        later = [own.ids for own in reading.mentions if topic.end <= own.start < end]
        subject = later[0] if later else subject
    elif reading.says("others", start, topic.start) or reading.says("nobody", start, topic.start):
        subject = tuple(id for id in reading.sheet.compared if id not in subject)
    check(subject and all(has(id) == (not is_denied) for id in subject), fault)
    for other in reading.mentions if attribute.scale == "yes_no" else ():
        first, last = reading.clause(other.start)
        if set(other.ids) <= set(subject) or any(first <= t.start < last for t in reading.topics):
            continue
        if reading.says("unlike", first, other.start):
            check(all(has(id) == is_denied for id in other.ids), fault)
        elif reading.says("negation", other.end, last):
            check(all(has(id) is False for id in other.ids), fault)
        elif reading.says("likewise", first, last):
            check(all(has(id) == (not is_denied) for id in other.ids), fault)
