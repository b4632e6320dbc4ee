"""Parses a shopper's instruction, such as "less horror", and makes a recommender follow it."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from recpilot_jax.catalogue.attributes import CURRENCIES, Attribute, to_number
from recpilot_jax.simulation.recommenders.base import PageRecommender, Request
from recpilot_jax.simulation.world import Numbers, World

Mask = Bool[np.ndarray, "items"]

_AGAINST = re.compile(
    r"\b(?:less|fewer|no|not|nothing|don'?t|never|without|stop|skip|enough|too|(?:tired|sick) of"
    r"|dislike|hate|avoid|except|bor(?:ing|ed)|dull|instead of|rather than)\b"
)
_PLAINER = {
    r"(?:anything|everything|all) but": "no",
    r"not enough|too few|too little": "more",
    r"less expensive|too expensive|cheaper(?! than)": "lower price",
    r"more expensive|dearer|pricier": "higher price",
}
_CLAUSE_START = re.compile(
    r"[.,;!?]|\b(?:and|but|so)\b|(?=\b(?:instead of|rather than|except|without)\b)"
    r"|(?<=>) (?=(?:more|less|no|not)\b)"
)
_BARE = re.compile(r"(?:<\d+>|or|please|\W)*")
_BELOW, _ABOVE = "under|below|(?:less|fewer|cheaper) than", "over|above|more than"
_LOWER, _HIGHER = "lower|less|fewer|smaller", "higher|more|larger|bigger|better"
DEEPEST = 100
"""The list length requested under a shopper's instruction, in case `allow` is ignored."""


class Constraints:
    """Parses shoppers' instructions, such as "less horror, under $20", into item masks by rules."""

    def __init__(self, world: World) -> None:
        self._world, self._tagged = world, dict[str, Numbers]()
        for tag, items in world.tagged.items():
            for spelling in _spellings(tag.value.casefold()):
                self._tagged.setdefault(spelling, items)
        attributes = world.catalogue.attributes.values() if world.catalogue else []
        self._ordered = {a.label: a for a in attributes if a.scale != "choice"}
        if price := next((a for a in attributes if a.is_price), None):
            self._ordered.setdefault("price", price)
        label = _any_of(list(self._ordered))
        self._features = [name for name, a in self._ordered.items() if a.scale == "yes_no"]
        self._names = re.compile(_any_of([*self._tagged, *self._features]))
        self._bounds = re.compile(
            rf"(?:(?P<before>{label}) (?:of |is )?)?(?P<denied>\b(?:no|not|nothing) )?"
            rf"\b(?:(?P<below>{_BELOW})|{_ABOVE}) [{CURRENCIES}]?(?P<figure>\d+(?:[.,]\d+)*)"
            rf"(?: ?(?P<after>{label}))?"
        )
        self._degrees = re.compile(rf"\b(?:(?P<lower>{_LOWER})|{_HIGHER}) (?P<label>{label})")
        self._numbers = functools.cache(self._read_numbers)

    def read(self, instruction: str, page: Sequence[int]) -> Mask | None:
        """Masks the items that meet an instruction. None means none does, or it cannot be parsed.

        `page` is what the shopper last saw, which "cheaper" and the like are measured against.
        """
        text = instruction[:1000].casefold().replace("\u2019", "'").replace("<", " ")
        for words, plainer in _PLAINER.items():
            text = re.sub(rf"\b(?:{words})\b", plainer, text)
        masks = [self._bounded(said) for said in self._bounds.finditer(text)]
        text = self._bounds.sub(",", text)
        masks += [self._beyond(said, page) for said in self._degrees.finditer(text)]
        masks += self._named(self._degrees.sub(",", text))
        found = [mask for mask in masks if mask is not None]
        meeting = np.logical_and.reduce(found) if found else None
        return meeting if meeting is not None and meeting.any() else None

    def _named(self, text: str) -> list[Mask]:
        """Returns item masks for the tags and yes/no attributes that `text` wants or rejects."""
        names, places = self._names.findall(text), iter(range(len(text)))
        clauses = _CLAUSE_START.split(self._names.sub(lambda _: f"<{next(places)}>", text))
        wanted, unwanted = np.zeros((2, len(self._world.item_ids)), bool)
        masks, clauses = [], [clause for clause in clauses if "<" in clause]
        # A clause with only names takes its polarity from the clause before, or else the next.
        worded = [clause for clause in clauses if not _BARE.fullmatch(clause)]
        is_against = bool(worded and _AGAINST.search(worded[0]) and worded[0].strip()[0] == "<")
        for clause in clauses:
            is_against = bool(_AGAINST.search(clause)) if clause in worded else is_against
            for name in (names[int(place)] for place in re.findall(r"<(\d+)>", clause)):
                if name in self._tagged:
                    (unwanted if is_against else wanted)[self._tagged[name]] = True
                else:
                    masks.append(self._numbers(self._ordered[name]) == (not is_against))
        return masks + [(wanted | ~wanted.any()) & ~unwanted] * bool((wanted | unwanted).any())

    def _bounded(self, said: re.Match[str]) -> Mask | None:
        """Returns the item mask for a regex match such as "under 20", by default on the price."""
        attribute = self._ordered.get(said["before"] or said["after"] or "price")
        if not attribute or (figure := to_number(said["figure"])) is None:
            return None
        excess = (self._numbers(attribute) - figure) * (-1 if said["below"] else 1)
        return excess <= 0 if said["denied"] else excess > 0

    def _beyond(self, said: re.Match[str], page: Sequence[int]) -> Mask | None:
        """Returns the item mask for a match such as "lower price", against `page`'s median."""
        numbers = self._numbers(self._ordered[said["label"]])
        if said["label"] in self._features:
            return numbers == (not said["lower"])
        shown = [numbers[item] for item in page if item >= 0 and not np.isnan(numbers[item])]
        compare = np.less if said["lower"] else np.greater
        return compare(numbers, np.median(shown)) if shown else None

    def _read_numbers(self, attribute: Attribute) -> Float[np.ndarray, "items"]:
        numbers = np.full(len(self._world.item_ids), np.nan)
        for place, item in self._world.listed_items().items():
            if (value := item.values.get(attribute.name)) and value.number is not None:
                numbers[place] = value.number
        return numbers


def _any_of(names: list[str]) -> str:
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return rf"(?<!\w)(?:{longest_first})(?!\w)"


def _spellings(value: str) -> list[str]:
    """Returns the singular and plural spellings of a tag such as a genre, if over one letter."""
    forms = value, f"{value}s", value.removesuffix("s"), re.sub("y$", "ies", value)
    return [form for form in (*forms, value.replace("-", " ")) if len(form) > 1]


@dataclasses.dataclass(frozen=True)
class Following:
    """Wraps a recommender, and filters its lists by shoppers' instructions such as "less horror".

    If no unseen item meets an instruction, the recommender's own list is kept.
    """

    inner: PageRecommender
    constraints: Constraints

    def recommend(self, requests: Sequence[Request]) -> list[list[str]]:
        asked = list(map(self._narrowed, requests))
        return list(map(_meeting, asked, self.inner.recommend(asked)))

    def _narrowed(self, request: Request) -> Request:
        if not request.instruction:
            return request
        mask = self.constraints.read(request.instruction, request.complained_of)
        if mask is None or mask.sum() == mask[list(request.seen)].sum():
            return request
        return dataclasses.replace(request, permitted=mask, k=DEEPEST)


def _meeting(request: Request, items: Sequence[str]) -> list[str]:
    """Keeps the ids that `request.permitted` allows, and unknown ones, to be reported later."""
    if (permitted := request.permitted) is None:
        return list(items)
    numbers = request.world.item_numbers
    kept = [item for item in items if item not in numbers or permitted[numbers[item]]]
    return kept or list(items)
