"""The causal study, which runs DirectLiNGAM over items to find what drives simulated ratings."""

import numpy as np
from causallearn.search.FCMBased.lingam import DirectLiNGAM
from jaxtyping import Float

from recpilot_jax.errors import require
from recpilot_jax.evaluation.metrics import share
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Findings, Graph, ResultTable
from recpilot_jax.simulation.studies import measures
from recpilot_jax.simulation.visits import Visits

VARIABLES = ("quality", "popularity", "exposure", "views", "simulated rating")
REAL = 2
"""How many of the first `VARIABLES` come from the real log, so no simulated one can cause them."""
RESAMPLES, FEWEST_ITEMS, WEAKEST = 100, 20, 0.05


def study(context: StudyContext) -> Findings:
    name, *others = context.names("mf")[: None if context.chosen else 1]
    require(not others, "The causal study takes one recommender.")
    recommender = context.recommender(name, context.history)
    visits = context.run(name, recommender, context.visit_count(5), context.history)
    table = _by_item(context, visits)
    require(
        len(table) >= FEWEST_ITEMS,
        f"Only {len(table)} items were watched. Give more --users or --visits.",
    )
    varies = table.std(0) > 1e-9
    names = [variable for variable, kept in zip(VARIABLES, varies, strict=True) if kept]
    real = int(varies[:REAL].sum())
    order, weights, found_again = discover(table[:, varies], real, context.world.seed)
    ordered = [names[index] for index in order]
    edges = [(a, b) for a in order for b in order if abs(weights[b, a]) >= WEAKEST]
    rows = {
        f"{names[a]} → {names[b]}": {
            "weight": float(weights[b, a]),
            "found_again": float(found_again[b, a]),
        }
        for a, b in edges
    }
    note = (
        f"Weights are in standard deviations. Found again is the share of {RESAMPLES} resamples "
        "of the items that give the same arrow. The method assumes linear effects and no hidden "
        "cause."
    )
    drawn = [(order.index(a), order.index(b), float(weights[b, a])) for a, b in edges]
    means = {name: measures.estimates(measures.of_visits(visits))}
    causes = {edge.split(" → ")[0]: x for edge, x in rows.items() if edge.endswith(VARIABLES[-1])}
    listed = " and ".join(
        f"{cause} ({x['weight']:+.2f})" for cause, x in causes.items() if x["found_again"] >= 0.8
    )
    quality = "an item's mean rating in the real log"
    if not context.world.pairs.is_rated.any():
        quality = "how far down the funnel an item's real users went, as the log has no ratings"
    return Findings(
        "What drives an item's simulated rating?",
        [
            f"The simulated rating follows {listed}."
            if listed
            else "No variable clearly drives the simulated rating."
        ],
        f"DirectLiNGAM, on the {len(table):,} items that were watched. Quality is {quality}, and "
        "popularity its number of real users. Neither may be an effect of the simulation. Counts "
        "are taken as logarithms.",
        {"items": len(table), "order": ordered, "edges": rows},
        [
            ResultTable("Effects", note, rows),
            ResultTable("The visits", measures.note(context), means),
        ],
        [Graph("Causes above effects", "Orange is negative.", ordered, drawn)],
        ["The arrows show how the simulator is built. They say nothing of what drives people."],
    )


def discover(
    table: Float[np.ndarray, "rows N"], real: int, seed: int
) -> tuple[list[int], Float[np.ndarray, "N N"], Float[np.ndarray, "N N"]]:
    """Runs DirectLiNGAM, given that the other columns cannot cause the first `real` ones.

    Returns the causal order, the weights indexed by effect and then cause, and the share of
    bootstrap resamples in which each edge is found again.
    """
    table, rng = (table - table.mean(0)) / table.std(0), np.random.default_rng(seed)
    known = np.full((table.shape[1],) * 2, -1)  # By effect and cause; 0 is "no path".
    known[:real, real:] = 0
    resamples = (rng.choice(table, len(table)) for _ in range(RESAMPLES))
    model, *again = (
        DirectLiNGAM(prior_knowledge=known).fit(rows)
        for rows in (table, *resamples)
        if rows.std(0).min() > 1e-9
    )
    weights = model.adjacency_matrix_
    is_same = [each.adjacency_matrix_ * np.sign(weights) >= WEAKEST for each in again]
    return list(map(int, model.causal_order_)), weights, np.mean(is_same, 0)


def _by_item(context: StudyContext, visits: Visits) -> Float[np.ndarray, "items variables"]:
    """Returns each watched item's real quality and popularity, and simulated counts and rating."""
    real, shown, items = context.world.pairs, visits.shown, len(context.world.item_ids)
    users, stars = (np.bincount(real.item, weights, items) for weights in (None, real.rating))
    exposure, views, given = (
        np.bincount(shown.item, w, items) for w in (None, visits.watched, shown.rating)
    )
    columns = share(stars, users), *np.log1p([users, exposure, views]), share(given, views)
    return np.stack(columns, 1)[(views > 0) & (users > 0)]
