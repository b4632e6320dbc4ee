"""The fidelity study, which asks whether simulated shoppers behave as their real users did.

Shoppers must tell their user's held-out items from negatives, and rate them as the user did.
"""

from typing import Any

import numpy as np

from recpilot_jax.evaluation.metrics import share
from recpilot_jax.pages.charts import line_chart
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import (
    Bars,
    Estimate,
    Findings,
    Table,
    direction,
    estimate,
    figure,
)
from recpilot_jax.simulation.others import Others
from recpilot_jax.simulation.shoppers.base import EMPTY, Answers, Pages
from recpilot_jax.simulation.shoppers.fast import FastShoppers
from recpilot_jax.simulation.shoppers.tastes import fit_tastes
from recpilot_jax.simulation.studies.measures import Measures, estimates
from recpilot_jax.simulation.world import Part

LISTED, RATED = 20, 10
TESTS = {"1:1": (1, False), "1:3": (3, False), "1:9": (9, False), "1:1 matched": (1, True)}
"""Each test's number of negatives for each own item, and whether they match it in popularity."""


def study(context: StudyContext) -> Findings:
    shoppers, chance = context.raters("fidelity"), np.random.default_rng(context.world.seed + 1)
    plain = FastShoppers(
        context.world, context.members, fit_tastes(context.world, by_popularity_alone=True)
    )
    found: dict[str, Any] = {}
    for name, (ratio, is_matched) in TESTS.items():
        context.say(f"Own items against others, {name}.")
        items, is_own = _mixed(context, chance, ratio, is_matched)
        answers = shoppers.recognise(items)
        answered = np.where(np.isnan(answers), EMPTY, items)
        ours, theirs = _scores(answers, is_own), _scores(plain.recognise(answered), is_own)
        lead = ours["accuracy"] - theirs["accuracy"]
        found[name] = estimates(ours | {"popularity_only": theirs["accuracy"], "lead": lead})
        found[name]["always_no"] = ratio / (1 + ratio)
        matched_accuracy = ours["accuracy"]  # The matched test is the last.
    note = (
        "The shopper is not told the ratio. Matched others are as popular as the shopper's own. "
        "Popularity only is the accuracy of a shopper who knows nothing else, and lead is our "
        "gain over that. Always no is the chance level."
    )
    bars = {
        label: row[key]
        for name, row in found.items()
        for label, key in ((name, "accuracy"), (f"{name}, by popularity", "popularity_only"))
    }
    tables, plots = (
        [Table("Own items against others", note, found)],
        [Bars("Accuracy", "On held-out items.", bars)],
    )
    results = {
        "accuracy": {name: row["accuracy"]["mean"] for name, row in found.items()},
        "tests": found,
    }
    about = "Shoppers are shown items of their own that they were not fitted to, among others."
    matched = found["1:1 matched"]
    verdict = ("no better than chance", "better than chance", "worse than chance")
    over_chance = estimate(matched_accuracy - 0.5)
    findings = Findings(
        "Do simulated shoppers know their own items from others?",
        [
            f"Among equally popular items they do {verdict[direction(over_chance)]}: their "
            f"accuracy is {figure(matched['accuracy']['mean'] or 0)}, where guessing gives 0.5."
        ],
        about,
        results,
        tables,
        plots,
        [
            "Against others drawn at random, popularity alone goes far, and at 1:9 always saying "
            "no scores 0.9. Only the matched test shows taste."
        ],
    )
    if not (ratings := _ratings(context, shoppers.rate, chance)):
        return findings._replace(method=f"{about} The log has no ratings to compare.")
    errors, shares = ratings
    note = "In stars, on the same held-out items. A shopper's rating is a draw, with its own noise."
    curves = {name: list(enumerate(own, 1)) for name, own in shares.items()}
    stars = line_chart("Ratings", "The share of each, from 1 to 5 stars.", curves, from_zero=True)
    return findings._replace(
        results=results | {"rating_error": errors, "rating_shares": shares},
        tables=[*tables, Table("Rating error", note, errors)],
        plots=[*plots, stars],
    )


def _mixed(
    context: StudyContext, chance: np.random.Generator, ratio: int, is_matched: bool
) -> tuple[Pages, Any]:
    """Returns each member's test items shuffled among negatives, and a mask of their own."""
    others, test = Others(context.world, chance), context.world.parts[Part.TEST]
    items, is_own = (
        np.full((len(context.members), LISTED), EMPTY),
        np.zeros((len(context.members), LISTED), bool),
    )
    for row, user in enumerate(context.members):
        own = chance.permutation(test.of(user).item)[: LISTED // (1 + ratio)]
        rest = (
            others.as_popular(user, own) if is_matched else others.at_random(user, ratio * len(own))
        )
        order = chance.permutation(len(own) + len(rest))
        items[row, : len(order)], is_own[row, : len(order)] = (
            np.r_[own, rest][order],
            order < len(own),
        )
    return items, is_own


def _scores(answers: Answers, is_own: Any) -> Measures:
    yes, no = answers == 1, answers == 0
    hits, own = (yes & is_own).sum(1), ((yes | no) & is_own).sum(1)
    return {
        "accuracy": share(hits + (no & ~is_own).sum(1), (yes | no).sum(1)),
        "precision": share(hits, yes.sum(1)),
        "recall": share(hits, own),
        "f1": share(2 * hits, yes.sum(1) + own),
    }


def _ratings(
    context: StudyContext, rate: Any, chance: np.random.Generator
) -> tuple[dict[str, dict[str, Estimate]], dict[str, list[float]]] | None:
    """Returns the rating errors and the ratings' distributions, or None if there are no ratings."""
    test, known = context.world.parts[Part.TEST], context.world.parts[Part.SHOPPER]
    items, real = (
        np.full((len(context.members), RATED), EMPTY),
        np.full((len(context.members), RATED), np.nan),
    )
    for row, user in enumerate(context.members):
        own = test.of(user)
        own = own.only(chance.permutation(np.flatnonzero(own.is_rated))[:RATED])
        items[row, : len(own.item)], real[row, : len(own.item)] = own.item, own.rating
    if np.isnan(real).all():
        return None
    context.say("Ratings.")
    given = rate(items)
    real[np.isnan(given)] = np.nan
    guesses = {
        "The shopper's rating": given,
        "The fast shopper's mean, with no noise": context.tastes.rating.at(
            context.members[:, None], items
        ).clip(1, 5),
        "The user's own mean": np.array(
            [[known.of(user).rating.mean()] for user in context.members]
        ),
    }
    counts, errors = (~np.isnan(real)).sum(1), {}
    for name, guess in guesses.items():
        gaps = np.nan_to_num(guess - real)
        errors[name] = {
            "mae": estimate(share(abs(gaps).sum(1), counts)),
            "rmse": estimate(np.sqrt(share((gaps**2).sum(1), counts))),
        }
    shares = {
        name: [float((stars == n).sum() / counts.sum()) for n in range(1, 6)]
        for name, stars in {"real": real, "simulated": given}.items()
        if counts.any()
    }
    return errors, shares
