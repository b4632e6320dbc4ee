"""The retraining study, which asks whether training on simulated feedback helps a recommender."""

import numpy as np

from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Bars, Findings, Table
from recpilot_jax.simulation.studies import measures


def study(context: StudyContext) -> Findings:
    visits, rows, gains = context.visit_count(1), {}, {}
    for name in context.names("mf", "multvae", "lightgcn", retrained=True):
        first = context.run(
            name, context.recommender(name, context.history), visits, context.history
        )
        had, found = context.history.plus(first.pairs(np.ones_like(first.watched))), {}
        arms = {
            "nothing": np.zeros_like(first.watched),
            "watched": first.watched,
            "unwatched": ~first.watched,
        }
        for added, chosen in arms.items():
            arm, history = f"{name} + {added}", context.history.plus(first.pairs(chosen))
            recommender = context.recommender(name, history)
            found[added] = measures.recall(context, arm, recommender, history, had)
            found[added] |= measures.of_visits(
                context.run(arm, recommender, visits, history, had, 1)
            )
            found[added] = measures.without(found[added], first)
            rows[arm] = measures.estimates(found[added])
            if added != "nothing":
                gains[arm] = measures.estimates(found[added], found["nothing"])
    plotted = {
        "recall@20": ("Offline Recall@20", "On real held-out items."),
        "satisfaction": ("Satisfaction", "From 1 to 10, on the next visit."),
    }
    return Findings(
        "Retraining on simulated feedback",
        "After a visit, each recommender is trained again with what was watched, or as a control "
        "with what was not. No arm may show an item of that visit again, or is tested on one.",
        {"visits": visits, "recommenders": rows, "gains": gains},
        [Table("Means", measures.NOTE, rows), Table("Less no retraining", "User by user.", gains)],
        [
            Bars(*labels, {arm: row[key] for arm, row in rows.items()})
            for key, labels in plotted.items()
        ],
    )
