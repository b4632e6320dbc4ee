"""Rejects a sentence in which the LLM typed a figure, name or quotation, not a placeholder."""

import re
import unicodedata

from recpilot_jax.reports.grounding.references import check
from recpilot_jax.reports.grounding.sheet import FactSheet
from recpilot_jax.reports.grounding.vocabulary import ITEM, LABEL, VALUE, Vocabulary, pattern

_QUOTATION = re.compile(r"""["“”„«»`]|(?<![\w\ue000-\ue002])['\u2018]""")
_MARKUP = re.compile(r"[{}<>\[\]\\|@#*=+%]|://|\w\.\w")
_WORD = re.compile(r"[^\W\d_]+")


def check_no_literals(text: str, sheet: FactSheet, words: Vocabulary) -> None:
    """Raises `Unsupported` if an LLM typed a figure, name or quotation instead of a placeholder."""
    for sign in set(text) - {ITEM, VALUE, LABEL}:
        kind = unicodedata.category(sign)
        check(kind[0] != "N" and kind != "Sc", f"a bare figure: {sign}")
        is_latin = kind[0] != "L" or "LATIN" in unicodedata.name(sign, "")
        check(is_latin and kind[0] not in "SC", f"a bare name or sign: {sign}")
    if found := words["number"].search(text):
        check(False, f"a bare figure: {found[0]}")
    check(not _QUOTATION.search(text), "a bare quotation")
    check(not _MARKUP.search(text), "markup or an address")
    if found := _names(sheet).search(text):
        check(False, f"a bare name: {found[0]:.40}")
    labels = " ".join(f"{a.unit} {sheet.language.label(a)}" for a in sheet.attributes.values())
    for word in _WORD.finditer(text):
        is_allowed = word[0].islower() or word[0] in ("I", *labels.split())
        is_allowed |= len(word[0]) < 4 and any(t.fullmatch(word[0]) for t in words.topics.values())
        check(is_allowed or _only_starts(word, words), f"a bare name: {word[0]:.40}")


def _names(sheet: FactSheet) -> re.Pattern[str]:
    """Returns a case-insensitive pattern of the items' titles and values such as brands."""
    names = {entry.title for entry in sheet.entries.values()}
    for fact in (fact for entry in sheet.entries.values() for fact in entry.facts.values()):
        if fact.attribute.scale == "choice" and not fact.source:
            names.update(fact.text.split(", "))
    kept = (name for name in names if len(name) > 3 and name != sheet.kind)
    return pattern("|".join(sorted(map(re.escape, kept))).replace("<", r"\x3c") or "(?!)")


def _only_starts(word: re.Match[str], words: Vocabulary) -> bool:
    """Returns whether a word has a capital only because it starts a sentence.

    An unknown word counts as a name if a verb or another unknown word follows it.
    """
    before, after = word.string[: word.start()].rstrip(" ¿¡"), word.string[word.end() :]
    if (before and before[-1] not in ".!?") or word[0] != word[0].capitalize():
        return False
    if word.string[: word.start()].endswith("¿"):  # A question opens with a verb.
        return True
    is_odd = _WORD.match(after := after.lstrip()) and not words["common"].match(after)
    is_subject = is_odd or words["verb"].match(after) or after.startswith("'s")
    return not is_subject or words.knows(word[0])
