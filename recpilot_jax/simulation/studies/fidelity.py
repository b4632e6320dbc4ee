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
    Findings,
    ResultTable,
    direction,
    estimate,
    figure,
)
from recpilot_jax.simulation.negatives import NegativeSampler
from recpilot_jax.simulation.shoppers.base import EMPTY, Answers, Pages
from recpilot_jax.simulation.shoppers.fast import FastShoppers
from recpilot_jax.simulation.shoppers.tastes import fit_tastes
from recpilot_jax.simulation.studies.measures import Measures, estimates
from recpilot_jax.simulation.world import Part

LISTED, RATED = 20, 10
TESTS = {"1:1": (1, False), "1:3": (3, False), "1:9": (9, False), "1:1 matched": (1, True)}
"""For each fidelity test, the negatives per held-out item, and if they match it in popularity."""


def study(context: StudyContext) -> Findings:
    world, shoppers = context.world, context.viewers("fidelity")
    rng, found = np.random.default_rng(world.seed + 1), dict[str, Any]()
    popular = FastShoppers(world, context.members, fit_tastes(world, by_popularity_alone=True))
    for name, (ratio, is_matched) in TESTS.items():
        context.say(f"Held-out items against negatives, {name}.")
        items, is_own = _mixed(context, rng, ratio, is_matched)
        answers = shoppers.recognise(items)
        answered = np.where(np.isnan(answers), EMPTY, items)
        ours, theirs = _scores(answers, is_own), _scores(popular.recognise(answered), is_own)
        lead = ours["accuracy"] - theirs["accuracy"]
        found[name] = estimates(ours | {"popularity_only": theirs["accuracy"], "lead": lead})
        found[name]["always_no"] = ratio / (1 + ratio)
    matched = estimate(ours["accuracy"] - 0.5)  # The matched test is the last.
    verdict = ("no better than chance", "better than chance", "worse than chance")
    note = (
        "The shopper is not told the ratio. Matched negatives are as popular as the user's items. "
        "Popularity only is the accuracy of a shopper who knows nothing else, and lead is the "
        "gain over that. Always no is the chance level."
    )
    bars = {
        label: row[key]
        for name, row in found.items()
        for label, key in ((name, "accuracy"), (f"{name}, by popularity", "popularity_only"))
    }
    accuracy = {name: row["accuracy"]["mean"] for name, row in found.items()}
    findings = Findings(
        "Do simulated shoppers know their own items from others?",
        [
            f"Among equally popular items they do {verdict[direction(matched)]}: their "
            f"accuracy is {figure(accuracy['1:1 matched'] or 0)}, where guessing gives 0.5."
        ],
        "Each shopper is shown their real user's held-out items, mixed with negatives.",
        {"accuracy": accuracy, "tests": found},
        [ResultTable("Held-out items against negatives", note, found)],
        [Bars("Accuracy", "On held-out items.", bars)],
        [
            "Against random negatives, popularity alone scores well, and at 1:9 always saying "
            "no scores 0.9. Only the matched test shows personal taste."
        ],
    )
    return _with_ratings(findings, context, shoppers.rate, rng)


def _mixed(
    context: StudyContext, rng: np.random.Generator, ratio: int, is_matched: bool
) -> tuple[Pages, np.ndarray]:
    """Returns each shopper's test items shuffled among negatives, and a mask of the test items."""
    sampler, test = NegativeSampler(context.world, rng), context.world.parts[Part.TEST]
    items = np.full((len(context.members), LISTED), EMPTY)
    is_own = np.zeros(items.shape, bool)
    for row, user in enumerate(context.members):
        own = rng.permutation(test.of(user).item)[: LISTED // (1 + ratio)]
        count = ratio * len(own)
        negatives = sampler.as_popular(user, own) if is_matched else sampler.at_random(user, count)
        order = rng.permutation(len(own) + len(negatives))
        items[row, : len(order)] = np.r_[own, negatives][order]
        is_own[row, : len(order)] = order < len(own)
    return items, is_own


def _scores(answers: Answers, is_own: np.ndarray) -> Measures:
    yes, no = answers == 1, answers == 0
    hits, own = (yes & is_own).sum(1), ((yes | no) & is_own).sum(1)
    return {
        "accuracy": share(hits + (no & ~is_own).sum(1), (yes | no).sum(1)),
        "precision": share(hits, yes.sum(1)),
        "recall": share(hits, own),
        "f1": share(2 * hits, yes.sum(1) + own),
    }


def _with_ratings(
    findings: Findings, context: StudyContext, rate: Any, rng: np.random.Generator
) -> Findings:
    """Adds to `findings` how simulated ratings compare with the real held-out ones, if any."""
    members, parts = context.members, context.world.parts
    items, real = np.full((len(members), RATED), EMPTY), np.full((len(members), RATED), np.nan)
    for row, user in enumerate(members):
        own = parts[Part.TEST].of(user)
        own = own.only(rng.permutation(np.flatnonzero(own.is_rated))[:RATED])
        items[row, : len(own.item)], real[row, : len(own.item)] = own.item, own.rating
    if np.isnan(real).all():
        return findings._replace(method=f"{findings.method} The log has no ratings to compare.")
    context.say("Asking for ratings.")
    given = rate(items)
    real[np.isnan(given)] = np.nan
    fitted = context.tastes.rating.at(members[:, None], items).clip(1, 5)
    guesses = {
        "The shopper's rating": given,
        "The fast shopper's mean, with no noise": fitted,
        "The user's own mean": [[parts[Part.SHOPPER].of(user).rating.mean()] for user in members],
    }
    counts, errors = (~np.isnan(real)).sum(1), {}
    for name, guess in guesses.items():
        gaps = np.nan_to_num(guess - real)
        mae, mse = share(abs(gaps).sum(1), counts), share((gaps**2).sum(1), counts)
        errors[name] = estimates({"mae": mae, "rmse": np.sqrt(mse)})
    shares = {
        name: [float((stars == n).sum() / counts.sum()) for n in range(1, 6)]
        for name, stars in {"real": real, "simulated": given}.items()
        if counts.any()
    }
    note = "In stars, on the same held-out items. A shopper's rating includes random noise."
    curves = {name: list(enumerate(own, 1)) for name, own in shares.items()}
    chart = line_chart("Ratings", "The share of each, from 1 to 5 stars.", curves, from_zero=True)
    return findings._replace(
        results=findings.results | {"rating_error": errors, "rating_shares": shares},
        tables=[*findings.tables, ResultTable("Rating error", note, errors)],
        plots=[*findings.plots, chart],
    )
