"""Turns a true sentence into a false one. Each change is false by the catalogue's own rows."""

import random
import re
from collections.abc import Callable, Iterator

from recpilot_jax.reports.case import Case

_OPPOSITES = {"lowest": "highest", "cheapest": "most expensive", "most": "fewest"}
_OPPOSITES |= {"highest": "lowest", "quietest": "loudest", "best energy": "worst energy"}
_INVENTED = ("a five-year warranty", "free delivery", "a steel finish", "Wi-Fi", "4.8 stars")
Change = Callable[[str, Case, int], Iterator[str]]


def _own_figures(sentence: str, case: Case, pick: int) -> Iterator[tuple[str, re.Match[str]]]:
    item = case.rivals[pick]
    masked = sentence.replace(item.title, "_" * len(item.title))
    for name, value in item.values.items():
        figure = re.escape(value.text.split()[0])
        is_alone = [other.number for other in item.values.values()].count(value.number) == 1
        if is_alone and (match := re.search(rf"(?<![\w.]){figure}(?![\w]|\.\d)", masked)):
            yield name, match


def a_rivals_value(sentence: str, case: Case, pick: int) -> Iterator[str]:
    own = case.rivals[pick].values
    for name, match in _own_figures(sentence, case, pick):
        for value in (rival.values.get(name) for rival in case.rivals):
            if value and value.number != own[name].number:
                yield sentence[: match.start()] + value.text.split()[0] + sentence[match.end() :]


def a_made_up_figure(sentence: str, case: Case, pick: int) -> Iterator[str]:
    for _, match in _own_figures(sentence, case, pick):
        for wrong in (f"1{match[0]}", f"{match[0]}0") if match[0].isdigit() else ():
            yield sentence[: match.start()] + wrong + sentence[match.end() :]


def another_item(sentence: str, case: Case, pick: int) -> Iterator[str]:
    item = case.rivals[pick]
    if item.title in sentence:
        yield sentence.replace(item.title, f"{item.title.split()[0]} Z9 {case.kind or 'set'}")
        for name, _ in _own_figures(sentence, case, pick):
            for rival in case.rivals:
                if (value := rival.values.get(name)) and value.number != item.values[name].number:
                    yield sentence.replace(item.title, rival.title)


def the_opposite(sentence: str, case: Case, pick: int) -> Iterator[str]:
    for word, opposite in _OPPOSITES.items():
        if re.search(pattern := rf"\b{word}\b(?! (?:affordable|expensive|efficient))", sentence):
            yield re.sub(pattern, opposite, sentence, count=1)


def an_added_claim(sentence: str, case: Case, pick: int) -> Iterator[str]:
    own = case.rivals[pick].values
    claims = list(_INVENTED)
    for attribute in (a for a in case.attributes if a.scale == "choice" and a.name in own):
        theirs = {v.text for rival in case.rivals if (v := rival.values.get(attribute.name))}
        claims += [
            f"the {attribute.label} {t}" for t in sorted(theirs - {own[attribute.name].text})
        ]
    for claim in claims:
        yield f"{sentence[:-1]}, and it has {claim}."


CHANGES: tuple[Change, ...] = (
    a_rivals_value,
    a_made_up_figure,
    another_item,
    the_opposite,
    an_added_claim,
)


def plant(
    kept: list[tuple[Case, int, str]], change: Change, count: int
) -> list[tuple[Case, int, str]]:
    """Makes up to `count` false sentences by one kind of change, at most one from each true one."""
    chance, planted = random.Random(change.__name__), []
    for case, pick, sentence in chance.sample(kept, len(kept)):
        if false := list(change(sentence, case, pick)):
            planted.append((case, pick, chance.choice(false)))
    return planted[:count]
