"""Builds an exported model's `jax.export` programs. Building needs Flax, and running does not."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Int, UInt32

from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.kernels.head import WORD, Bits
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.kernels.top_k import is_listed
from recpilot_jax.model.card import PATHS, Card
from recpilot_jax.policy.batch import REQUEST_FIELDS
from recpilot_jax.policy.candidates import explore, list_head
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.count_features import WEIGHTS
from recpilot_jax.policy.count_tables import COUNTS, CountedCatalogue
from recpilot_jax.policy.covisitation import COVISIT_WEIGHT, COVISITS, KEPT
from recpilot_jax.policy.networks.base import Network
from recpilot_jax.policy.paths import paths_to
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.steering import steering_shapes
from recpilot_jax.policy.tokens import PAD

PLATFORMS = ("cpu", "cuda", "tpu")


def flatten(params: Params) -> dict[str, np.ndarray]:
    return traverse_util.flatten_dict(jax.device_get(params), sep="/")


def as_params(weights: dict[str, Any], follower_weight: float | None) -> Params:
    """Nests flat weights as Flax params, and adds `follower_weight`, the co-visitation weight."""
    params = traverse_util.unflatten_dict(weights, sep="/")
    return params | ({COVISIT_WEIGHT: np.float32(follower_weight)} if follower_weight else {})


class Additions(NamedTuple):
    """The sizes of what an exported model has beside its network's own weights."""

    follower_weight: float | None = None
    counts: CountedCatalogue | None = None
    rewards: int = 0
    items: int = 0
    """The number of all items, even those too rare for an embedding."""

    @staticmethod
    def of(card: Card, items: int) -> "Additions":
        return Additions(card.candidates.follower_weight, card.counts, len(card.rewards), items)


def weight_shapes(spec: PolicySpec, added: Additions) -> dict[str, jax.ShapeDtypeStruct]:
    tokens = spec.tokens
    shapes = spec.shapes() | steering_shapes(tokens, added.items, added.rewards, spec.config.width)
    if added.follower_weight:
        shapes[COVISITS] = jax.ShapeDtypeStruct((tokens.size, 2 * KEPT), jnp.float32)
    if added.counts:
        shapes[COUNTS] = added.counts.shapes(tokens.first_item + added.items, len(WEIGHTS))
    return traverse_util.flatten_dict(shapes, sep="/")


def any_history(spec: PolicySpec) -> tuple[jax.ShapeDtypeStruct, ...]:
    """Returns history arrays' shapes with a symbolic batch size, and length if that may vary."""
    rows, length = jax.export.symbolic_shape("rows, length")
    length = length if spec.traits.any_length else spec.config.history_length
    return tuple(
        jax.ShapeDtypeStruct(
            (rows, *x.shape[1:]) if name in REQUEST_FIELDS else (rows, length, *x.shape[2:]),
            x.dtype,
        )
        for name, x in spec.empty_history(1)._asdict().items()
    )


def build(
    card: Card, items: int, rows: int, platform: str = "cpu", network: type[Network] | None = None
) -> jax.export.Exported:
    """Exports the program that samples sessions for `rows` users, and ranks `card.most_k` items.

    The program takes the flat weights, the histories' arrays, a seed and a mask of excluded items.
    If the network can force a session's last item, it also takes the item tokens to end in, where
    PAD stands for the item ranked at that position. `items` counts all items, even those too rare
    for an embedding. The program runs on any device, but its tile sizes and dtype suit `platform`.
    """
    candidates = dataclasses.replace(card.candidates, k=card.most_k)
    return _traced(spec_of(card, platform, network), candidates, Additions.of(card, items), rows)


def build_head(
    card: Card, items: int, platform: str = "cpu", network: type[Network] | None = None
) -> jax.export.Exported:
    """Exports the program that encodes a batch of histories for the purchase-prediction head.

    It returns each user's vector, and the tokens and logits of the items that are scored apart from
    the item table. Multiplying by that table is left to the loader, which knows the device.
    """
    return traced_head(spec_of(card, platform, network), Additions.of(card, items))


def spec_of(card: Card, platform: str = "cpu", network: type[Network] | None = None) -> PolicySpec:
    """Returns an exported model's `PolicySpec` for a platform. `network` is any custom class."""
    policy, features = card.policy, len(card.format.features)
    if policy.dtype == "auto":
        policy = dataclasses.replace(policy, dtype="float32" if platform == "cpu" else "bfloat16")
    spec = PolicySpec(policy, card.tokens, card.opens_with_purchase, features=features)
    kernels = Kernels.of(Xla.for_backend(platform))
    return dataclasses.replace(spec, kernels=kernels, own_network=network or spec.network)


@functools.lru_cache(8)
def traced_head(spec: PolicySpec, added: Additions) -> jax.export.Exported:
    one = spec.empty_history(1)

    def program(weights: dict[str, Array], history: tuple[Array, ...]) -> tuple[Array, ...]:
        policy = spec.bind(as_params(weights, added.follower_weight))

        def of_row(*row: Array) -> tuple[Array, ...]:
            head = list_head(policy, type(one)(*(column[None] for column in row)))
            return head.hidden[0], head.extra_ids[0], head.extra_logits[0]

        return jax.vmap(of_row)(*history)

    history = any_history(spec)
    weights = weight_shapes(spec, added)
    return jax.export.export(jax.jit(program), platforms=PLATFORMS)(weights, history)


@functools.lru_cache(32)
def _traced(
    spec: PolicySpec, config: CandidateConfig, added: Additions, rows: int
) -> jax.export.Exported:
    empty = spec.empty_history(rows)

    def program(
        weights: dict[str, Array],
        history: tuple[Array, ...],
        seed: UInt32[Array, ""],
        barred: Bits,
        *ends: Int[Array, "B K"],
    ) -> dict[str, Array]:
        params = as_params(weights, config.follower_weight)
        asked = jax.tree.unflatten(jax.tree.structure(empty), history)
        found = explore(spec, config, params, asked, seed, barred)
        ids, scores, trajectory = (
            found[f"{config.scoring}/{name}"] for name in ("items", "scores", "trajectory")
        )
        ids = jnp.where(is_listed((scores, ids), barred, spec.tokens.first_item), ids, -1)
        ranking = {"items": ids, "scores": scores, "trajectory": trajectory}
        if ends:
            (given,) = ends
            ranked = jnp.pad(ids, ((0, 0), (0, PATHS)), constant_values=-1)[:, :PATHS]
            policy, wanted = spec.bind(params), jnp.where(given == PAD, ranked, given)
            encoding = policy.encode(asked)._replace(barred=barred)
            paths = paths_to(policy, encoding, found["tokens"], wanted, config.temperature)
            ranking |= {"path_ends": wanted, "paths": paths[0], "path_log_prob": paths[1]}
        return ranking | {name: found[name] for name in ("tokens", "log_prob")}

    weights, tokens = weight_shapes(spec, added), spec.tokens.first_item + added.items
    seed = jax.ShapeDtypeStruct((), jnp.uint32)
    barred = jax.ShapeDtypeStruct((ceil_div(rows, WORD), tokens), jnp.int32)
    exporting = jax.export.export(jax.jit(program), platforms=PLATFORMS)
    ends = [jax.ShapeDtypeStruct((rows, PATHS), jnp.int32)] * spec.traits.paths
    return exporting(weights, tuple(empty), seed, barred, *ends)
