"""The retraining study, which asks whether training on simulated feedback helps a recommender."""

import numpy as np

from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Bars, Findings, ResultTable, effect
from recpilot_jax.simulation.studies import measures


def study(context: StudyContext) -> Findings:
    visits, liked, rows, gains, helped = context.visit_count(1), context.liked, {}, {}, {}
    for name in context.names("mf", "multvae", "lightgcn", retrained=True):
        recommender = context.recommender(name, context.history)
        first = context.run(name, recommender, visits, context.history)
        seen, watched, found = context.history.plus(first.pairs()), first.watched, {}
        arms = {"nothing": np.zeros_like(watched), liked: watched, f"un{liked}": ~watched}
        for added, chosen in arms.items():
            arm, history = f"{name} + {added}", context.history.plus(first.pairs(chosen))
            recommender = context.recommender(name, history)
            recall = measures.on_test(context, arm, recommender, history, seen)
            second = context.run(arm, recommender, visits, history, seen, round=1)
            found[added] = measures.without(recall | measures.of_visits(second), first)
            rows[arm] = measures.estimates(found[added])
            if added != "nothing":
                gains[arm] = measures.estimates(found[added], found["nothing"])
        helped[name] = gains[f"{name} + {liked}"]
    pleased = "reward" if context.is_shop else "satisfaction"
    effects = {pleased: f"the next visit's {pleased}", "recall@20": "real Recall@20"}
    plotted = {
        "recall@20": ("Offline Recall@20", "On real held-out items."),
        pleased: (f"Simulated {pleased}", "On the next visit."),
    }
    return Findings(
        f"Does training on what simulated shoppers {liked} help a recommender?",
        [
            effect(f"Retraining {name}", measure, own[key])
            for name, own in helped.items()
            for key, measure in effects.items()
        ],
        f"After a visit, each recommender is trained again with what was {liked}, or as a control "
        "with what was not."
        + " No arm may show an item of that visit again, or is tested on one."
        * (not context.is_shop),
        {"visits": visits, "recommenders": rows, "gains": gains},
        [
            ResultTable("Gain over no retraining", "Paired by user.", gains),
            ResultTable("Means", measures.note(context), rows),
        ],
        [
            Bars(*labels, {arm: row[key] for arm, row in rows.items()})
            for key, labels in plotted.items()
        ],
        ["The shoppers who give the feedback also judge the result, so trust Recall@20 more."],
    )
