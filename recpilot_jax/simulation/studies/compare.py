"""The comparison study, in which the same shoppers visit each recommender."""

from recpilot_jax.simulation.context import BUILT_IN, StudyContext
from recpilot_jax.simulation.findings import Bars, Findings, Table
from recpilot_jax.simulation.studies import measures


def study(context: StudyContext) -> Findings:
    history, visits, found = context.history, context.visit_count(3), {}
    for name in context.names(*BUILT_IN):
        recommender = context.recommender(name, history)
        found[name] = measures.of_visits(context.run(name, recommender, visits, history))
        found[name] |= measures.recall(context, name, recommender, history, history)
    rows = {name: measures.estimates(own) for name, own in found.items()}
    first, *others = found
    gaps = {name: measures.estimates(found[name], found[first]) for name in others}
    plotted = {
        "satisfaction": ("Satisfaction", "From 1 to 10."),
        "watched": ("Watched", "The share of the items shown."),
        "reward": ("Reward", "For time, turns and coming back."),
        "recall@20": ("Offline Recall@20", "On real held-out items, with no simulation."),
    }
    return Findings(
        "Recommenders compared",
        f"The same shoppers visit each recommender. Visits, at most: {visits}.",
        {"visits": visits, "recommenders": rows, "less_the_first": gaps},
        [Table("Means", measures.NOTE, rows), Table(f"Less {first}", "User by user.", gaps)],
        [
            Bars(*labels, {name: row[key] for name, row in rows.items()})
            for key, labels in plotted.items()
        ],
    )
