"""The filter bubble study: do recommendations narrow as a model retrains on simulated feedback?"""

from recpilot_jax.evaluation.metrics import share
from recpilot_jax.pages.charts import line_chart
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Estimate, Findings, ResultTable, direction, effect
from recpilot_jax.simulation.recommenders.base import ask
from recpilot_jax.simulation.shoppers.base import Pages
from recpilot_jax.simulation.studies import measures

LISTED = 50


def study(context: StudyContext) -> Findings:
    measures.require_tags(context)
    rounds, attribute = context.visit_count(4), context.world.tags[0].attribute
    found, changes = dict[str, list[dict[str, Estimate]]](), {}
    for name in context.names("mf", retrained=True):
        history = seen = context.history
        frozen, done = context.recommender(name, history), []
        arms: dict[str, list[measures.Measures]] = {"retrained": [], "frozen": []}
        for number in range(rounds + 1):
            recommender = context.recommender(name, history) if number else frozen
            for arm, each in zip(arms.values(), (recommender, frozen), strict=True):
                lists = ask(name, each, measures.requests(context, LISTED, history, seen))
                arm.append(_diversity(context, attribute, lists))
            if number < rounds:
                label = f"{name}, round {number + 1}"
                done.append(visits := context.run(label, recommender, 1, history, seen, number))
                history = history.plus(visits.pairs(visits.watched))
                seen = seen.plus(visits.pairs())
        arms = {arm: [measures.without(each, *done) for each in own] for arm, own in arms.items()}
        found |= {f"{name}, {arm}": list(map(measures.estimates, own)) for arm, own in arms.items()}
        changes[name] = measures.estimates(arms["retrained"][-1], arms["frozen"][-1])
    rows = {f"{arm}, round {n}": row for arm, own in found.items() for n, row in enumerate(own)}
    titles = {"top_share": "The commonest value's share", "values": "Different values"}
    plots = [
        line_chart(
            f"{title}: {name}",
            f"Of {attribute}, by round.",
            {
                arm: [(n, row[key]["mean"] or 0) for n, row in enumerate(found[f"{name}, {arm}"])]
                for arm in ("retrained", "frozen")
            },
            from_zero=True,
        )
        for name in changes
        for key, title in titles.items()
    ]
    narrowed = [name for name, own in changes.items() if direction(own["top_share"]) > 0]
    note = f"Top share is the share of a list's items that have its commonest value of {attribute}."
    return Findings(
        "Do lists narrow as a recommender is retrained on its own visits?",
        [
            f"Lists narrow for {', '.join(narrowed)}." if narrowed else "No filter bubble shows.",
            *(
                effect(f"Retraining {name}", f"the commonest {attribute}'s share", own["top_share"])
                for name, own in changes.items()
            ),
        ],
        f"Each round is a visit, and then retraining on what was {context.liked}. We measure each "
        f"shopper's next {LISTED} items. The frozen recommender is not retrained.",
        {"attribute": attribute, "rounds": found, "retrained_less_frozen": changes},
        [
            ResultTable("Change from retraining", "At the end, paired by user.", changes),
            ResultTable("By round", note, rows),
        ],
        plots,
        [f"Tastes never change here, and {rounds} round(s) may be too few for a bubble to grow."],
    )


def _diversity(context: StudyContext, attribute: str, lists: Pages) -> measures.Measures:
    """Returns how many values of `attribute` each top-k list has, and the commonest one's share."""
    columns = [tag.attribute == attribute for tag in context.world.tags]
    counts = (context.world.has_tag[:, columns][lists] * (lists >= 0)[..., None]).sum(1)
    return {
        "top_share": share(counts.max(1), (lists >= 0).sum(1)),
        "values": (counts > 0).sum(1, float),
    }
