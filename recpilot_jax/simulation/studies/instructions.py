"""The study of whether following simulated shoppers' requests, such as "less war", retains them."""

import numpy as np

from recpilot_jax.pages.charts import line_chart
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Bars, Findings, ResultTable, effect
from recpilot_jax.simulation.recommenders.constraints import Constraints, Following
from recpilot_jax.simulation.studies import measures
from recpilot_jax.simulation.visits import Visits


def study(context: StudyContext) -> Findings:
    measures.require_tags(context)
    count, constraints = context.visit_count(5), Constraints(context.world)
    rows, gains, kept, said, plots = {}, {}, {}, {}, []
    for name in context.names("mf"):
        found = []
        for way in ("ignoring", "following"):
            arm, recommender = f"{name}, {way}", context.recommender(name, context.history)
            if way == "following":
                recommender = Following(recommender, constraints)
            visits = context.run(arm, recommender, count, context.history)
            found.append(measures.of_visits(visits))
            rows[arm], kept[arm] = measures.estimates(found[-1]), _retention(visits)
            said[arm] = _instructions(context, visits, constraints)
        gains[name] = measures.estimates(found[1], found[0])
        curves = {arm: list(enumerate(own)) for arm, own in list(kept.items())[-2:]}
        note = "The share who will come back, after each visit."
        plots.append(line_chart("Retention", note, curves, from_zero=True))
    rewards = {arm: row["reward"] for arm, row in rows.items()}
    effects = {"returns": "how often they come back", "satisfaction": "satisfaction"}
    return Findings(
        "Do shoppers stay if the recommender does as they say?",
        [
            effect(f"For {name}, following instructions", measure, own[key])
            for name, own in gains.items()
            for key, measure in effects.items()
        ],
        "A shopper who is about to leave may say what they want, and then sees another page. One "
        f"arm turns that into a constraint for the rest of the visit. Visits, at most: {count}.",
        {
            "visits": count,
            "recommenders": rows,
            "gains": gains,
            "retention": kept,
            "instructions": said,
        },
        [
            ResultTable("Gain from following", "Paired by user.", gains),
            ResultTable("Means", measures.note(context), rows),
            ResultTable(
                "Instructions", "Understood ones name something that the catalogue has.", said
            ),
        ],
        [*plots, Bars("Reward", "For time, pages and coming back.", rewards)],
        ["The fast shopper's gains follow from the moods that it is given."] * (not context.player),
    )


def _retention(visits: Visits) -> list[float]:
    """Returns the share of shoppers who will come back after each visit, starting with 1."""
    is_known = ~visits.measures["lost"].any(0)
    back = visits.measures["comes_back"][:, is_known]
    return np.r_[1, back.mean(1)].tolist() if is_known.any() else []


def _instructions(
    context: StudyContext, visits: Visits, constraints: Constraints
) -> dict[str, int]:
    """Counts shoppers' instructions, such as "less horror", and those that could be parsed."""
    given, numbers = [w for w in visits.words if "instruction" in w], context.world.item_numbers
    masks = (constraints.read(w["instruction"], [numbers[x] for x in w["page"]]) for w in given)
    return {"given": len(given), "understood": sum(mask is not None for mask in masks)}
