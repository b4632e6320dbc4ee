"""Fits simulated viewers' preferences, ratings and traits to their own split of the log.

Each model is a sum of a few features, weighted by a regression on the validation part. Each feature
is a dot product of a user's vector and an item's, so the sum is one too.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize, special
from sklearn.utils.extmath import randomized_svd

from recpilot_jax.errors import require
from recpilot_jax.simulation.negatives import NegativeSampler
from recpilot_jax.simulation.world import PURCHASE, Interactions, Numbers, Part, World

RANK = 16
SHRINK = 5
"""The number of pseudo-observations by which each mean is shrunk towards the overall mean."""


class DotProduct(NamedTuple):
    """A function of a user and an item that is the dot product of their vectors."""

    users: Float[Any, "users width"]
    items: Float[Any, "items width"]

    def at(self, users: Any, items: Any) -> Any:
        return (self.users[users] * self.items[items]).sum(-1)


class Preferences(NamedTuple):
    """The fitted preferences of every user."""

    want: DotProduct
    """The log-odds that a user interacts with an item, fitted with one negative per positive."""
    rating: DotProduct
    rating_noise: float
    leaning: Float[Any, "users tags"]
    """For each user and tag (a genre, say), log(its share of their items / its overall share)."""
    buys: Float[Any, "users"]
    """For each user, the share of the items that they interacted with that they bought."""


def fit_tastes(world: World, by_popularity_alone: bool = False) -> Preferences:
    """Fits every user's tastes. With `by_popularity_alone`, all users want the same items."""
    pairs, held = world.parts[Part.SHOPPER], world.parts[Part.VALIDATION]
    require(len(held.user) >= 10, "The log needs more users with 8 or more items to fit shoppers.")
    features = taste_features(world, pairs)[: 2 if by_popularity_alone else None]
    want = _want(world, features, held, 0 if by_popularity_alone else 0.5)
    sizes = world.by_user(pairs.user)
    leaning, tags = _by_tag(world, pairs)
    rating, noise = _rating(world, pairs, held, tags, want)
    is_bought = pairs.action == PURCHASE
    buys = (world.matrix(pairs, is_bought).sum(1) + SHRINK * is_bought.mean()) / (sizes + SHRINK)
    return Preferences(want, rating, noise, leaning.astype(np.float32), buys.astype(np.float32))


def taste_features(world: World, pairs: Interactions) -> list[DotProduct]:
    """Returns user-item features that predict interactions. The first two ignore the user."""
    seen, sizes = world.matrix(pairs), world.by_user(pairs.user)
    popularity = np.log1p(seen.sum(0))
    mainstream = (seen @ popularity + SHRINK * popularity[pairs.item].mean()) / (sizes + SHRINK)
    return [
        *(_scalars(world, users, items) for users in (1, mainstream) for items in (1, popularity)),
        _by_tag(world, pairs),
        *_neighbourhoods(world, pairs),
    ]


def _by_tag(world: World, pairs: Interactions) -> DotProduct:
    """Returns a user-item feature: the user's mean log-lift for the item's tags, such as genres."""
    seen, sizes = world.matrix(pairs), world.by_user(pairs.user)
    usual = (seen.sum(0) @ world.has_tag + 1) / (len(pairs.user) + 1)
    leaning = np.log((seen @ world.has_tag + SHRINK * usual) / (sizes[:, None] + SHRINK) / usual)
    return DotProduct(leaning, world.has_tag / world.has_tag.sum(1, keepdims=True).clip(1))


def _scalars(world: World, users: Any = 1, items: Any = 1) -> DotProduct:
    """Returns the user-item feature `users[u] * items[i]`, as a dot product of width 1."""
    of_users = np.broadcast_to(users, len(world.user_ids))
    return DotProduct(of_users[:, None], np.broadcast_to(items, len(world.item_ids))[:, None])


def _neighbourhoods(world: World, pairs: Interactions) -> list[DotProduct]:
    """Returns two collaborative features from a truncated SVD of the interactions.

    The first is a cosine. The second keeps some of an item vector's length, so that an item with
    few users counts for less.
    """
    counts, sizes = world.counts(pairs), np.bincount(pairs.user)
    scaled = world.matrix(pairs, (counts[pairs.item] * sizes[pairs.user]) ** -0.35)
    left, strengths, right = randomized_svd(scaled, min(RANK, *scaled.shape), random_state=0)
    users, items = left * strengths, right.T * strengths
    users /= np.linalg.norm(users, axis=1, keepdims=True) + 1e-9
    lengths = np.linalg.norm(items, axis=1, keepdims=True) + 1e-9
    return [DotProduct(users, items / lengths), DotProduct(users, items / np.sqrt(lengths))]


def _want(
    world: World, features: list[DotProduct], held: Interactions, matched_share: float
) -> DotProduct:
    """Fits a logistic regression that tells held-out items from sampled negatives.

    `matched_share` of the negatives are matched in popularity, and the rest are uniform.
    """
    rng = np.random.default_rng(world.seed)
    sampler, users, items = NegativeSampler(world, rng), [], []
    for user in np.unique(held.user):
        own = held.of(user).item
        is_matched = rng.random(len(own)) < matched_share
        matched = sampler.as_popular(user, own[is_matched])
        items.append(np.r_[matched, sampler.at_random(user, sum(~is_matched))])
        users.append(np.full(len(items[-1]), user))
    return contrast(features, held, np.concatenate(users), np.concatenate(items))


def contrast(
    features: list[DotProduct], held: Interactions, users: Numbers, items: Numbers
) -> DotProduct:
    """Fits a logistic regression with `held` as positives and (`users`, `items`) as negatives."""
    table = _table(features, np.r_[held.user, users], np.r_[held.item, items])
    is_own = np.arange(len(table)) < len(held.user)

    def loss(weights: Float[np.ndarray, "features"]) -> tuple[float, Any]:
        logits, penalty = table @ weights, 0.01 * weights
        value = (np.logaddexp(0, logits) - is_own * logits).sum() + penalty @ weights / 2
        return value, table.T @ (special.expit(logits) - is_own) + penalty

    return _sum(features, optimize.minimize(loss, np.zeros(len(features)), jac=True).x)


def _rating(
    world: World,
    pairs: Interactions,
    held: Interactions,
    tags: Float[np.ndarray, "items tags"],
    want: DotProduct,
) -> tuple[DotProduct, float]:
    """Fits ratings by least squares, and returns the model and its residual standard deviation."""
    if min(pairs.is_rated.sum(), held.is_rated.sum()) >= 10:
        pairs, held = pairs.only(pairs.is_rated), held.only(held.is_rated)
    seen, left = world.matrix(pairs), pairs.rating - pairs.rating.mean()
    of_user = np.zeros(len(world.user_ids))
    for _ in range(5):
        of_item = world.matrix(pairs, left - of_user[pairs.user]).sum(0) / (seen.sum(0) + SHRINK)
        of_user = world.matrix(pairs, left - of_item[pairs.item]).sum(1) / (seen.sum(1) + SHRINK)
    rest = world.matrix(pairs, left - of_user[pairs.user] - of_item[pairs.item])
    by_tag = DotProduct(rest @ world.has_tag / (seen @ world.has_tag + SHRINK), tags)
    features = [_scalars(world), _scalars(world, of_user), _scalars(world, items=of_item), by_tag]
    table = _table([*features, want], held.user, held.item)
    weights = np.linalg.lstsq(table, held.rating)[0]
    return _sum([*features, want], weights), float(np.std(table @ weights - held.rating))


def _table(features: list[DotProduct], users: Numbers, items: Numbers) -> Float[np.ndarray, "_ _"]:
    return np.stack([feature.at(users, items) for feature in features], 1).astype(float)


def _sum(features: list[DotProduct], weights: Float[np.ndarray, "features"]) -> DotProduct:
    users = [feature.users * weight for feature, weight in zip(features, weights, strict=True)]
    items = [feature.items for feature in features]
    return DotProduct(np.hstack(users, dtype=np.float32), np.hstack(items, dtype=np.float32))


class ShopperTraits(NamedTuple):
    """Every user's level in each of Agent4Rec's traits: 0 for low, 1 for medium and 2 for high."""

    activity: Numbers
    conformity: Numbers
    """How closely the user's ratings follow the items' mean ratings."""
    diversity: Numbers


def traits_of(world: World) -> ShopperTraits:
    pairs, eligible = world.parts[Part.SHOPPER], world.members(None)

    def tiers(amounts: Float[np.ndarray, "users"], *cuts: int) -> Numbers:
        return np.digitize(amounts, np.percentile(amounts[eligible], cuts), right=True)

    seen = world.matrix(pairs)
    item_means = world.matrix(pairs, pairs.rating).sum(0) / seen.sum(0).clip(1)
    gaps = world.matrix(pairs, (pairs.rating - item_means[pairs.item]) ** 2).sum(1)
    by_tag = -np.sort(-(seen @ world.has_tag), axis=1).cumsum(1)
    return ShopperTraits(
        tiers(seen.sum(1), 60, 90),
        2 - tiers(gaps / seen.sum(1).clip(1), 25, 80),
        tiers((by_tag < 0.8 * by_tag[:, -1:]).sum(1), 33, 66),
    )
