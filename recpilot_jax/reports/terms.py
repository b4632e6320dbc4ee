"""Splits an LLM's prose into typed terms, which the grounding check tests one by one."""

import re
from collections.abc import Iterator
from importlib import resources
from typing import Any, Literal, NamedTuple

from recpilot_jax.catalogue.attributes import CURRENCIES, Attribute, to_number
from recpilot_jax.reports.case import Case

Kind = Literal[
    "item", "bystander", "choice", "attribute", "figure", "grade", "degree", "word", "mark", "other"
]
"""The kinds of term. An item is a rival, a bystander any other item, and a mark punctuation."""
Names = dict[str, tuple[Kind, Any]]


class Term(NamedTuple):
    """A word, name, number or punctuation mark of a sentence."""

    kind: Kind
    text: str
    meaning: Any = None
    """What the term denotes: a rival's index, attributes, a number, a `Degree` or a word."""
    space: str = ""
    """The white space before the term."""


class Degree(NamedTuple):
    """The meaning of an adjective or adverb that compares items."""

    level: int
    """The degree of comparison: 0, 1 and 2 are as in cheap, cheaper and cheapest."""
    sign: int
    of_merit: bool = False
    """Whether a positive sign means better, as opposed to a larger number."""
    topic: frozenset[str] = frozenset()
    """Words that identify the attribute meant, one of which must be in its name."""


_PRICE, _NOISE = "price cost msrp rrp", "noise db"
_SIZE = "litres liters capacity volume size load settings"
_ADJECTIVES = (
    ("high higher highest, many more most", 1, ""),
    ("low lower lowest, few fewer fewest, little less least", -1, ""),
    ("large larger largest, big bigger biggest, roomy roomier roomiest, spacious", 1, _SIZE),
    ("small smaller smallest, compact", -1, _SIZE),
    ("cheap cheaper cheapest, affordable, inexpensive, budget-friendly", -1, _PRICE),
    ("pricey pricier priciest, expensive, costly", 1, _PRICE),
    ("quiet quieter quietest", -1, _NOISE),
    ("loud louder loudest, noisy noisier noisiest", 1, _NOISE),
    ("powerful", 1, "watts power"),
    ("fast faster fastest", 1, "spin speed"),
    ("light lighter lightest", -1, "weight"),
)
_MERITS = (
    ("good better best, great greater greatest, strong stronger strongest, right, solid", 1, ""),
    ("poor worse worst, weak weaker weakest", -1, ""),
    ("efficient, energy-efficient", 1, "energy efficiency kwh"),
)
DEGREES = {
    word: Degree(level, sign, table is _MERITS, frozenset(topic.split()))
    for table in (_ADJECTIVES, _MERITS)
    for families, sign, topic in table
    for family in families.split(", ")
    for level, word in enumerate(family.split())
} | dict.fromkeys(
    ("top", "first", "ideal", "perfect", "excellent", "leads", "wins", "recommend", "recommended"),
    Degree(2, 1, of_merit=True),
)
NEGATIONS = frozenset({"no", "not", "without", "lacks", "doesn't", "isn't", "don't"})
PRONOUNS = frozenset({"it", "it's", "its", "this"})
SHOPPER = frozenset({"you", "your", "you're"})
EVERYONE = frozenset({"all", "any", "every", "other", "others", "rest", "these", "them", "those"})
AGAINST = frozenset({"than", "compared", "versus"})
TURNS = frozenset({"while", "whereas"})
_PLAIN_WORDS, _PREFERENCE_WORDS = (
    frozenset(resources.files(__package__).joinpath(name).read_text().split())
    for name in ("plain_words.txt", "preference_words.txt")
)
OF_ITEMS = _PLAIN_WORDS | NEGATIONS | PRONOUNS | SHOPPER | EVERYONE | AGAINST | TURNS | {"only"}
OF_PREFERENCES = _PREFERENCE_WORDS | NEGATIONS | SHOPPER | {"than"}
_WORDS = OF_ITEMS | OF_PREFERENCES
_NUMBERS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_SYNONYMS = {
    "price": ("cost", "costs", "costing", "priced"),
    "litres": ("liters", "capacity"),
    "energy": ("efficiency", "energy efficiency", "energy rating"),
}
_GENERAL = (
    rf"(?P<figure>[{CURRENCIES}]?\d(?:[.,]?\d)*)(?![^\W_])|(?P<grade>[A-G]\+{{0,3}})(?![\w'+])"
    r"|(?P<word>[^\W_]+(?:['-][^\W_]+)*)|(?P<mark>[.,;:!()])|(?P<other>\S)"
)


def handle(rival: int) -> str:
    """Returns the name by which the LLM is told to call a rival, such as "Item 2"."""
    return f"Item {rival + 1}"


class Lexicon:
    """A tokeniser that knows the names of one case's items, attributes and values."""

    def __init__(self, case: Case, more: Names | None = None) -> None:
        self._exact: Names = {}
        self._folded: Names = {}
        for attribute in case.attributes:
            for name in _names_of(attribute, case):
                _, earlier = self._folded.get(name, (None, ()))
                self._folded[name] = "attribute", (*earlier, attribute)
        for kind in [case.kind.lower()] if case.kind else []:
            self._folded |= dict.fromkeys((kind, f"{kind}s"), ("word", "item"))
        for choice in _choices(case):
            is_ordinary = len(choice) < 3 or choice.lower() in _WORDS | DEGREES.keys()
            names = self._exact if is_ordinary else self._folded
            names[choice if is_ordinary else choice.lower()] = "choice", choice
        for rival, item in enumerate(case.rivals):
            self._folded[handle(rival).lower()] = "item", rival
            words = item.title.split()
            for start in (" ".join(words[:count]) for count in range(2, len(words))):
                if sum(other.title.startswith(start) for other in case.candidates) == 1:
                    self._exact[start] = "item", rival
            self._exact[item.title] = "item", rival
        for name, meaning in (more or {}).items():
            (self._folded if name.islower() else self._exact)[name] = meaning
        patterns = [(name, re.escape(name)) for name in self._exact]
        patterns += [(name, f"(?i:{re.escape(name)})") for name in self._folded]
        known = "|".join(pattern for _, pattern in sorted(patterns, key=lambda pair: -len(pair[0])))
        known = known or "(?!)"
        self._pattern = re.compile(rf"(\s*)(?:(?P<name>{known})(?![^\W_]|-\w)|{_GENERAL})")

    def sentences(self, text: str) -> Iterator[list[Term]]:
        """Yields each sentence of a text as a list of terms."""
        sentence: list[Term] = []
        for match in self._pattern.finditer(text.replace("\u2019", "'")):
            term = self._term(str(match.lastgroup), match[0].lstrip())
            sentence.append(term._replace(space=" " * bool(match[1])))
            if term.text in (".", "!", "?") and not match.string[match.end() :][:1].strip():
                yield sentence
                sentence = []
        if sentence:
            yield sentence

    def _term(self, group: str, text: str) -> Term:
        word = text.lower()
        if group == "name":
            kind, meaning = self._exact.get(text) or self._folded.get(word, ("other", None))
            return Term(kind, text, meaning)
        if group == "figure":
            is_decimal_comma = bool(re.search(r",\d{1,2}$", text))
            return Term("figure", text, to_number(text, is_decimal_comma))
        if group == "grade":
            return Term("grade", text, text)
        if word in _NUMBERS:
            return Term("figure", text, _NUMBERS.index(word) + 2)
        if word in DEGREES:
            return Term("degree", text, DEGREES[word])
        if group == "mark" or word in _WORDS:
            return Term("mark" if group == "mark" else "word", text, word)
        return Term("other", text)


def _names_of(attribute: Attribute, case: Case) -> set[str]:
    values = [item.values.get(attribute.name) for item in case.rivals]
    names = {attribute.name, attribute.label, attribute.label.replace(" ", "-")}
    names |= {value.unit for value in values if value and value.unit.isalpha()}
    if attribute.scale != "yes_no":
        names |= {word for word in attribute.words if word not in _WORDS and word not in DEGREES}
        names |= {other for word in attribute.words for other in _SYNONYMS.get(word, ())}
    names |= {name.removesuffix("s") for name in names} | {f"{name}s" for name in names}
    return {name for name in names if name not in _WORDS or name == attribute.label} - {""}


def _choices(case: Case) -> Iterator[str]:
    for attribute in case.attributes:
        for item in case.rivals if attribute.scale == "choice" else []:
            if value := item.values.get(attribute.name):
                yield from value.choices
