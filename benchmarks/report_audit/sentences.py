"""Lists every sentence that a report or a reply to feedback may hold, with a test of its truth."""

import re
from collections.abc import Callable

from report_audit.case import Case
from report_audit.claims import beats, beats_most, category_value, parts, superlative
from report_audit.shop import amount

Forms = dict[str, Callable[..., object]]
"""Sentence patterns and their checks, which take the case, the item "it" means and the groups."""


def times(words: str) -> int:
    return {"once": 1, "twice": 2}.get(words) or int(words.removesuffix(" times").replace(",", ""))


def is_choosing(c: Case, kind: str) -> bool:
    """Says whether the history ends in a look at the pick's kind, with nothing bought since."""
    last = c.record["history"][-1:]
    looked = [c.shop.kind(event["item"]) for event in last if event["action"] != "purchase"]
    return looked == [c.shop.kind(c.pick)] and kind.lower() == looked[0].lower()


def bought_before(c: Case) -> int:
    return sum(c.events["purchase", item] > 0 for item in c.listed)


def is_regular(c: Case) -> bool:
    """Says whether the shopper buys items again, and has bought three of those listed, or all."""
    several = bought_before(c) >= min(3, len(c.listed))
    return several and any(c.events["purchase", item] > 1 for item in c.met)


def follows(c: Case, it: str, name: str) -> bool:
    source = c.listed[it]["because_of"]
    return source in c.met and c.shop.is_named(source, name)


def shares(c: Case, it: str, phrase: str, count: str) -> bool:
    """Verifies a count of the history's items that have a value. The item itself is not one."""
    liked = category_value(c, phrase)
    others = liked and sum(c.shop.has(item, *liked) for item in c.met - {it})
    return bool(liked and c.shop.has(it, *liked)) and others == int(
        count.replace("one", "1").replace(",", "")
    )


def overtakes(c: Case, it: str, name: str, reasons: str) -> bool:
    """Verifies why the pick is not the list's first. A brand counts only if the shopper met it."""
    met = [*c.met, *c.bought, *c.viewed]
    values = filter(None, (category_value(c, reason) for reason in parts(reasons)))
    known = all(any(c.shop.has(item, *liked) for item in met) for liked in values)
    true = all(beats(c, it, c.first, reason) for reason in parts(reasons))
    return it == c.pick != c.first == c.ids[name] and true and known


def chose(c: Case, name: str, other: str) -> bool:
    named = c.shop.is_named(c.bought[0], name) and c.shop.is_named(c.earlier_pick, other)
    return named and c.shop.kind(c.bought[0]) == c.shop.kind(c.earlier_pick)


def favoured(c: Case, phrase: str, items: list[str], least: int) -> bool:
    """Verifies a preferred value, which means nothing if every item of the category has it."""
    if not (liked := category_value(c, phrase)):
        return False
    having = [item for item in items if c.shop.has(item, *liked)]
    others = (other for item in having for other in c.shop.kinds[c.shop.kind(item)])
    return len(having) >= least and not all(c.shop.has(other, *liked) for other in others)


def is_first_of_its_kind(c: Case, item: str) -> bool:
    return item == next((x for x in c.listed if c.shop.kind(x) == c.shop.kind(item)), None)


def learnt_nothing(c: Case) -> bool:
    return not c.outcome["raised"] and not c.outcome["experience"]


OPENINGS: Forms = {
    "Ideas for next time|These suggestions are based on your history with us": lambda c, _: c.met,
    "A place to start|We do not know your tastes yet, so these are general suggestions": (
        lambda c, _: not c.met
    ),
    "Your (.+) shortlist": lambda c, _, kind: is_choosing(c, kind),
    "You have been looking at our (.+) range": lambda c, _, kind: is_choosing(c, kind),
    "Your regular shop": lambda c, _: is_regular(c),
    r"You have bought (\d+) of these items before": lambda c, _, n: int(n) == bought_before(c),
    "You have bought everything here before": lambda c, _: bought_before(c) == len(c.listed),
}
REASONS: Forms = {
    "You have bought it (.+)": lambda c, it, n: times(n) == c.events["purchase", it],
    "You have looked at it (.+)": lambda c, it, n: times(n) == c.events["click", it],
    "You have put it in your cart": lambda c, it: c.events["cart", it],
    "You have saved it as a favourite": lambda c, it: c.events["favorite", it],
    "Our recommender links it to (.+), from your history": follows,
    "It is among our most popular items": lambda c, it: "popular" in c.listed[it]["reason"],
    "It is first on our list for you": lambda c, it: it == c.first and c.met,
    "It is first on our list for new visitors": lambda c, it: it == c.first and not c.met,
    r"It shares (.+) with ([\d,]+|one) items? in your history": shares,
    "It has (.+), which you have favoured before": lambda c, it, phrase: (
        favoured(c, phrase, [it], 1) and favoured(c, phrase, [*c.bought, *c.viewed], 1)
    ),
    r"It has (.+[)”])": lambda c, it, text: all(superlative(c, it, x) for x in parts(text)),
    "We put it ahead of (.+), which our list had higher, since it has (.+)": overtakes,
    "Our list for you starts with (.+), but that is not from the range you were looking at": (
        lambda c, _, name: (
            c.ids[name] == c.first
            and c.first not in c.compared
            and is_choosing(c, c.shop.kind(c.pick))
        )
    ),
}
TRADE_OFFS: Forms = {
    "(.+) has (.+): (.+), against (.+)": lambda c, it, name, *claim: (
        c.ids[name] in c.compared and beats(c, c.ids[name], it, *claim)
    ),
    "(.+) has (the feature .+), and this one does not": lambda c, it, name, phrase: (
        c.ids[name] in c.compared and beats(c, c.ids[name], it, phrase)
    ),
    "We have no comparable (.+) for it": lambda c, it, noun: (
        not amount(c.shop.cell(it, c.column(noun)))
    ),
}
LESSONS: Forms = {
    r"You chose (.+) over (.+), and so got (.+?) \((.+), against (.+)\)": (
        lambda c, _, a, b, *claim: chose(c, a, b) and beats(c, c.bought[0], c.earlier_pick, *claim)
    ),
    "You chose (.+), with (the .+), over (.+)": lambda c, _, a, phrase, b: (
        chose(c, a, b) and beats(c, c.bought[0], c.earlier_pick, phrase)
    ),
    "You (bought|looked at items such as) (.+), which has (.+) than most of its kind": (
        lambda c, _, verb, name, phrase: any(
            c.shop.is_named(item, name) and beats_most(c, item, phrase)
            for item in (c.bought if verb == "bought" else c.viewed)
        )
    ),
    "You looked at several items with (.+)": lambda c, _, phrase: favoured(c, phrase, c.viewed, 2),
    "The recommender's first choice of this kind was bought, so its order now counts for more": (
        lambda c, _: any(is_first_of_its_kind(c, item) for item in c.bought) and c.outcome["raised"]
    ),
    "The top pick was bought, so what put it first now counts for more": lambda c, _: (
        c.earlier_pick in c.bought and c.outcome["raised"]
    ),
    "There was nothing to learn: the catalogue shows no advantage of (.+) over (.+)": (
        lambda c, _, a, b: (
            chose(c, a, b)
            and learnt_nothing(c)
            and not c.shop.advantages(c.bought[0], c.earlier_pick)
        )
    ),
    "There was nothing to learn from this": lambda c, _: learnt_nothing(c),
    "After your purchases, we give more weight to (.+)": lambda c, _, text: (
        c.bought and {*map(c.column, re.split(",? and |, ", text))} <= {*c.outcome["raised"]}
    ),
}
NOTES: Forms = {
    "If one thing matters most|Side by side|Shaded: the best among these items"
    "|How a visit might go|The recommender imagined this visit|You did not take these steps"
    "|Also suggested|Buy again|Written by the built-in writer, from a template"
    "|No language model was used|Items, prices and attributes are the catalogue's": lambda *_: True,
    "What we have learnt about you": lambda c, _: c.outcome and not learnt_nothing(c),
    "Left out, since the catalogue lacks them: (.+)": lambda c, _, text: (
        not c.shop.rows.keys() & re.split(",? and |, ", text)
    ),
}


def verify(case: Case, text: str, forms: Forms, item: str = "") -> None:
    """Checks each sentence of a passage. One that matches none of the patterns is a fault."""
    sources = [x.get("because_of", "") for x in case.listed.values()]
    named = {*case.listed, *sources, *case.bought, *case.viewed}
    titles = filter(None, (case.shop.cell(x, case.shop.layout.title) for x in named))
    text = " ".join(text.split())
    # A title may hold a full stop or the word "over", so its spaces are hidden from the patterns.
    for title in sorted(titles, key=len, reverse=True):
        text = text.replace(title, title.replace(" ", "\0"))
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", text):
        case.sentences += 1
        plain = sentence.replace("\0", " ")
        matches = (
            (re.fullmatch(f"(?:{form})", sentence.removesuffix(".")), form) for form in forms
        )
        try:
            found, form = next(pair for pair in matches if pair[0])
            groups = [group.replace("\0", " ") for group in found.groups()]
            case.expect(forms[form](case, item, *groups), f"false: {plain}")
        except (StopIteration, LookupError, ValueError):
            case.expect(False, f"unknown sentence: {plain}")
