"""The policy: T5 over action and item tokens, with history features and the copy head."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Key

from recpilot_jax.batch import History
from recpilot_jax.kernels.head import MASKED, Head
from recpilot_jax.kernels.tiles import Tiling
from recpilot_jax.policy import copy_head
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.grammar import Allowed, Grammar, shift_right
from recpilot_jax.policy.layers import Dense, Dropout, Embed, KeysValues
from recpilot_jax.policy.t5 import Cache, Decoder, Encoder
from recpilot_jax.tokens import PAD, Tokens

Params = dict[str, Any]
"""Nested weights, named as in T5X."""

# A feature's bucket is the number of these edges that it has reached.
COUNT_EDGES = (2, 3, 4, 6, 9, 14, 22)
AGE_EDGES = (1, 2, 3, 4, 6, 8, 11, 15, 21, 30, 45, 65, 90, 180, 365)


@dataclasses.dataclass(frozen=True)
class PolicySpec:
    """All that defines a policy except its weights."""

    config: PolicyConfig
    tokens: Tokens
    opens_with_purchase: bool
    tiling: Tiling = dataclasses.field(default_factory=Tiling.for_backend)
    may_end: bool = True

    @property
    def grammar(self) -> Grammar:
        length, enforced = self.config.session_length, self.config.grammar
        return Grammar(self.tokens, length, self.opens_with_purchase, enforced, self.may_end)

    @property
    def dtype(self) -> jnp.dtype:
        if self.config.dtype == "auto":
            return jnp.dtype("float32" if jax.default_backend() == "cpu" else "bfloat16")
        return jnp.dtype(self.config.dtype)

    def init(self, key: Key[Array, ""]) -> Params:
        return nnx.to_pure_dict(nnx.state(Policy(self, nnx.Rngs(key))))

    def shapes(self) -> Params:
        """What `init` would give, with no weights made."""
        return jax.eval_shape(self.init, jax.random.key(0))

    def bind(self, params: Params) -> "Policy":
        return nnx.merge(_structure(self), params)


@functools.cache
def _structure(spec: PolicySpec) -> nnx.GraphDef:
    return nnx.graphdef(nnx.eval_shape(lambda: Policy(spec, nnx.Rngs(0))))


class Encoding(NamedTuple):
    """All that the decoder needs from a history, computed once for its whole group."""

    present: Bool[Array, "B L"]
    keys_values: Cache
    copy_keys: Float[Array, "B L E"] | None
    copyable: copy_head.Copyable | None
    extra_ids: Int[Array, "B X"]
    extra_rows: Float[Array, "B X E"]


class Policy(nnx.Module):
    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        self.spec, config = spec, spec.config
        self.token_embedder = Embed(spec.tokens.size, config.width, rngs)
        self.encoder = Encoder(config, rngs)
        self.decoder = Decoder(config, rngs)
        if config.history_features:
            self.action_embedder = Embed(spec.tokens.num_actions, config.width, rngs)
            self.count_embedder = Embed(len(COUNT_EDGES) + 1, config.width, rngs)
            self.age_embedder = Embed(len(AGE_EDGES) + 1, config.width, rngs)
        if config.copy_head:
            self.copy_query = Dense(config.width, config.width, rngs, scale=config.width**-0.5)
            self.local_embedder = Embed(config.history_length, config.width, rngs)

    def embed(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape E"]:
        """Tokens past the vocabulary are the local tokens of a history's rare items."""
        size = self.spec.tokens.size
        rows = self.token_embedder(jnp.minimum(tokens, size - 1))
        if self.spec.config.copy_head:
            local = self.local_embedder(jnp.maximum(tokens - size, 0))
            rows = jnp.where(tokens[..., None] < size, rows, local)
        return rows

    def embeddings(self) -> Float[Array, "V+L E"]:
        """A row for every token that `embed` takes."""
        table = self.token_embedder.embedding[...]
        if not self.spec.config.copy_head:
            return table
        return jnp.concatenate([table, self.local_embedder.embedding[...]])

    def encode(self, history: History, drop: Dropout | None = None) -> Encoding:
        tokens, action, count, age = map(jnp.asarray, history)
        x = self.embed(tokens)
        if self.spec.config.history_features:
            x += self.action_embedder(action)
            x += self.count_embedder((count[..., None] >= jnp.array(COUNT_EDGES)).sum(-1))
            x += self.age_embedder((age[..., None] >= jnp.array(AGE_EDGES)).sum(-1))
        present = tokens != PAD
        encoded = self.encoder(x.astype(self.spec.dtype), present, drop or Dropout())

        first_item = self.spec.tokens.first_item
        ids = jnp.tile(jnp.arange(first_item), (len(tokens), 1))
        copy_keys = copyable = None
        if self.spec.config.copy_head:
            copy_keys, copyable = encoded, copy_head.copyable(tokens, first_item)
            ids = jnp.concatenate([ids, copyable.ids], -1)
        rows = self.embed(jnp.maximum(ids, 0)).astype(self.spec.dtype)
        return Encoding(present, self.decoder.read(encoded), copy_keys, copyable, ids, rows)

    def decode(
        self, encoding: Encoding, sessions: Int[Array, "B G T"], drop: Dropout | None = None
    ) -> Float[Array, "B G T E"]:
        """The states that choose each token of the sessions."""
        x = self.embed(shift_right(sessions)).astype(self.spec.dtype)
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
        x = self.embed(previous[..., None]).astype(self.spec.dtype)
        x, cache = self.decoder.step(x, encoding.keys_values, encoding.present, cache, position)
        return x[:, :, 0], cache

    def head(
        self,
        encoding: Encoding,
        states: Float[Array, "B R E"],
        allowed: Allowed,
        temperature: float,
    ) -> Head:
        """The distribution of the next token from each state."""
        first_item = self.spec.tokens.first_item
        scale = self.spec.config.width**-0.5  # T5's factor for tied logits
        logits = scale * _scores(states, encoding.extra_rows)
        if encoding.copyable is not None and encoding.copy_keys is not None:
            positions = _scores(self.copy_query(states), encoding.copy_keys)
            merged = copy_head.merge(logits[..., first_item:], positions, encoding.copyable)
            logits = jnp.concatenate([logits[..., :first_item], merged], -1)
        items = allowed.items[..., None] & (encoding.extra_ids[:, None, first_item:] >= 0)
        return Head(
            hidden=states * (scale / temperature),
            table=self.token_embedder.embedding[...],
            table_open=allowed.items,
            extra_ids=encoding.extra_ids,
            extra_logits=jnp.where(
                jnp.concatenate([allowed.specials, items], -1), logits / temperature, MASKED
            ),
        )


def _scores(queries: Float[Array, "B R E"], keys: Float[Array, "B X E"]) -> Float[Array, "B R X"]:
    return jnp.einsum("bre,bxe->brx", queries, keys, preferred_element_type=jnp.float32)
