"""The per-member measures that several studies share."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.evaluation.metrics import PerUser
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Estimate, estimate, share
from recpilot_jax.simulation.recommenders.base import Recommender, Request, ask
from recpilot_jax.simulation.shoppers.base import Pages
from recpilot_jax.simulation.visits import Visits
from recpilot_jax.simulation.world import Pairs, Part

Measures = dict[str, PerUser]
NOTE = (
    "watched and rated 4+ are shares of the items shown. satisfaction, from 1 to 10, is a mean "
    "over visits. pages to reward are totals over the visits, so a shopper who does not come back "
    "adds no more."
)


def of_visits(visits: Visits) -> Measures:
    """Returns each member's engagement, satisfaction and reward over an arm's visits."""
    total, shown = {name: own.sum(0) for name, own in visits.measures.items()}, visits.shown
    seen, watched, liked = (
        np.bincount(shown.member, weights, len(visits.members))
        for weights in (None, visits.watched, shown.rating >= 4)
    )
    measures = {
        "watched": share(watched, seen),
        "rated_4+": share(liked, seen),
        "satisfaction": share(total["satisfaction"], total["finished"]),
        "pages": total["turns"],
        "minutes": total["minutes"],
        "returns": total["comes_back"],
        "reward": total["rewards"],
    }
    return without(measures, visits)


def without(measures: Measures, *earlier: Visits) -> Measures:
    """Sets the measures to NaN for members whose LLM gave no valid reply at any of these visits."""
    is_lost = np.any([visits.measures["lost"].any(0) for visits in earlier], 0)
    return {name: np.where(is_lost, np.nan, own) for name, own in measures.items()}


def estimates(measures: Measures, less: Mapping[str, PerUser] | None = None) -> dict[str, Estimate]:
    """Estimates each measure's mean, or its mean paired difference from `less`."""
    return {name: estimate(own - (less[name] if less else 0)) for name, own in measures.items()}


def requests(context: StudyContext, k: int, history: Pairs, had: Pairs) -> list[Request]:
    """Returns a request for `k` items for each member, which excludes their items in `had`."""
    first = Request(context.world, 0, k, history, ())
    return [
        dataclasses.replace(first, number=user, seen=had.of(user).item.tolist())
        for user in context.members.tolist()
    ]


def lists(
    context: StudyContext, name: str, recommender: Recommender, k: int, history: Pairs, had: Pairs
) -> Pages:
    """Returns a recommender's top `k` items for each member, without simulating a visit."""
    return ask(name, recommender, requests(context, k, history, had))


def recall(
    context: StudyContext, name: str, recommender: Recommender, history: Pairs, had: Pairs
) -> Measures:
    """Returns each member's Recall@20 on their real test items that are not in `had`."""
    test, ranked = (
        context.world.parts[Part.TEST],
        lists(context, name, recommender, 20, history, had),
    )
    wanted = [np.setdiff1d(test.of(user).item, had.of(user).item) for user in context.members]
    hits = [np.isin(own, listed).sum() for own, listed in zip(wanted, ranked, strict=True)]
    return {"recall@20": share(hits, np.array(list(map(len, wanted))))}


def require_tags(context: StudyContext) -> None:
    require(
        bool(context.world.tags), "This study needs --items with a column such as genre or brand."
    )
