"""Finds what a purchase or a visit shows of a shopper's preferences, if it shows anything."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Catalogue, Item, choices_of
from recpilot_jax.reports import phrases
from recpilot_jax.reports.case import as_shown
from recpilot_jax.reports.document import Report
from recpilot_jax.reports.language import Language

STANDS_OUT = 0.75
"""A session's items teach something if they beat this share of their kind, each of them."""
LEAST_LEAD = 0.25
"""They also do if they all have a value, and their kind's share of it is less by this much."""


class Lesson(NamedTuple):
    """A preference that feedback revealed, with the items that show it."""

    attribute: Attribute
    item: Item
    instead_of: Item | None = None
    choice: str | None = None
    """For an unordered attribute, the value preferred."""

    def text(self, language: Language, is_purchase: bool) -> str:
        """States what the shopper did. It does not guess why."""
        attribute, other, label = self.attribute, self.instead_of, language.label(self.attribute)
        if self.choice:
            better = language.say("value.choice", label=label, value=self.choice)
        else:
            better = phrases.phrase(language, attribute, "better")
        names = {"title": self.item.title, "better": better}
        if other is None:
            done = "bought" if is_purchase else "viewed"
            return language.say(f"lesson.{done}{'_value' * bool(self.choice)}", **names)
        if self.choice or attribute.scale == "yes_no":
            return language.say("lesson.over_for_value", other=other.title, **names)
        own, theirs = (phrases.shown(language, item, attribute) for item in (self.item, other))
        return language.say("lesson.over", other=other.title, own=own, theirs=theirs, **names)


def from_a_rejection(
    bought: Item, pick: Item, report: Report, attributes: Sequence[Attribute], shelf: Sequence[Item]
) -> Lesson | None:
    """Finds where a bought item beats the top pick: in an aspect's attribute, or else by most."""
    rated = {row.item: row.ratings for row in report.compared}
    in_aspects = {name for aspect in report.aspects for name in aspect.attributes}
    found = []
    for attribute in attributes:
        name, lesson = attribute.name, Lesson(attribute, bought, pick)
        if attribute.scale != "choice":
            own, theirs, *usual = _merits([bought, pick, *shelf], attribute)
            gap = (own - theirs) / (np.nanstd([own, theirs, *usual]) or 1) if own > theirs else 0
        else:  # Most items differ in brand, so one counts only if an aspect already named it.
            new = [own for own in choices_of(bought, name) if own not in choices_of(pick, name)]
            named = [own for own in new for aspect in report.aspects if own in aspect.title]
            if not named:
                continue
            gap = rated.get(bought.id, {}).get(name, 0) - rated[pick.id].get(name, 0)
            lesson = lesson._replace(choice=named[0])
        found += [((name in in_aspects, gap), lesson)] * bool(gap > 0)
    return max(found, key=lambda pair: pair[0])[1] if found else None


def from_a_session(
    seen: Sequence[Item], attributes: Collection[Attribute], catalogue: Catalogue
) -> Lesson | None:
    """Finds the attribute in which the session's items all stand out most from their kind."""
    kinds = [item.kind for item in seen]
    kind = max(kinds, key=kinds.count)
    seen = [item for item in seen if item.kind == kind]
    shelf, found = [item for item in catalogue.shelf(kind) if item not in seen], []
    for attribute in attributes:
        if attribute.scale == "choice":
            usual = catalogue.shares(kind, attribute.name)
            for choice in choices_of(seen[0], attribute.name) if seen[1:] else ():
                lead = len(seen) / (len(seen) + 2) - usual.get(choice, 0)
                if lead > LEAST_LEAD and all(choice in choices_of(i, attribute.name) for i in seen):
                    found.append((lead + 0.5, Lesson(attribute, seen[0], choice=choice)))
        elif attribute.scale != "yes_no" and shelf:
            merit = _merits([*seen, *shelf], attribute)
            beaten = (merit[: len(seen), None] > merit[len(seen) :]).mean(1).min()
            found += [(beaten, Lesson(attribute, seen[0]))] * bool(beaten >= STANDS_OUT)
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _merits(items: Sequence[Item], attribute: Attribute) -> Float[np.ndarray, "items"]:
    return as_shown(items, attribute) * (-1 if attribute.low_is_better else 1)
