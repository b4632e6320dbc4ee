"""The study that compares recommenders by having the same simulated shoppers visit each."""

from recpilot_jax.simulation.context import BUILT_IN, StudyContext
from recpilot_jax.simulation.findings import (
    Bars,
    Estimate,
    Findings,
    ResultTable,
    direction,
    effect,
    figure,
    with_interval,
)
from recpilot_jax.simulation.studies import measures

SHOP_DEFAULTS = "nothing", "random", "popular", "buy_again", "item_knn", "mf"
Rows = dict[str, dict[str, Estimate]]


def study(context: StudyContext) -> Findings:
    history, visits, found = context.history, context.visit_count(3), {}
    for name in context.names(*(SHOP_DEFAULTS if context.is_shop else BUILT_IN)):
        recommender = context.recommender(name, history)
        found[name] = measures.of_visits(context.run(name, recommender, visits, history))
        found[name] |= measures.on_test(context, name, recommender, history, history)
    rows = {name: measures.estimates(own) for name, own in found.items()}
    first, best = next(iter(found)), next(iter(measures.ranked(rows, "reward")))

    def gaps_to(one: str) -> Rows:
        return {x: measures.estimates(own, found[one]) for x, own in found.items() if x != one}

    def best_first(table: Rows) -> Rows:
        return {name: table[name] for name in measures.ranked(table, "reward")}

    finding = _verdict(rows, gaps := gaps_to(best), best)
    if "nothing" in gaps:
        gain, spend = gaps_to("nothing")[best]["spend"], rows["nothing"]["spend"]["mean"]
        sentence = effect(f"Against showing nothing, {best}", "a shopper's spend", gain)
        finding.append(f"{sentence} With nothing shown it is {figure(spend)}.")
    plotted = {
        "reward": ("Reward", "Summed over the visits."),
        "spend": ("Spend", "By one shopper, over the visits."),
        "satisfaction": ("Satisfaction", "From 1 to 10."),
        context.liked: (context.liked.capitalize(), "The share of the items shown."),
        "recall@20": ("Offline Recall@20", "On real held-out items, with no simulation."),
    }
    return Findings(
        f"Which recommender {'sells the most' if context.is_shop else 'satisfies shoppers'}, and "
        "keeps them?",
        finding,
        f"The same shoppers visit each recommender up to {visits} time(s), with the same seed.",
        {"visits": visits, "recommenders": rows, "less_the_first": gaps_to(first)}
        | {"best": best, "less_the_best": gaps},
        [
            ResultTable("Means", measures.note(context), best_first(rows)),
            ResultTable(f"Difference from {best}", "Paired by user.", best_first(gaps)),
        ],
        [Bars(*about, measures.ranked(rows, x)) for x, about in plotted.items() if x in rows[best]],
        ["The best is picked on these same visits, so a narrow lead may be noise."] * bool(gaps),
    )


def _verdict(rows: Rows, gaps: Rows, best: str) -> list[str]:
    if not gaps:
        return [f"{best} earns a reward of {figure(rows[best]['reward']['mean'] or 0)}."]
    behind = measures.ranked(gaps, "reward")
    level, second = [name for name, gap in behind.items() if not direction(gap)], next(iter(behind))
    offline = next(iter(measures.ranked(rows, "recall@20")))
    return [
        f"There is no clear difference between {', '.join(level)} and {best}."
        if level
        else f"{best} is clearly the best.",
        f"{best} has the highest reward, {figure(rows[best]['reward']['mean'] or 0)}. Next is "
        f"{second}, at {with_interval(behind[second])} from it.",
        f"Real Recall@20 puts {'it first too' if offline == best else f'{offline} first'}.",
    ]
