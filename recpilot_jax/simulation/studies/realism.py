"""The realism study, which compares a shop's simulated visits with its real held-out ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.evaluation.metrics import PerUser, share
from recpilot_jax.simulation import real_visits
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Bars, Findings, ResultTable, figure
from recpilot_jax.simulation.studies.measures import Measures, estimates
from recpilot_jax.simulation.world import Part

CLOSE = 0.2
"""The realism study calls a simulated mean close if its relative error is at most this."""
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
    real, found = _real(context), {}
    require(not np.isnan(real["length"]).all(), "None of these shoppers has a held-out visit.")
    for name in context.names("nothing", "buy_again"):
        done = context.run(name, context.recommender(name, history), visits, history, afresh=True)
        columns = done.measures | {"could_come_back": done.measures["finished"]}
        simulated = _means(lambda column: column.sum(0), columns)
        found[name] = {key: _compared(simulated[key], real[key]) for key in MEASURES}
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
            *(f"The log cannot measure {MEASURES[x][0].lower()}." for x in own if x not in known),
        ],
        f"Each shopper makes {visits} first visit(s). Their means are compared with those of the "
        "same user's real visits in the test.",
        {
            "visits": visits,
            "days_to_come_back": (days := real_visits.return_window(world)),
            "measures": found,
        },
        [
            ResultTable(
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


def _compared(simulated: PerUser, real: PerUser) -> dict[str, Any]:
    """Estimates a real and a simulated mean over the users who have both, and their ratio."""
    difference = simulated - real
    both = {"real": real, "simulated": simulated, "difference": difference}
    row = estimates({x: np.where(np.isnan(difference), np.nan, own) for x, own in both.items()})
    return row | {"ratio": row["simulated"]["mean"] / x if (x := row["real"]["mean"]) else None}


def _means(total: Callable[[Any], PerUser], visits: Mapping[str, Any]) -> Measures:
    """Returns each user's conversion, basket size and so on. `total` sums visit values by user."""
    baskets, items = total(visits["basket"] > 0), total(visits["basket"])
    return {
        "length": share(total(visits["length"]), total(visits["finished"])),
        "conversion": share(baskets, total(visits["finished"])),
        "basket_size": share(items, baskets),
        "spend": share(total(visits["spend"]), baskets),
        "repeat_share": share(total(visits["bought_again"]), items),
        "comes_back": share(total(visits["comes_back"]), total(visits["could_come_back"])),
    }


def _real(context: StudyContext) -> Measures:
    world = context.world
    held = real_visits.visits_of(world, world.parts[Part.TEST])
    came_back = real_visits.coming_back(world, held)
    visits = {
        "finished": None,
        "length": held.items,
        "basket": held.bought,
        "spend": held.spend,
        "bought_again": held.bought_again,
        "comes_back": came_back == 1,
        "could_come_back": ~np.isnan(came_back),
    }
    return _means(lambda column: world.by_user(held.user, column)[context.members], visits)
