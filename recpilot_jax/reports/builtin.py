"""The rules that rate a report's items and choose its criteria, such as price, when no LLM does."""

from collections.abc import Mapping, Sequence

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item, choices_of
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.history import Preference
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import POLICY, Aspect, Rubric, Scores

MOST_ASPECTS = 3
INTEREST = {"purchase": 3.0, "cart": 2.0, "favorite": 2.0}
"""The weight of each action as a sign of interest. Any other action counts 1."""


def preferences(case: Case, name: str, experiences: Sequence[Experience] = ()) -> list[Preference]:
    """Returns the shopper's preferred values of attribute `name`: from feedback, then history."""
    taught = [e.choice for e in experiences if e.attribute == name and e.choice]
    return [*(Preference(value, 1.0, 0) for value in taught), *case.preferences.get(name, [])]


def preference_met(item: Item, name: str, among: Sequence[Preference]) -> Preference | None:
    return next((liked for liked in among if liked.value in choices_of(item, name)), None)


def ratings(case: Case, experiences: Sequence[Experience] = ()) -> dict[str, Scores]:
    """Rates a report's items from 0 to 1 in each attribute, and in the recommender's probability.

    An ordered attribute is min-max scaled, and a missing value gets 0. A categorical one, such as a
    brand, is rated by the shopper's preferences.
    """
    rated = {POLICY: case.likelihood}
    for attribute in case.attributes:
        name = attribute.name
        if attribute.scale == "choice":
            liked = reversed(preferences(case, name, experiences))
            rated[name] = by_choice(case, name, {t.value: t.lift for t in liked})
        else:
            gain = case.signed(attribute) - np.nanmin(case.signed(attribute))
            rated[name] = np.nan_to_num(gain / np.nanmax(gain))
    return rated


def by_choice(case: Case, name: str, liking: Mapping[str, float]) -> Scores:
    """Rates each item in a report by the highest `liking` among its values of attribute `name`."""
    choices = [choices_of(item, name) for item in case.compared]
    best = np.array([max((liking.get(c, 0.0) for c in values), default=0.0) for values in choices])
    return best / (best.max() or 1)


def leanings(case: Case) -> dict[str, float]:
    """Measures how strongly the model's scores and simulated sessions favour each attribute.

    It is the items' mean rating weighted by probability and simulated events, less the plain mean.
    """
    places = {item.id: place for place, item in enumerate(case.compared)}
    attention = case.likelihood
    for step in case.simulated:
        if step.item in places:
            attention[places[step.item]] += INTEREST.get(step.action, 1)
    attention = attention / attention.sum() - 1 / len(attention)
    rated = ratings(case)
    return {a.name: float(attention @ rated[a.name]) for a in case.attributes}


def aspects(case: Case, rubric: Rubric, experiences: Sequence[Experience]) -> list[Aspect]:
    """Chooses up to three attributes as a report's criteria (aspects), such as price or noise.

    They rank by the user's weights and preferences, and by what the model favours. The price gets a
    bonus. One whose best item already wins an aspect gets an equal penalty, so that the picks vary.
    """
    lean, recalled = leanings(case), {experience.attribute for experience in experiences}

    def claim(attribute: Attribute) -> float:
        name = attribute.name
        return rubric.weight(name) + lean[name] + (name in recalled) + 0.5 * attribute.is_price

    rated = ratings(case, experiences)
    best, chosen = {name: rating.argmax() for name, rating in rated.items()}, list[str]()
    left = [attribute for attribute in case.attributes if np.ptp(rated[attribute.name])]
    while left and len(chosen) < MOST_ASPECTS:
        named = {best[name] for name in chosen}
        left.remove(found := max(left, key=lambda a: claim(a) - 0.5 * (best[a.name] in named)))
        chosen.append(found.name)
    return [(name,) for name in chosen]
