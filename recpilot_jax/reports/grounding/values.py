"""Checks that an LLM's sentence gives each value and feature to the right item and attribute."""

import itertools
import re

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports.grounding.parsing import OPPOSITE, Ids, ParsedSentence, Topic
from recpilot_jax.reports.grounding.references import Reference, check
from recpilot_jax.reports.grounding.vocabulary import VALUE

_OF_SPEAKERS = "review", "description", "popularity"
_OF_HISTORY = "bought", "viewed"


def check_values(parsed: ParsedSentence) -> None:
    """Raises `Unsupported` if an LLM's sentence gives an item a value or feature that it lacks."""
    for place, ref in parsed.references.items():
        if ref.kind == "gap":
            spoken = {*parsed.subject(place), *parsed.named, *parsed.passage}
            check(set(ref.ids) <= spoken, f"a difference between other items: {ref.text}")
        elif ref.ids and ref.kind != "item":
            check(_is_owners(parsed, place, ref), f"another item's value: {ref.text:.40}")
        if ref.kind in ("value", "gap"):
            check(_is_named_rightly(parsed, place, ref), f"a value of something else: {ref.text}")
    for topic in parsed.topics:
        for attribute in topic.attributes:
            if attribute.scale == "yes_no" or topic.name in _OF_HISTORY:
                _check_feature(parsed, topic, attribute)


def _is_owners(parsed: ParsedSentence, place: int, value: Reference) -> bool:
    """Returns whether the items that a reader would attribute a value to really have that value."""
    text, words, (start, _) = parsed.text, parsed.words, parsed.clause(place)

    def have_it(ids: Ids) -> bool:
        facts = [value.attribute and parsed.sheet.fact(id, value.attribute) for id in ids]
        is_same = value.kind == "value" and all(fact and fact.text == value.text for fact in facts)
        return ids == value.ids or (bool(ids) and is_same)

    if not any(e.title for e in parsed.sheet.entries.values() if e.id in value.ids):
        near = [ref for at, ref in parsed.references.items() if parsed.clause(at)[0] == start]
        return all(ref.ids in (value.ids, ()) for ref in near)  # A row of no item stands alone.
    if value.kind == "quote" and parsed.mentions:
        nearest = min(parsed.mentions, key=lambda m: (m.start > place, abs(m.start - place)))
        return nearest.ids == value.ids
    after = next((m for m in parsed.mentions if m.start > place), None)
    if after and after.role == "owner" and VALUE not in text[place + 1 : after.start]:
        return have_it(after.ids)
    subject = parsed.subject(place)
    if (pair := _paired(parsed, place)) == "own":  # As in "from €5 to €7".
        return have_it(subject)
    if pair or words.ends("against", text[:place]):  # As in "€5 against €7".
        return any(have_it((id,)) for id in {*parsed.named, *parsed.passage} - {*subject})
    alike = [at for at, ref in parsed.references.items() if ref.attribute == value.attribute]
    if len(subject) > 1 and len(alike) == len(subject):  # As in "A and B cost €5 and €7".
        return have_it((subject[alike.index(place)],))
    if value.attribute and value.attribute.scale == "choice" and alike[1:] and not parsed.named:
        return True  # As in "fridges from X and Y".
    before = next((m for m in reversed(parsed.mentions) if m.end <= place), None)
    if before and before.role == "object":
        between = text[before.end : place].strip()
        if between == "(" and len([at for at in alike if at >= place]) == 1:
            return have_it(before.ids)
        if words["nearby"].fullmatch(between) and have_it(before.ids):
            return True
    is_denied = value.kind == "value" and parsed.says("negation", max(start, place - 16), place)
    return have_it(subject) and not is_denied


def _paired(parsed: ParsedSentence, place: int) -> str | None:
    """For a value in "from X to Y", returns `own` if it is the sentence subject's, else `other`."""
    alike = [at for at, ref in parsed.references.items() if ref.kind == "value"]
    for first, second in itertools.pairwise(alike):
        is_pair = parsed.words["to"].fullmatch(parsed.text, first + 2, second - 1)
        if is_pair and place in (first, second):
            is_change = parsed.words.ends("from", parsed.text[:first])
            return "own" if (place == second) == is_change else "other"
    return None


def _is_named_rightly(parsed: ParsedSentence, place: int, value: Reference) -> bool:
    """Returns whether the words around a value name its attribute, and not another one."""
    text, words = parsed.text, parsed.words
    attribute, (start, _) = value.attribute, parsed.clause(place)
    if not attribute or attribute in parsed.sheet.computed:
        return True
    topics = [topic for topic in parsed.topics if topic.name not in _OF_SPEAKERS]
    if unit := next((topic for topic in topics if parsed.follows(topic, place)), None):
        return attribute in unit.attributes or attribute.scale == "choice"
    if attribute.is_price and words.ends("price_after", text[:place]):
        return True
    since = max(start, text.rfind(VALUE, 0, place))
    if near := [t for t in topics if since <= t.start < place and not parsed.follows(t, since)]:
        is_clear = len(text[near[-1].end : place].split()) < 4
        if is_clear and not any(attribute in topic.attributes for topic in near):
            return attribute.scale == "choice" and not near[-1].attributes
    is_bare_number = attribute.scale == "number" and not (value.unit or attribute.is_price)
    if is_bare_number and not any(attribute in topic.attributes for topic in parsed.topics):
        return False
    after = re.match(r" ([^\W\d_]+s)\b", text[place + 1 :])
    is_named = any(words["owner"].fullmatch(text[topic.end : place].strip()) for topic in near)
    is_counted = is_bare_number and after and not (is_named or words["common"].match(after[1]))
    return not is_counted or any(t.name in _OF_HISTORY for t in parsed.topics)


def _check_feature(parsed: ParsedSentence, topic: Topic, attribute: Attribute) -> None:
    """Verifies that items have or lack a yes-or-no attribute, as an LLM's clause says they do."""

    def has(id: str) -> bool | None:
        fact = parsed.sheet.fact(id, attribute)
        is_known = fact and fact.number is not None
        return bool(fact.number) != (topic.name == OPPOSITE) if fact and is_known else None

    start, end = parsed.clause(topic.start)
    subject, fault = parsed.subject(topic.start), f"a wrong feature: {attribute.label}"
    without = parsed.words["without"].search(parsed.text, topic.end, end)
    until = without.start() if without else end
    is_denied = parsed.says("negation", start, until) or parsed.says("nobody", start, end)
    if parsed.is_harmless(start, end) or parsed.says("wondering", 0, topic.start):
        return  # As in "if it matters more to you than X".
    if topic.name in _OF_HISTORY:
        is_denied = bool(parsed.words["negation"].search(parsed.text, start, topic.end))
        later = [m.ids for m in parsed.mentions if topic.end <= m.start < end]
        subject = later[0] if later else subject
    elif parsed.says("others", start, topic.start) or parsed.says("nobody", start, topic.start):
        subject = tuple(id for id in parsed.sheet.compared if id not in subject)
    check(subject and all(has(id) == (not is_denied) for id in subject), fault)
    for other in parsed.mentions if attribute.scale == "yes_no" else ():
        first, last = parsed.clause(other.start)
        if set(other.ids) <= set(subject) or any(first <= t.start < last for t in parsed.topics):
            continue
        if parsed.says("unlike", first, other.start):
            check(all(has(id) == is_denied for id in other.ids), fault)
        elif parsed.says("negation", other.end, last):
            check(all(has(id) is False for id in other.ids), fault)
        elif parsed.says("likewise", first, last):
            check(all(has(id) == (not is_denied) for id in other.ids), fault)
