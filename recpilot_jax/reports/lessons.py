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
"""A session reveals a preference if each of its items beats this share of its category."""
LEAST_LEAD = 0.25
"""A value, such as a brand, is preferred if its share in a session exceeds its usual by this."""


class Lesson(NamedTuple):
    """A preference that feedback revealed, with the items that show it."""

    attribute: Attribute
    item: Item
    instead_of: Item | None = None
    choice: str | None = None
    """For a categorical attribute, the value that the shopper preferred."""

    def text(self, language: Language, is_purchase: bool) -> str:
        """States in a sentence what the shopper chose, without guessing why."""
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
    """Finds the attribute in which a bought item most beats the top pick. Aspects come first."""
    # The paper takes the aspect with the best NDCG, in which the purchase may in fact be worse.
    rated = {row.item: row.ratings for row in report.compared}
    in_aspects = {name for aspect in report.aspects for name in aspect.attributes}
    found = []
    for attribute in attributes:
        name, lesson = attribute.name, Lesson(attribute, bought, pick)
        if attribute.scale != "choice":
            ours, theirs, *usual = _signed_values([bought, pick, *shelf], attribute)
            gap = (ours - theirs) / (np.nanstd([ours, theirs, *usual]) or 1) if ours > theirs else 0
        else:  # Most items differ in brand, so one counts only if an aspect already named it.
            new = [v for v in choices_of(bought, name) if v not in choices_of(pick, name)]
            named = [v for v in new for aspect in report.aspects if v in aspect.title]
            if not named:
                continue
            gap = rated.get(bought.id, {}).get(name, 0) - rated[pick.id].get(name, 0)
            lesson = lesson._replace(choice=named[0])
        found += [((name in in_aspects, gap), lesson)] * bool(gap > 0)
    return max(found, key=lambda pair: pair[0])[1] if found else None


def from_a_session(
    seen: Sequence[Item], attributes: Collection[Attribute], catalogue: Catalogue
) -> Lesson | None:
    """Finds the attribute in which a session's items all stand out most from their category."""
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
            values = _signed_values([*seen, *shelf], attribute)
            beaten = (values[: len(seen), None] > values[len(seen) :]).mean(1).min()
            found += [(beaten, Lesson(attribute, seen[0]))] * bool(beaten >= STANDS_OUT)
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _signed_values(items: Sequence[Item], attribute: Attribute) -> Float[np.ndarray, "items"]:
    return as_shown(items, attribute) * (-1 if attribute.low_is_better else 1)
