"""The realism study, which sets a shop's simulated visits beside its real held-out ones."""

from typing import Any

import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.evaluation.metrics import share
from recpilot_jax.simulation import trips
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Bars, Findings, Table, estimate, figure
from recpilot_jax.simulation.studies.measures import Measures
from recpilot_jax.simulation.visits import Visits
from recpilot_jax.simulation.world import Part

CLOSE = 0.2
"""A simulated mean is called close if it is within this share of the real one."""
MEASURES = {
    "length": ("Length", "The items that a visit looks at or buys."),
    "conversion": ("Conversion", "The share of visits that buy."),
    "basket_size": ("Basket size", "The items of a visit that buys."),
    "spend": ("Spend", "In a visit that buys."),
    "repeat_share": ("Repeat share", "The share of purchases that the shopper had bought before."),
    "comes_back": ("Coming back", "The share of visits that another follows within {} day(s)."),
}


def study(context: StudyContext) -> Findings:
    world, history, visits = context.world, context.history, context.visit_count(8)
    real, simulated = _real(context), {}
    require(not np.isnan(real["length"]).all(), "None of these shoppers has a held-out visit.")
    for name in context.names("nothing", "buy_again"):
        done = context.run(name, context.recommender(name, history), visits, history, afresh=True)
        simulated[name] = _simulated(done)
    found = {
        name: {key: _beside(own[key], real[key]) for key in MEASURES}
        for name, own in simulated.items()
    }
    first, own = next(iter(found.items()))
    known = {key: row["ratio"] for key, row in own.items() if row["ratio"] is not None}
    off = {MEASURES[key][0].lower(): x for key, x in known.items() if abs(x - 1) > CLOSE}
    named = {"nothing": "no recommender"}
    return Findings(
        "Are simulated visits like the shop's real ones?",
        [
            f"{len(known) - len(off)} of {len(known)} measures are within {CLOSE:.0%} of the real "
            f"ones, with {named.get(first, first)}.",
            *(f"Simulated {name} is {figure(x)} times the real one." for name, x in off.items()),
            *(f"The log cannot tell {MEASURES[x][0].lower()}." for x in own if x not in known),
        ],
        f"Each shopper makes {visits} first visit(s). Their means are set beside those of the same "
        "user's real visits in the test.",
        {"visits": visits, "days_to_come_back": (days := trips.soon(world)), "measures": found},
        [
            Table(
                f"With {named.get(name, name)}",
                "Means over the users who have both. The ratio is simulated over real.",
                {MEASURES[key][0]: row for key, row in rows.items()},
            )
            for name, rows in found.items()
        ],
        [
            Bars(
                title,
                note.format(days),
                {"real": own[key]["real"]}
                | {named.get(name, name): rows[key]["simulated"] for name, rows in found.items()},
            )
            for key, (title, note) in MEASURES.items()
            if key in known
        ],
        ["This checks what is fitted. Nothing in a log can check what a recommendation changes."]
        + ["The log has only purchases, so every visit converts."]
        * bool(np.nanmin(real["conversion"]) == 1)
        + ["With a random split, the test's visits count as returns in fitting too."]
        * (not world.by_time),
    )


def _beside(simulated: Any, real: Any) -> dict[str, Any]:
    has_both = ~np.isnan(simulated + real)
    row: dict[str, Any] = {
        name: estimate(np.where(has_both, values, np.nan))
        for name, values in (
            ("real", real),
            ("simulated", simulated),
            ("difference", simulated - real),
        )
    }
    return row | {
        "ratio": row["simulated"]["mean"] / mean if (mean := row["real"]["mean"]) else None
    }


def _means(totals: dict[str, Any]) -> Measures:
    return {
        "length": share(totals["length"], totals["visits"]),
        "conversion": share(totals["baskets"], totals["visits"]),
        "basket_size": share(totals["basket"], totals["baskets"]),
        "spend": share(totals["spend"], totals["baskets"]),
        "repeat_share": share(totals["bought_again"], totals["basket"]),
        "comes_back": share(totals["comes_back"], totals["could_come_back"]),
    }


def _simulated(visits: Visits) -> Measures:
    own = visits.measures
    more = {
        "visits": own["finished"],
        "could_come_back": own["finished"],
        "baskets": own["basket"] > 0,
    }
    return _means({name: values.sum(0) for name, values in (own | more).items()})


def _real(context: StudyContext) -> Measures:
    world = context.world
    held = trips.trips_of(world, world.parts[Part.TEST])
    came_back = trips.coming_back(world, held)
    by_visit = {
        "visits": None,
        "length": held.items,
        "baskets": held.bought > 0,
        "basket": held.bought,
        "spend": held.spend,
        "bought_again": held.bought_again,
        "comes_back": came_back == 1,
        "could_come_back": ~np.isnan(came_back),
    }
    users = len(world.user_ids)
    return _means(
        {x: np.bincount(held.user, own, users)[context.members] for x, own in by_visit.items()}
    )
