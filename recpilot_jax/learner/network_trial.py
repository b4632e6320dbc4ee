"""A trial of a user's network on a tiny made-up batch, which finds its faults before training."""

import dataclasses
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from recpilot_jax.errors import require
from recpilot_jax.errors.user_code import blaming
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.kernels.head import Head
from recpilot_jax.learner.mesh import ATTRIBUTES, TABLE
from recpilot_jax.policy.batch import (
    REQUEST_FIELDS,
    AnyHistory,
    Batch,
    OrderedHistory,
    PackedBatch,
    Pairs,
)
from recpilot_jax.policy.count_tables import COUNTS
from recpilot_jax.policy.covisitation import COVISITS
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.losses import Losses, Mean
from recpilot_jax.policy.networks.base import LossInputs
from recpilot_jax.policy.networks.encoder_decoder import EncoderDecoder
from recpilot_jax.policy.sampled_softmax import Negatives
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.steering import STEERING
from recpilot_jax.policy.tokens import BOS, EOS

ROWS, ITEMS = 3, 37


def try_network(spec: PolicySpec) -> list[float]:
    """Refuses a user's network that lacks a part of the `Network` interface, or gives a bad shape.

    It returns the network's outputs on a tiny made-up batch, which change if its code is edited.
    """
    config = dataclasses.replace(spec.config, dtype="float32")
    tokens = dataclasses.replace(spec.tokens, num_items=ITEMS)
    spec = dataclasses.replace(spec, config=config, tokens=tokens, item_shards=1)
    name, (history, batch) = f"The network {config.network}", jax.device_put(_batches(spec))
    with blaming(name):
        _require_parts(spec)

    def outputs() -> jax.Array:
        with blaming(f"{name}, in __init__,"):
            params = _checked_weights(spec)
        with blaming(f"{name}, in list_head,"):
            head = _checked_head(spec, spec.bind(params).list_head(history))
        with blaming(f"{name}, in supervised_loss,"):
            keys = jax.random.split(jax.random.key(0), ROWS)
            negatives = Negatives.draw(keys[0], tokens, 0, None)
            inputs = LossInputs(Dropout(config.dropout, keys, by_position=True), negatives, 1.0)
            losses = _checked_losses(spec.bind(params).supervised_loss(batch, inputs))
        return jnp.stack([*losses, *jnp.abs(head.hidden).sum((1, 2))])

    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        found = np.asarray(quick_jit(outputs, "cpu")(), float)
    require(np.isfinite(found).all(), f"{name} gives a loss or a state that is not finite.")
    return found.tolist()


def same_outputs(then: list[float], now: list[float]) -> bool:
    """Says whether two trials of a user's network or reward differ by rounding alone."""
    return len(then) == len(now) and np.allclose(then, now, rtol=1e-4)


def _require_parts(spec: PolicySpec) -> None:
    network = spec.network
    for part in ("supervised_loss", "list_head", "make_encoder", "encode"):
        is_missing = getattr(getattr(network, part, None), "__isabstractmethod__", False)
        require(not is_missing, f"It lacks the method {part}.")
    require(
        spec.traits.decoder <= issubclass(network, EncoderDecoder),
        "Its traits promise a decoder, which only the built-in networks can have.",
    )
    parameters = list(inspect.signature(network.__init__).parameters)
    require(len(parameters) >= 3, "Its __init__ must take (self, spec, rngs).")


def _checked_weights(spec: PolicySpec) -> Params:
    network = spec.network(spec, nnx.Rngs(0))
    require(hasattr(network, TABLE), "It must call super().__init__(spec, rngs) first.")
    for path, module in nnx.iter_modules(network):
        for name, value in vars(module).items():
            require(
                not isinstance(value, jax.Array | np.ndarray),
                f"{'.'.join(map(str, (*path, name)))} is a plain array. Make it an nnx.Param, or "
                "compute a constant inside the method that uses it.",
            )
    for path, variable in nnx.to_flat_state(nnx.state(network)):
        name = ".".join(map(str, path))
        require(
            isinstance(variable, nnx.Param) and variable[...].dtype == jnp.float32,
            f"{name} is not a float32 nnx.Param, and a network can hold no other state. For "
            "random masks, use the `dropout` that supervised_loss is given.",
        )
        reserved = ATTRIBUTES, COUNTS, COVISITS, STEERING
        require(path[0] not in reserved, f"The name {path[0]} is reserved.")
    return spec.init(jax.random.key(0))


def _checked_head(spec: PolicySpec, head: Any) -> Head:
    require(isinstance(head, Head), f"It must return a Head, not {type(head).__name__}.")
    extras, width = head.extra_ids.shape[-1], spec.config.width
    shapes = {
        "hidden": (ROWS, 1, width),
        "table": (spec.tokens.size, width),
        "extra_ids": (ROWS, extras),
        "extra_logits": (ROWS, 1, extras),
    }
    for field, shape in shapes.items():
        require(
            (found := getattr(head, field).shape) == shape,
            f"For {ROWS} users and a width of {width}, the head's `{field}` must have the shape "
            f"{shape}, not {found}.",
        )
    return head


def _checked_losses(losses: Any) -> list[jax.Array]:
    require(isinstance(losses, Losses), f"It must return Losses, not {type(losses).__name__}.")
    means = [mean for mean in losses if mean is not None]
    require(
        bool(means) and all(isinstance(x, Mean) and jnp.shape(x.total) == () for x in means),
        "Its Losses must hold a Mean, as `Mean.of(values, weights)` makes one.",
    )
    return [mean.total for mean in means]


def _batches(spec: PolicySpec) -> tuple[AnyHistory, Batch | PackedBatch]:
    """Returns random histories of one user each, and a training batch in the network's format."""
    random, tokens = np.random.RandomState(0), spec.tokens  # This generator never changes.
    history = jax.tree.map(np.array, spec.empty_history(ROWS))
    length, highest = min(history.tokens.shape[1], 12), {"action": tokens.num_actions, "opens": 2}
    for name, column in history._asdict().items():
        if column.ndim == 2 and name not in REQUEST_FIELDS:
            column[:, 1:length] = random.randint(highest.get(name, 7), size=(ROWS, length - 1))
            column[:, 1:length] += name not in highest
    history.tokens[:, :length] = random.randint(tokens.first_item, tokens.size, (ROWS, length))
    history.tokens[:, 0], history.age[:] = BOS, -np.sort(-history.age)
    bought = history.tokens[:, length - 1 : length]
    target = np.zeros((ROWS, spec.config.session_length), np.int32)
    target[:, :3] = np.hstack([0 * bought + tokens.purchase, bought, 0 * bought + EOS])
    if not isinstance(history, OrderedHistory):
        return history, Batch(history, target, bought, bought > 0)
    packed, query = jax.tree.map(np.array, history), np.tile(np.arange(length - 1), (ROWS, 1))
    packed.tokens[:, length // 2] = BOS  # A second user begins here.
    pairs = Pairs(query, query + 1, (query + 1 != length // 2).astype(np.float32))
    return history, PackedBatch(packed, pairs, query[:, -1:], target[:, None])
