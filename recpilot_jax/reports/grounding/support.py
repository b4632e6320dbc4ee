"""Rejects a sentence with a word or a clause that its sources do not support.

A claim that an LLM invents either needs a word of its own, such as "fireproof", or is a clause of
everyday words with no checked fact in it, such as "we always have it". So this check lists what may
be said, and needs no list of what may not.
"""

import re

from recpilot_jax.reports.grounding.parsing import ParsedSentence
from recpilot_jax.reports.grounding.references import Masked, check

_WORD = re.compile(r"[^\W\d_]+")
STEM = 5
"""A word counts as one of the sources' if its first letters, this many, are the same."""
MOST_ECHOES = 1
"""A sentence may name its quotation's subject in this many of that quotation's words."""
LONGEST_LINK = 1
"""A clause such as "in return", with this many words besides linking ones, claims nothing."""


def check_support(sentence: Masked, parsed: ParsedSentence) -> None:
    """Raises `Unsupported` for a word or clause that could claim more than the sources do."""
    _check_words(sentence, parsed)
    has_a_fact = _has_a_fact(parsed, 0, len(parsed.text))
    for start, end in parsed.clauses():
        is_advice = parsed.is_harmless(start, end) or any(
            parsed.says(name, start, end) for name in ("choosing", "wondering", "praise")
        )
        is_sound = is_advice or _has_a_fact(parsed, start, end)
        is_sound |= _is_a_link(parsed, start, end) and (has_a_fact or start > 0)
        check(is_sound, "a clause with neither a fact nor advice")


def _is_a_link(parsed: ParsedSentence, start: int, end: int) -> bool:
    """Says whether a clause only joins others or names a topic: "unlike B", "as for noise"."""
    text = parsed.text[start:end]
    words = _WORD.finditer(parsed.text, start, end)
    unnamed = (x[0] for x in words if not any(t.start <= x.start() < t.end for t in parsed.topics))
    others = _WORD.findall(parsed.words["link"].sub("", " ".join(unnamed)))
    if any(start <= m.start < end and m.role == "subject" for m in parsed.mentions):
        return not others
    if not parsed.text[end:].strip(".!? "):
        return not others  # A last word can change the fact before it, as in "€5, used".
    is_opening = not start and parsed.words["opening"].match(text) and parsed.text[end] == ","
    return bool(is_opening) or len(others) <= LONGEST_LINK


def _check_words(sentence: Masked, parsed: ParsedSentence) -> None:
    sheet, words = parsed.sheet, parsed.words
    attributes = sheet.attributes.values()
    names = [f"{' '.join(x.words)} {x.unit} {sheet.language.label(x)}" for x in attributes]
    quoted = [own.text for own in sentence.references.values() if own.kind == "quote"]
    allowed = [*(degree.pattern for degree in words.degrees), words["advice"]]
    spans = [found.span() for own in allowed for found in own.finditer(sentence.text)]
    spans += [topic[:2] for topic in parsed.topics if topic.attributes]
    named, echoes = _stems([*names, sheet.kind or ""]), 0
    for word in _WORD.finditer(sentence.text):
        is_covered = any(start <= word.start() and word.end() <= end for start, end in spans)
        if not is_covered and not _stems([word[0]]) <= named:
            check(_stems([word[0]]) <= _stems(quoted), f"a word that no source has: {word[0]:.40}")
            check((echoes := echoes + 1) <= MOST_ECHOES, "a quotation that is also retold")


def _has_a_fact(parsed: ParsedSentence, start: int, end: int) -> bool:
    """Says whether a clause has a value, a feature or a comparison, which other checks verify.

    Neither "its price will change" nor "it takes longer to come" has one: the first compares
    nothing, and the second names no attribute.
    """
    text, words = parsed.text[start:end], parsed.words
    references = (x for at, x in parsed.references.items() if start <= at < end)
    named = [x for topic in parsed.topics if start <= topic.start < end for x in topic.attributes]
    if any(x.kind in ("value", "gap", "quote") for x in references):
        return True
    if any(x.scale not in ("number", "grade") or x.name.startswith("times_") for x in named):
        return True
    for degree in words.degrees:
        if found := degree.pattern.search(text):
            is_open = _WORD.search(words["link"].sub("", text[found.end() :]))
            if degree.topic or named or (degree.level != "plain" and not is_open):
                return True
    return False


def _stems(texts: list[str]) -> set[str]:
    return {word.casefold().removesuffix("s")[:STEM] for word in _WORD.findall(" ".join(texts))}
