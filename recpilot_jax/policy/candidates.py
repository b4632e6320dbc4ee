"""Candidate generation: ranked items for a history, and sampled sessions that lead to them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from recpilot_jax.kernels.head import MASKED, Bits, Head, token_logits
from recpilot_jax.kernels.log_probs import log_normaliser
from recpilot_jax.kernels.top_k import Ranking, likeliest, top_k
from recpilot_jax.policy.batch import AnyHistory, OrderedHistory
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.counted_logits import SHORTLIST_NEW, SHORTLIST_OWN, best_of, features_of
from recpilot_jax.policy.covisitation import with_covisits
from recpilot_jax.policy.grammar import Prefixes
from recpilot_jax.policy.networks.base import Network
from recpilot_jax.policy.sampling import fold_each, last_item_position, sample_group
from recpilot_jax.policy.spec import Params, PolicySpec


def list_head(network: Network, history: AnyHistory) -> Head:
    """Returns the softmax over each user's next purchase, with any co-visitation bonus added."""
    return _with_counts(network, network.list_head(history), history)


def _with_counts(network: Network, head: Head, history: AnyHistory) -> Head:
    if network.covisits is None:
        return head
    return with_covisits(head, jnp.asarray(history.tokens), network.covisits)


def by_purchase_head(spec: PolicySpec, head: Head, k: int) -> Ranking:
    """Ranks the `k` likeliest items of `head`, the softmax over purchases, with no sampling."""
    return likeliest(head, min(k, _items(spec, head.barred)), spec.kernels.lists)


def shortlists(spec: PolicySpec, params: Params, history: OrderedHistory) -> tuple[Array, ...]:
    """Returns the tokens and features of each user's best new items, and then of their best own."""
    network = spec.bind(params)
    listed = network.counted_list(history)
    new, own = listed.candidates
    of_new, of_own = jnp.split(listed.logits, [new.ids.shape[1]], 1)
    only_new = jnp.pad(of_new, ((0, 0), (0, own.ids.shape[1])), constant_values=MASKED)
    head = network.dot_product_head(listed.hidden, listed.ids, only_new)
    scores, ids = by_purchase_head(spec, head, SHORTLIST_NEW)
    ids = jnp.where((scores > MASKED / 2) & (ids >= spec.tokens.first_item), ids, -1)
    return ids, features_of(listed, ids, network.embed(ids)), *best_of(own, of_own, SHORTLIST_OWN)


def explore(
    spec: PolicySpec,
    config: CandidateConfig,
    params: Params,
    history: AnyHistory,
    seed: UInt32[Array, ""],
    barred: Bits | None = None,
) -> dict[str, Array]:
    """Samples N sessions (trajectories) for each history, and ranks items that could end them.

    Items are scored in up to three ways, of which two use the decoder state that chose each
    trajectory's last item. `trajectory` is the paper's: an item's best log-likelihood as the end of
    any trajectory. `mean` is the log of its mean probability as that last item. `intent` ranks by
    the head that predicts purchases directly, if the network has one.

    Returns `tokens` [B, N, T] and `log_prob` [B, N], and for each scoring `NAME/items`,
    `NAME/scores` and `NAME/trajectory` (the one that supports the item most), all [B, K].

    A `barred` item is neither drawn nor ranked, and takes no share of any probability. If fewer
    than K items are left, the last places score about MASKED or less.
    """
    network, first_item = spec.bind(params), spec.tokens.first_item
    encoding = network.encode(history)._replace(barred=barred)
    keys = fold_each(jax.random.key(seed), _fingerprint(history))
    samples = sample_group(
        network, encoding, keys, config.samples, config.temperature, config.top_p
    )

    end = last_item_position(samples.tokens, first_item)

    def at_end(x: Array) -> Array:
        return jax.vmap(jax.vmap(lambda row, i: row[i]))(x, end)

    allowed = jax.tree.map(at_end, network.grammar(encoding).along(samples.tokens))
    allowed = allowed._replace(items=jnp.ones_like(allowed.items))
    prefixes = Prefixes(samples.tokens, end[..., None])
    head = network.head(encoding, at_end(samples.states), allowed, config.temperature, prefixes)
    specials = jax.nn.logsumexp(head.extra_logits[..., :first_item], -1)
    head = head._replace(extra_logits=head.extra_logits.at[..., :first_item].set(MASKED))
    items = log_normaliser(head, spec.kernels.log_probs)
    before_end = jnp.arange(samples.tokens.shape[-1]) < end[..., None]
    prefix = jnp.where(before_end, samples.log_probs, 0).sum(-1)

    k, found = min(config.k, _items(spec, barred)), {}
    as_last = -items - jnp.log(config.samples)
    as_path = prefix - jnp.logaddexp(items, specials)
    rankings = {
        "mean": (top_k(head, as_last, jax.nn.logsumexp, k, spec.kernels.top_k), as_last),
        "trajectory": (top_k(head, as_path, jnp.max, k, spec.kernels.top_k), as_path),
    }
    if spec.traits.purchase_head:
        purchases = _with_counts(network, network.purchase_head(encoding), history)
        rankings["intent"] = by_purchase_head(spec, purchases, k), as_last
    for name, ((scores, ids), offsets) in rankings.items():
        support = token_logits(head, ids[:, None]) + offsets[..., None]
        found[f"{name}/items"], found[f"{name}/scores"] = ids, scores
        found[f"{name}/trajectory"] = support.argmax(1)
    return found | {"tokens": samples.tokens, "log_prob": samples.log_probs.sum(-1)}


def _items(spec: PolicySpec, barred: Bits | None) -> int:
    """Returns the number of rankable items, with out-of-vocabulary ones if `barred` covers them."""
    tokens = spec.tokens.size if barred is None else barred.shape[1]
    return tokens - spec.tokens.first_item


def _fingerprint(history: AnyHistory) -> UInt32[Array, "B"]:
    """Hashes each history to seed its samples, so that its place in a batch plays no part."""
    tokens = jnp.asarray(history.tokens, jnp.uint32)
    return (tokens * jnp.cumprod(jnp.full(tokens.shape[1], 16777619, jnp.uint32))).sum(-1)
