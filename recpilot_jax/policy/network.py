"""The policy: a T5 over action and item tokens, with history features and a copy head."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Key

from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.kernels.head import MASKED, Bits, Head, is_set
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.policy.batch import History
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.copy_head import CopyHead, Slots, Written, new_items
from recpilot_jax.policy.grammar import Allowed, Grammar, shift_right
from recpilot_jax.policy.history_features import feature_count, history_features
from recpilot_jax.policy.item_rows import LOG_TOTAL, POPULARITY, STATISTICS
from recpilot_jax.policy.layers import Dense, Dropout, Embed, KeysValues, scores
from recpilot_jax.policy.t5 import Cache, Decoder, Encoder
from recpilot_jax.policy.tokens import BOS, PAD, UNKNOWN, Tokens

Params = dict[str, Any]
"""The policy's weights as nested dicts, named as in T5X."""


@dataclasses.dataclass(frozen=True)
class PolicySpec:
    """Everything that defines a policy except its weights."""

    config: PolicyConfig
    tokens: Tokens
    opens_with_purchase: bool
    kernels: Kernels = dataclasses.field(default_factory=lambda: Kernels.of(Xla.for_backend()))
    may_end: bool = True
    item_shards: int = 1

    @property
    def shards(self) -> Shards:
        return Shards(self.item_shards, self.tokens.size)

    @property
    def grammar(self) -> Grammar:
        length, enforced = self.config.session_length, self.config.grammar
        return Grammar(self.tokens, length, self.opens_with_purchase, enforced, self.may_end)

    @property
    def dtype(self) -> jnp.dtype:
        return self.config.arithmetic

    def init(self, key: Key[Array, ""]) -> Params:
        return nnx.to_pure_dict(nnx.state(Policy(self, nnx.Rngs(key))))

    def shapes(self) -> Params:
        """Returns the shapes and dtypes of the weights, without making them."""
        return jax.tree.map(lambda shape: shape, _shapes(self))  # New dicts for each caller.

    def bind(self, params: Params) -> "Policy":
        """Returns the policy with these weights."""
        return nnx.merge(_structure(self), params)


@functools.cache
def _shapes(spec: PolicySpec) -> Params:
    return jax.eval_shape(lambda: nnx.to_pure_dict(nnx.state(Policy(spec, nnx.Rngs(0)))))


@functools.cache
def _structure(spec: PolicySpec) -> nnx.GraphDef:
    return nnx.graphdef(nnx.eval_shape(lambda: Policy(spec, nnx.Rngs(0))))


class Encoding(NamedTuple):
    """An encoded history, which is computed once and shared by its whole group of samples."""

    present: Bool[Array, "B L"]
    keys_values: Cache
    slots: Slots | None
    barred: Bits | None = None
    """The items, rare ones included, that each history may contain but may not generate."""


class _SlotFlags(NamedTuple):
    """The last inputs of a slot, after its history features and its item's statistics."""

    is_rare: Array
    bias: Array


class Policy(nnx.Module):
    """The encoder-decoder that reads a user's history and writes their next session."""

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        self.spec, config, actions = spec, spec.config, spec.tokens.num_actions
        self.token_embedder = Embed(spec.tokens.size, config.width, rngs)
        self.encoder = Encoder(config, rngs)
        self.decoder = Decoder(config, rngs)
        if config.copy_head:
            slot_inputs = feature_count(actions) + STATISTICS + len(_SlotFlags._fields)
            self.slot_in = Dense(slot_inputs, config.width, rngs)
            self.slot_mid = Dense(config.width, config.width, rngs)
            self.copy_head = CopyHead(config.width, actions, rngs)
            # The table learns slowly on purpose, which does not suit the actions' rows.
            self.specials_out = Dense(config.width, spec.tokens.first_item, rngs, scale=0.01)

    def embed(self, tokens: Int[Array, "B *rest"]) -> Float[Array, "B *rest E"]:
        """Looks up tokens in the table.

        A rare item, whose token lies past it, gets UNKNOWN's row.
        """
        known = jnp.where(tokens < self.spec.tokens.size, tokens, UNKNOWN)
        return self.spec.shards.take(self.token_embedder.embedding[...], known, self.spec.dtype)

    def encode(self, history: History, drop: Dropout | None = None) -> Encoding:
        drop = drop or Dropout()
        if self.spec.config.copy_head:
            slots, read = self._slots(history, drop), slice(self.spec.config.encoder_slots)
            x, present = slots.keys[:, read] + 0.3 * slots.rows[:, read], slots.ids[:, read] >= 0
        else:
            tokens = jnp.asarray(history.tokens)
            slots, x, present = None, self.embed(tokens), tokens != PAD
        return Encoding(present, self.decoder.read(self.encoder(x, present, drop)), slots)

    def _slots(self, history: History, drop: Dropout) -> Slots:
        config, vocabulary = self.spec.config, self.spec.tokens
        tokens, features = history_features(history, config.memory_slots, vocabulary.num_actions)
        # In training data, an item is rare only if it hardly ever comes again. Unless some common
        # items are shown as rare too, the policy would learn never to copy a rare one.
        rare = (tokens >= vocabulary.size) | drop.some(config.item_dropout, tokens.shape)
        rows = self.embed(jnp.where(rare, UNKNOWN, tokens))
        flags = jnp.stack(_SlotFlags(is_rare=rare, bias=jnp.ones(rare.shape)), -1)
        of_item = jnp.concatenate([rows[..., -STATISTICS:], flags], -1)
        x = self.slot_in(jnp.concatenate([features, of_item], -1).astype(rows.dtype))
        x = jax.nn.gelu(x)
        keys = x + jax.nn.gelu(self.slot_mid(x))
        return Slots(jnp.where(tokens == PAD, -1, tokens), rows, keys)

    def _decoder_input(
        self, encoding: Encoding, previous: Int[Array, "B G T"]
    ) -> Float[Array, "B G T E"]:
        x = self.embed(previous)
        if encoding.slots is None:
            return x
        in_slot = previous[..., None] == encoding.slots.ids[:, None, None]
        return x + jnp.einsum("bgtm,bme->bgte", in_slot.astype(x.dtype), encoding.slots.keys)

    def decode(
        self, encoding: Encoding, sessions: Int[Array, "B G T"], drop: Dropout | None = None
    ) -> Float[Array, "B G T E"]:
        """Returns the decoder state that predicts each token of the sessions (teacher forcing)."""
        x = self._decoder_input(encoding, shift_right(sessions))
        return self.decoder(x, encoding.keys_values, encoding.present, drop or Dropout())

    def empty_cache(self, histories: int, group: int) -> Cache:
        config = self.spec.config
        shape = (histories, group, config.heads, config.session_length, config.head_width)
        zeros = jnp.zeros(shape, self.spec.dtype)
        return (KeysValues(zeros, zeros),) * config.decoder_layers

    def decode_step(
        self,
        encoding: Encoding,
        previous: Int[Array, "B G"],
        cache: Cache,
        position: Int[Array, ""],
    ) -> tuple[Float[Array, "B G E"], Cache]:
        x = self._decoder_input(encoding, previous[..., None])
        x, cache = self.decoder.step(x, encoding.keys_values, encoding.present, cache, position)
        return x[:, :, 0], cache

    def purchase_head(self, encoding: Encoding, drop: Dropout | None = None) -> Head:
        """Returns the distribution over what the session will buy, from the first decoder state."""
        rows = len(encoding.present)
        states = self.decode(encoding, jnp.full((rows, 1, 1), BOS), drop)[:, 0]
        no_specials = jnp.zeros((rows, 1, self.spec.tokens.first_item), bool)
        return self.head(encoding, states, Allowed(no_specials, jnp.ones((rows, 1), bool)))

    def head(
        self,
        encoding: Encoding,
        states: Float[Array, "B R E"],
        allowed: Allowed,
        temperature: float = 1.0,
        written: Written | None = None,
    ) -> Head:
        """Returns the next token's distribution from each state. `written` has the same R rows."""
        first_item, slots = self.spec.tokens.first_item, encoding.slots
        ids = jnp.tile(jnp.arange(first_item), (len(states), 1))
        if slots is None:
            hidden = states * self.spec.config.width**-0.5  # T5's factor for tied logits
            logits = scores(hidden, self.embed(ids))
        else:
            logits = self.specials_out(states).astype(jnp.float32) + LOG_TOTAL
            hidden = self.copy_head.query(states, slots)
            items = slots.ids
            of_items = slots.rows[:, None, :, POPULARITY] + self.copy_head.slot_terms(states, slots)
            if written is not None:
                new = new_items(written.sessions, slots, first_item)
                items = jnp.concatenate([items, new], -1)
                of_items = jnp.concatenate([of_items, scores(hidden, self.embed(new))], -1)
                of_items = self.copy_head.with_mentions(
                    of_items, items, states, written, self.spec.grammar
                )
            ids, logits = jnp.concatenate([ids, items], -1), jnp.concatenate([logits, of_items], -1)
        is_open = allowed.items[..., None] & (ids[:, None, first_item:] >= 0)
        if encoding.barred is not None:
            is_open &= ~is_set(encoding.barred, ids[:, None, first_item:])
        return Head(
            hidden=hidden / temperature,
            table=self.token_embedder.embedding[...],
            table_open=allowed.items,
            extra_ids=ids,
            extra_logits=jnp.where(
                jnp.concatenate([allowed.specials, is_open], -1), logits / temperature, MASKED
            ),
            shards=self.spec.shards,
            barred=encoding.barred,
        )
