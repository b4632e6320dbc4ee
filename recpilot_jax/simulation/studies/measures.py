"""The per-shopper metrics that several simulated studies share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.evaluation import metrics
from recpilot_jax.evaluation.metrics import PerUser, share
from recpilot_jax.evaluation.protocol import Truth
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.findings import Estimate, estimate
from recpilot_jax.simulation.recommenders.base import PageRecommender, Request, ask
from recpilot_jax.simulation.shoppers.base import BOUGHT, Pages
from recpilot_jax.simulation.visits import Visits
from recpilot_jax.simulation.world import PURCHASE, Interactions, Numbers, Part

Measures = dict[str, PerUser]
_VIEWER_NOTE = (
    "Watched and rated 4+ are shares of the items shown. Satisfaction, from 1 to 10, is a mean "
    "over visits. The others are totals over the visits, so a shopper who does not come back adds "
    "no more. The reward is for time, pages and coming back."
)
_SHOP_NOTE = (
    "Clicked and bought are shares of the items shown. The others are totals for a shopper over "
    "the visits, so one who does not come back adds no more. Spend on pages includes what they "
    "came for anyway. The reward is 1 for each mean basket's worth spent, 0.2 for a page and 1 "
    "for coming back."
)


def note(context: StudyContext) -> str:
    return _SHOP_NOTE if context.is_shop else _VIEWER_NOTE


def of_visits(visits: Visits) -> Measures:
    """Returns each shopper's engagement, and satisfaction or spend, over all their visits."""
    total, shown = {name: own.sum(0) for name, own in visits.measures.items()}, visits.shown
    items, watched, liked, bought = (
        np.bincount(shown.member, weights, len(visits.members))
        for weights in (None, visits.watched, shown.rating >= 4, shown.did[:, BOUGHT])
    )
    if "spend" in total:
        measures = {"clicked": share(watched, items), "bought": share(bought, items)}
        measures |= {name: total[name] for name in ("basket", "spend", "spend_on_pages")}
        measures["pages"] = total["turns"]
    else:
        measures = {
            "watched": share(watched, items),
            "rated_4+": share(liked, items),
            "satisfaction": share(total["satisfaction"], total["finished"]),
            "pages": total["turns"],
            "minutes": total["minutes"],
        }
    return without(measures | {"returns": total["comes_back"], "reward": total["rewards"]}, visits)


def ranked(rows: Mapping[str, Mapping[str, Estimate]], measure: str) -> dict[str, Estimate]:
    """Returns each recommender's estimate of the metric `measure`, from the highest mean down."""
    estimates = ((name, row[measure]) for name, row in rows.items())
    return dict(sorted(estimates, key=lambda pair: -(pair[1]["mean"] or 0)))


def without(measures: Measures, *earlier: Visits) -> Measures:
    """Sets to NaN the metrics of shoppers whose LLM failed to reply in any `earlier` visit."""
    is_lost = np.any([visits.measures["lost"].any(0) for visits in earlier], 0)
    return {name: np.where(is_lost, np.nan, own) for name, own in measures.items()}


def estimates(measures: Measures, less: Mapping[str, PerUser] | None = None) -> dict[str, Estimate]:
    """Returns each per-shopper metric's mean and interval, after subtracting a baseline `less`."""
    return {name: estimate(own - (less[name] if less else 0)) for name, own in measures.items()}


def truth(context: StudyContext, held: Interactions, seen: Interactions) -> list[Numbers]:
    """Returns each shopper's relevant items in `held`: purchases in a shop, else the unseen."""
    if context.is_shop:
        bought = held.only(held.action == PURCHASE)
        return [np.unique(bought.of(user).item) for user in context.members]
    return [np.setdiff1d(held.of(user).item, seen.of(user).item) for user in context.members]


def scored(
    metric: Callable[..., PerUser], ranked: Pages, wanted: Sequence[Numbers], k: int
) -> PerUser:
    """Returns each shopper's `metric`@k of `ranked` against `wanted`, or NaN with none wanted."""
    sizes, scores = np.array(list(map(len, wanted))), np.full(len(wanted), np.nan)
    if (has_items := sizes > 0).any():
        own = Truth(np.arange(has_items.sum()).repeat(sizes[has_items]), np.concatenate(wanted))
        scores[has_items] = metric(own.rows, own.ranks(ranked[has_items, :k]), k)
    return scores


def requests(
    context: StudyContext, k: int, history: Interactions, seen: Interactions
) -> list[Request]:
    """Returns a top-`k` request per simulated shopper. Outside a shop, `seen` items are barred."""
    seen = seen.only(slice(0)) if context.is_shop else seen
    return [
        Request(context.world, user, k, history, seen.of(user).item.tolist())
        for user in context.members.tolist()
    ]


def on_test(
    context: StudyContext,
    name: str,
    recommender: PageRecommender,
    history: Interactions,
    seen: Interactions,
    metric: Callable[..., PerUser] = metrics.recall,
    k: int = 20,
) -> Measures:
    """Returns each shopper's Recall@20, or another metric, on their real test items."""
    wanted = truth(context, context.world.parts[Part.TEST], seen)
    ranked = ask(name, recommender, requests(context, k, history, seen))
    return {f"{metric.__name__}@{k}": scored(metric, ranked, wanted, k)}


def require_tags(context: StudyContext) -> None:
    require(
        bool(context.world.tags), "This study needs --items with a column such as genre or brand."
    )
