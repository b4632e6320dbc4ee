"""Lists every sentence that a report or a reply to feedback may hold, with a test of its truth."""

import datetime
import itertools
import re
import statistics
from collections.abc import Callable, Collection

import numpy as np

from report_audit.case import Case
from report_audit.claims import beats, beats_most, category_value, parts, quality, superlative
from report_audit.shop import amount

Forms = dict[str, Callable[..., object]]
"""Sentence patterns and their checks, which take the case, the item "it" means and the groups."""


def times(words: str) -> int:
    return {"once": 1, "twice": 2}.get(words) or int(words.removesuffix(" times").replace(",", ""))


def is_choosing(c: Case, kind: str) -> bool:
    """Says whether two items of the pick's kind were looked at, with nothing bought since."""
    looked_at = {item for _, item in c.looks if c.shop.kind(item) == c.shop.kind(c.pick)}
    return len(looked_at) > 1 and kind.lower() == c.shop.kind(c.pick).lower()


def is_regular(c: Case) -> bool:
    """Says whether the shopper buys items again, and has bought the pick or another listed one."""
    return any(c.events["purchase", item] > 1 for item in c.listed)


def names_all(c: Case, text: str, items: Collection[str]) -> bool:
    """Verifies that a list in words has the titles of these items, and nothing else."""
    titles = {c.shop.cell(x, c.shop.layout.title) or x for x in items if x in c.shop.rows}
    left = re.sub("|".join(map(re.escape, sorted(titles, key=len, reverse=True))), "", text)
    return all(title in text for title in titles) and bool(re.fullmatch("(,? and |, )*", left))


def last_order(c: Case) -> list[str]:
    last = max((day for item in c.owned for day in c.days_bought(item)), default=0)
    return [item for item in c.owned if last in c.days_bought(item)]


def day_of(date: str) -> int:
    return (datetime.datetime.strptime(date, "%B %d, %Y") - datetime.datetime(1970, 1, 1)).days


def usual_gap(c: Case, it: str) -> int:
    days = c.days_bought(it)
    return round(statistics.median([b - a for a, b in itertools.pairwise(days)][-8:]))


def has_habit(c: Case, it: str, days: str | None, _: str | None, last: str) -> bool:
    return (int(days or 1), day_of(last)) == (usual_gap(c, it), c.days_bought(it)[-1])


def is_due(c: Case, it: str, words: str, date: str) -> bool:
    today, sent = c.record["history"][-1]["time"] // 86_400, c.written.json["send_on"]
    is_past = day_of(date) <= (np.datetime64(sent).astype(int) if sent else today)
    return day_of(date) == c.days_bought(it)[-1] + usual_gap(c, it) and is_past == (
        "since" in words
    )


def follows(c: Case, it: str, name: str, action: str = "") -> bool:
    source = c.listed[it]["because_of"]
    is_met = c.events[action, source] if action else source in c.met
    return bool(is_met) and c.shop.is_named(source, name)


def is_like_theirs(c: Case, it: str, noun: str, name: str) -> bool:
    column, theirs = c.column(noun), (x for x in c.owned if c.shop.is_named(x, name))
    return any(c.shop.has(it, column, v) for x in theirs for v in c.shop.cell(x, column).split("|"))


def price_gaps(c: Case, it: str) -> list[float]:
    """Returns how much cheaper an item is than each other of its kind that is being looked at."""
    others = {x for _, x in c.looks if x != it and c.shop.kind(x) == c.shop.kind(it)}
    return [c.shop.lead(it, other, "price") for other in others]


def has_merits(c: Case, it: str, text: str) -> bool:
    found = (re.fullmatch(r"(.+) \((.+)\)", part).groups() for part in parts(text))
    return all(beats_most(c, it, x) and c.shop.shows(it, quality(c, x), y) for x, y in found)


def is_kept(c: Case, it: str, name: str, why: str) -> bool:
    """Verifies the shopper's reason to take an item that another beats outright."""
    actions = {"have bought before": "purchase", "put in your cart": "cart", "saved": "favorite"}
    if action := actions.get(why.removeprefix("is the one that you ")):
        is_true = c.events[action, it] or it in c.bought
    elif same := re.fullmatch("is of the same (.+?) as your (.+)", why):
        is_true = is_like_theirs(c, it, *same.groups())
    else:
        phrase = why.removeprefix("has ").removesuffix(", which you favour")
        is_true = has_advantages(c, it, c.ids[name], phrase)
    return bool(is_true) and c.ids[name] in c.rivals(it)


def shares(c: Case, it: str, phrase: str, count: str) -> bool:
    """Verifies a count of the history's items that have a value. The item itself is not one."""
    liked = category_value(c, phrase)
    others = liked and sum(c.shop.has(item, *liked) for item in c.met - {it})
    return bool(liked and c.shop.has(it, *liked)) and others == int(
        count.replace("one", "1").replace(",", "")
    )


def has_advantages(c: Case, it: str, other: str, reasons: str) -> bool:
    """Verifies where an item beats another. A brand counts only if the shopper met it."""
    met = [*c.met, *c.bought, *c.viewed]
    values = filter(None, (category_value(c, reason) for reason in parts(reasons)))
    known = all(any(c.shop.has(item, *liked) for item in met) for liked in values)
    return known and all(beats(c, it, other, reason) for reason in parts(reasons))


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
    return item == c.compared[0]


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
    "Here is what you usually buy": lambda c, _: is_regular(c),
    r"Still thinking it over\??|Here is where you left off": lambda c, _: (
        c.compared[0] in [item for _, item in c.looks]
    ),
    "After your last order": lambda c, _: c.owned and not c.looks,
    "You last bought (.+)": lambda c, _, text: names_all(c, text, last_order(c)),
    "Your cart holds (.+)": lambda c, _, text: names_all(
        c, text, [item for action, item in c.looks if action == "cart"]
    ),
}
REASONS: Forms = {
    "You (?:have bought it (.+), the last time|bought it) on (.+)": lambda c, it, n, on: (
        (times(n or "once"), day_of(on)) == (c.events["purchase", it], c.days_bought(it)[-1])
    ),
    "You have bought it (.+)": lambda c, it, n: times(n) == c.events["purchase", it],
    "You have looked at it (.+)": lambda c, it, n: times(n) == c.events["click", it],
    "You have put it in your cart": lambda c, it: c.events["cart", it],
    "You have saved it as a favourite": lambda c, it: c.events["favorite", it],
    r"You buy it about every (?:(\d+) days|()day), and last did on (.+)": has_habit,
    r"You used to buy it about every (?:(\d+) days|()day), and last did on (.+)": has_habit,
    r"You last bought it on (.+), (\d+) days after the time before": lambda c, it, on, n: has_habit(
        c, it, n, "", on
    ),
    "It (is due around|has been due since) (.+)": is_due,
    "Other shoppers have bought it together with (.+), which you have": lambda c, it, name: (
        follows(c, it, name, "purchase") and "together" in c.listed[it]["reason"]
    ),
    "It may suit you, since you bought (.+)": lambda c, it, name: follows(c, it, name, "purchase"),
    "It may suit you, since you looked at (.+)": follows,
    "It is of the same (.+?) as (.+), which you bought": is_like_theirs,
    "Its price is within the range of those that you have looked at": lambda c, it: (
        min(price_gaps(c, it)) <= 0 <= max(price_gaps(c, it))
    ),
    "It costs less than the others that you have looked at": lambda c, it: (
        min(price_gaps(c, it)) > 0
    ),
    "(.+) is better on paper, but you have passed it over": lambda c, it, name: (
        c.ids[name] == c.earlier_pick not in c.bought and c.ids[name] in c.rivals(it)
    ),
    "(.+) is better on paper, but this (?:one )?(.+)": is_kept,
    "We do not suggest (.+) again, since you chose another": lambda c, _, name: (
        c.ids[name] == c.earlier_pick not in c.bought
    ),
    "It has (.+) than most of its kind": has_merits,
    "Its description says: “(.+)”": lambda c, it, text: c.shop.says(it, text),
    "It is among our most popular items": lambda c, it: "popular" in c.listed[it]["reason"],
    r"It shares (.+) with ([\d,]+|one) items? in your history": shares,
    "It has (.+), which you have favoured before": lambda c, it, phrase: (
        favoured(c, phrase, [it], 1) and favoured(c, phrase, [*c.bought, *c.viewed], 1)
    ),
    "It has (.+)": lambda c, it, text: all(superlative(c, it, x) for x in parts(text)),
    "We put it ahead of (.+), since it has (.+)": lambda c, it, name, reasons: (
        it == c.pick != c.compared[0] == c.ids[name] and has_advantages(c, it, c.ids[name], reasons)
    ),
}
DROPPED: Forms = {
    "The top pick has (.+?)(, and is worse in nothing)?": lambda c, it, reasons, outright: (
        has_advantages(c, c.pick, it, reasons) and bool(outright) == (c.pick in c.rivals(it))
    ),
}
TRADE_OFFS: Forms = {
    "(.+) has (.+): (.+), against (.+)": lambda c, it, name, *claim: (
        c.ids[name] in c.compared and beats(c, c.ids[name], it, *claim)
    ),
    "(.+?) has (.+), and this one does not": lambda c, it, name, phrase: (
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
    "You chose (.+), with (.+), over (.+)": lambda c, _, a, phrase, b: (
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
    "|What else we weighed, and why it lost|One thing to try"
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
    named = {*case.listed, *sources, *case.bought, *case.viewed, *case.met}
    titles = filter(None, (case.shop.cell(x, case.shop.layout.title) for x in named))
    text = " ".join(text.split())
    # A title may hold a full stop or the word "over", so its spaces are hidden from the patterns.
    for title in sorted(titles, key=len, reverse=True):
        text = text.replace(title, title.replace(" ", "\0"))
    text = re.sub("“.*”", lambda quoted: quoted[0].replace(" ", "\0"), text)
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", text):
        case.sentences += 1
        plain = sentence.replace("\0", " ")
        matches = (
            (re.fullmatch(f"(?:{form})", sentence.removesuffix(".")), form) for form in forms
        )
        try:
            found, form = next(pair for pair in matches if pair[0])
            groups = [group.replace("\0", " ") for group in found.groups("")]
            case.expect(forms[form](case, item, *groups), f"false: {plain}")
        except (StopIteration, LookupError, ValueError, AttributeError):
            case.expect(False, f"unknown sentence: {plain}")
