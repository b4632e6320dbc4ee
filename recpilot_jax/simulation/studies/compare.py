"""The study that compares recommenders by having the same simulated shoppers visit each."""

import numpy as np

from recpilot_jax.simulation.context import BUILT_IN, StudyContext, is_endpoint
from recpilot_jax.simulation.findings import (
    Bars,
    Estimate,
    Findings,
    ResultTable,
    direction,
    effect,
    estimate,
    figure,
    with_interval,
)
from recpilot_jax.simulation.studies import measures

SHOP_DEFAULTS = "nothing", "random", "popular", "buy_again", "item_knn", "mf"
SEEDS, RIVALS = 5, 2
"""A lead is checked on this many seeds, against this many runners-up."""
_OTHER_RECALL = (
    "Real Recall@20 is not a training run's recall. These recommenders learn from under half of "
    "the log, and for viewers only an item that is new to its user counts."
)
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

    over_seeds = _over_seeds(context, gaps := gaps_to(best), best, visits)
    finding = _verdict(rows, gaps, over_seeds, best)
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
        | {"best": best, "less_the_best": gaps, "less_the_best_over_seeds": over_seeds},
        [
            ResultTable("Means", measures.note(context), best_first(rows)),
            ResultTable(f"Difference from {best}", "Paired by user.", best_first(gaps)),
        ],
        [Bars(*about, measures.ranked(rows, x)) for x, about in plotted.items() if x in rows[best]],
        [_OTHER_RECALL],
    )


def _over_seeds(context: StudyContext, gaps: Rows, best: str, visits: int) -> dict[str, Estimate]:
    """Returns the runners-up's reward less the best's, as a mean over seeds, if the lead is clear.

    It is empty if a new seed would cost LLM calls, or a recommender cannot learn another split.
    """
    behind = measures.ranked(gaps, "reward")
    names = [best, *list(behind)[:RIVALS]]
    is_fixed = context.player or any(x == "policy" or is_endpoint(x) for x in names)
    if is_fixed or not behind or not all(map(direction, behind.values())):
        return {}
    found = {name: [behind[name]["mean"]] for name in names[1:]}
    for step in range(1, SEEDS):
        context.say(f"Checking the lead of {best} on seed {step + 1} of {SEEDS}.")
        other = context.reseeded((context.world.seed + step) % 2**31)
        runs = (
            other.run(x, other.recommender(x, other.history), visits, other.history) for x in names
        )
        first, *rewards = (measures.of_visits(run)["reward"].mean() for run in runs)
        for own, reward in zip(found.values(), rewards, strict=True):
            own.append(reward - first)
    return {name: estimate(np.array(own)) for name, own in found.items()}


def _verdict(rows: Rows, gaps: Rows, over_seeds: dict[str, Estimate], best: str) -> list[str]:
    reward = figure(rows[best]["reward"]["mean"] or 0)
    if not gaps:
        return [f"{best} earns a reward of {reward}."]
    behind = measures.ranked(gaps, "reward")
    level = [name for name, gap in (behind | over_seeds).items() if direction(gap) >= 0]
    if level:
        verdict = f"{best} is not clearly better than {', '.join(level)}."
    elif over_seeds:
        verdict = f"{best} is clearly the best, over {SEEDS} seeds."
    else:
        verdict = f"{best} leads on this seed. Try other seeds before you choose it."
    second, gap = next(iter(behind.items()))
    said = [
        verdict,
        f"On this seed, {best} has the highest reward, {reward}. Next is {second}, at "
        f"{with_interval(gap)} from it.",
    ]
    if over_seeds:
        means = (f"{name} is at {with_interval(own)}" for name, own in over_seeds.items())
        said.append(f"Over {SEEDS} seeds, each with its own split, {' and '.join(means)}.")
    offline, recall = next(iter(measures.ranked(rows, "recall@20").items()))
    if recall["mean"]:
        said.append(f"Real Recall@20 is highest for {offline}: {figure(recall['mean'])}.")
    return said
