"""The built-in writer, which does a report's steps by rules when there is no LLM, or it fails."""

from collections.abc import Mapping, Sequence

import numpy as np

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.reports import phrases
from recpilot_jax.reports.case import INTEREST, Case, Ratings, Visit, interest_in_choices
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import POLICY, Aspect, Rubric, spread_out

MOST_ASPECTS = 3
CLEAR_LEAN = 0.1
"""The least leaning towards an attribute that is worth naming in the intent."""


def ratings(case: Case, experiences: Sequence[Experience] = ()) -> dict[str, Ratings]:
    """Rates the rivals from 0 to 1 in each attribute, and in the policy's probability.

    An ordered attribute is scaled from its worst value to its best. An unordered one, such as a
    brand, is rated by the user's interest in each value, which experiences add to.
    """
    rated = {POLICY: case.likelihood}
    for attribute in case.attributes:
        if attribute.scale != "choice":
            rated[attribute.name] = spread_out(case.merit(attribute))
            continue
        interest = interest_in_choices(case.history or _simulated(case), attribute)
        most = max(interest.values(), default=1)
        for experience in experiences:
            if experience.attribute == attribute.name and experience.choice:
                interest[experience.choice] = interest.get(experience.choice, 0) + most / 2
        rated[attribute.name] = by_choice(case, attribute, interest)
    return rated


def by_choice(case: Case, attribute: Attribute, liking: Mapping[str, float]) -> Ratings:
    """Rates each rival by the mean `liking` of its values of an unordered attribute."""
    values = [item.values.get(attribute.name) for item in case.rivals]
    choices = [value.choices if value else [] for value in values]
    means = np.array([sum(liking.get(c, 0) for c in own) / max(len(own), 1) for own in choices])
    return means / (means.max() or 1)


def leanings(case: Case) -> dict[str, float]:
    """Measures how strongly the simulated sessions favour each attribute.

    A leaning is the rivals' mean rating weighted by the policy's attention, less their plain mean.
    """
    places = {item.id: place for place, item in enumerate(case.rivals)}
    attention = case.likelihood.copy()
    for action, item in _simulated(case):
        if item.id in places:
            attention[places[item.id]] += INTEREST.get(action, 1)
    attention = attention / attention.sum() - 1 / len(attention)
    rated = ratings(case)
    return {a.name: float(attention @ rated[a.name]) for a in case.attributes}


def preferences(case: Case) -> list[str]:
    """Phrases the two strongest clear leanings, as in "a lower price"."""
    lean = leanings(case)
    clear = sorted((name for name in lean if lean[name] > CLEAR_LEAN), key=lambda n: -lean[n])
    return [_preference(case, case.attribute(name)) for name in clear[:2]]


def intent(case: Case) -> str:
    """Writes the sentence on what the shopper seems to want."""
    doing = f"choosing your {case.kind}" if case.kind else "browsing"
    if wanted := preferences(case):
        return f"You seem to be {doing}, with a leaning to {phrases.listed(wanted)}."
    return f"You seem to be {doing}, with no clear leaning yet."


def aspects(case: Case, rubric: Rubric, experiences: Sequence[Experience]) -> list[Aspect]:
    """Chooses up to three aspects of one attribute each, by weight, leaning and experience.

    The price gets a bonus. An attribute whose best item already leads an aspect gets an equal
    penalty, so that the picks vary.
    """
    lean, recalled = leanings(case), {experience.attribute for experience in experiences}

    def claim(attribute: Attribute) -> float:
        name = attribute.name
        return rubric.weight(name) + lean[name] + (name in recalled) + 0.5 * attribute.is_price

    best = {name: own.argmax() for name, own in ratings(case, experiences).items()}
    chosen: list[str] = []
    while len(chosen) < min(MOST_ASPECTS, len(case.attributes)):
        named = {best[name] for name in chosen}
        left = (attribute for attribute in case.attributes if attribute.name not in chosen)
        chosen.append(max(left, key=lambda a: claim(a) - 0.5 * (best[a.name] in named)).name)
    return [(name,) for name in chosen]


def why_top(case: Case, top: int, rated: Mapping[str, Ratings]) -> str:
    """Writes the reason for the top pick."""
    place = case.candidates.index(case.rivals[top]) + 1
    said = "It is the recommender's first choice for you."
    if place > 1:
        said = f"It is number {place} on the recommender's list, and first on your priorities."
    if good := [phrases.standing(case, top, a) for a in phrases.strengths(case, top, rated)]:
        said += f" It has {phrases.listed(good)}."
    return said


def why_best(case: Case, best: int, aspect: Aspect) -> str:
    """Writes the reason why a rival is the best in an aspect."""
    if not aspect[1:] and (attribute := case.attribute(aspect[0])).scale == "choice":
        choices = phrases.listed(case.rivals[best].values[attribute.name].choices)
        return f"Its {attribute.label}, {choices}, is the best match for you."
    good = [phrases.standing(case, best, case.attribute(name)) for name in aspect]
    return f"It has {phrases.listed(good)}."


def _preference(case: Case, attribute: Attribute) -> str:
    if attribute.scale != "choice":
        return phrases.preference(attribute)
    interest = interest_in_choices([("", case.rivals[0]), *_simulated(case)], attribute)
    favourite = max(interest, key=interest.__getitem__, default=None)
    return f"the {attribute.label} {favourite}" if favourite else phrases.preference(attribute)


def _simulated(case: Case) -> list[Visit]:
    return [visit for path in case.paths for visit in path]
