"""The word patterns that spot figures, comparisons and attributes when an LLM is fact-checked.

Each language's patterns are in a TOML file in this folder.
"""

import functools
import re
import tomllib
from collections.abc import Iterable
from importlib import resources
from typing import Any, NamedTuple

from recpilot_jax.catalogue.attributes import Attribute

ITEM, VALUE, LABEL = "\ue000", "\ue001", "\ue002"
"""The characters that replace an LLM's placeholders. Regexes write <item>, <value> or <label>."""
_COLUMNS = {
    "running": "kwh consumption running yearly annual energy efficiency consumo",
    "energy": "energy efficiency kwh consumption energética",
    "size": "litres liters capacity volume size load settings litros capacidad tamaño carga",
    "battery": "battery autonomía runtime batería",
    "memory": "memory ram memoria",
    "noise": "noise db ruido",
    "weight": "weight peso",
    "power": "watts power wattage potencia",
    "speed": "spin speed rpm velocidad",
    "rating": "rating stars valoración",
    "reviews": "reviews ratings",
    "brand": "brand maker manufacturer marca",
    "delivery": "delivery shipping envío",
    "warranty": "warranty guarantee garantía",
    "frost": "frost",
    "popularity": "buyers",
}

_NAMES = {"review": "review", "description": "description"}
_NAMES |= {"bought": "times_bought", "viewed": "times_viewed"}


class Degree(NamedTuple):
    """Words that compare, such as "cheaper", "the same" or "beats"."""

    pattern: re.Pattern[str]
    level: str
    """The degree: `plain` (cheap), `more` (cheaper), `most`, `as` (as cheap), `same` or `only`."""
    sign: int
    topic: str
    is_quality: bool
    """Whether the word ranks by quality, as "better" does, and not by amount, as "higher" does."""


class Vocabulary:
    """One language's word patterns, which are looked up by class, as in `words["negation"]`."""

    def __init__(self, language: str) -> None:
        file = resources.files(__package__) / f"{language}.toml"
        table = tomllib.loads(file.read_text("utf-8"))
        self._sources: dict[str, str] = table["words"]
        self.topics = {name: pattern(words) for name, words in table["topics"].items()}
        self.degrees = [
            Degree(pattern(words), level, sign, degree.get("topic", ""), "merit" in degree)
            for degree in table["degrees"]
            for level, words, sign in _forms(degree, table["adverbs"])
        ]

    def __getitem__(self, name: str) -> re.Pattern[str]:
        return pattern(self._sources[name])

    def knows(self, word: str) -> bool:
        """Returns whether a word is a function word, an attribute's name or one like "cheaper"."""
        known = self["common"], *self.topics.values(), *(degree.pattern for degree in self.degrees)
        return any(words.fullmatch(word) for words in known)

    def ends(self, name: str, text: str) -> bool:
        """Returns whether `text` ends in words of the class `name`, ignoring a final article."""
        words = f"(?:{self._sources[name]})(?: (?:{self._sources['article']}))?"
        return bool(pattern(rf"{words}\s*$").search(text))


vocabulary = functools.cache(Vocabulary)


@functools.lru_cache(2048)
def pattern(words: str) -> re.Pattern[str]:
    """Compiles a regex that matches whole words in any case. Its line breaks are ignored."""
    source = re.sub(r"\n\s*", "", words)
    for name, sign in {"item": ITEM, "value": VALUE, "label": LABEL}.items():
        source = source.replace(f"<{name}>", sign)
    return re.compile(rf"(?:(?<!\w)|(?!\w))(?:{source})(?:(?!\w)|(?<!\w))", re.I)


def of_topic(topic: str, attributes: Iterable[Attribute]) -> set[Attribute]:
    """Returns the attributes that a topic such as "size" or "noise" can refer to."""
    if topic == "price":
        return {a for a in attributes if a.is_item_price}
    if topic in _NAMES:
        return {a for a in attributes if a.name == _NAMES[topic]}
    named = {a for a in attributes if set(_COLUMNS[topic].split()) & set(a.words)}
    return {a for a in named if (a.scale == "yes_no") == (topic == "frost")}


def _forms(degree: dict[str, Any], adverbs: dict[str, str]) -> list[tuple[str, str, int]]:
    """Returns (degree, regex, sign) for each form of an adjective: cheap, cheaper, cheapest."""
    sign, levels = degree.get("sign", 1), ("more", "most", "same", "only")
    forms = [(level, degree[level], sign) for level in levels if level in degree]
    if plain := degree.get("plain"):
        for adverb, words in adverbs.items():
            level = {"less": "more", "least": "most"}.get(adverb, adverb)
            forms.append((level, f"(?:{words}) (?:{plain})", sign if level == adverb else -sign))
        forms.append(("plain", plain, sign))
    return forms
