"""`EncoderDecoder`, the base of the networks that generate sessions with a T5 decoder."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import MASKED, Bits, Head, is_set
from recpilot_jax.policy.grammar import Allowed, Grammar, Prefixes, shift_right
from recpilot_jax.policy.layers import Dropout, KeysValues, scores
from recpilot_jax.policy.networks.base import Network
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.t5 import Cache, Decoder
from recpilot_jax.policy.tokens import BOS


class Encoding(NamedTuple):
    """Encoded histories. Each is computed once, and shared by all the sessions sampled for it."""

    present: Bool[Array, "B L"]
    keys_values: Cache
    """The keys and values of each decoder layer's cross-attention."""
    extra: Any = None
    """Any other arrays that the network's own heads need."""
    barred: Bits | None = None
    """A packed mask of the items not to generate for each history, out-of-vocabulary ones too."""


class EncoderDecoder(Network):
    """A network whose decoder attends to an encoded history, and generates the next session."""

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, rngs)
        self.make_encoder(rngs)
        self.decoder = Decoder(spec.config, rngs)

    @abc.abstractmethod
    def make_encoder(self, rngs: nnx.Rngs) -> None:
        """Makes the encoder's layers, as attributes."""

    @abc.abstractmethod
    def encode(self, history: Any, drop: Dropout | None = None) -> Encoding:
        """Encodes a batch of user histories, for the decoder to attend to."""

    def grammar(self, encoding: Encoding) -> Grammar:
        """Returns the rules that sessions must follow after these histories."""
        return self.spec.grammar

    def decoder_input(
        self, encoding: Encoding, previous: Int[Array, "B G T"]
    ) -> Float[Array, "B G T E"]:
        return self.embed(previous)

    def decode(
        self, encoding: Encoding, sessions: Int[Array, "B G T"], drop: Dropout | None = None
    ) -> Float[Array, "B G T E"]:
        """Returns the decoder state that predicts each token of the sessions (teacher forcing)."""
        x = self.decoder_input(encoding, shift_right(sessions))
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
        """Decodes one position of each session, and returns its states and the updated cache."""
        x = self.decoder_input(encoding, previous[..., None])
        x, cache = self.decoder.step(x, encoding.keys_values, encoding.present, cache, position)
        return x[:, :, 0], cache

    def head(
        self,
        encoding: Encoding,
        states: Float[Array, "B R E"],
        allowed: Allowed,
        temperature: float = 1.0,
        prefixes: Prefixes | None = None,
    ) -> Head:
        """Returns the distribution of the next token after each decoder state.

        `prefixes` holds the tokens that were generated before each state.
        """
        hidden = states * self.spec.config.width**-0.5  # T5's factor for tied logits
        specials = self.embed(jnp.tile(jnp.arange(self.spec.tokens.first_item), (len(states), 1)))
        no_items = jnp.zeros((len(states), 0), jnp.int32)
        logits = scores(hidden, specials)
        head = self.masked_head(encoding, hidden, no_items, logits, allowed, temperature)
        return head._replace(hidden=head.hidden.astype(self.spec.product_dtype))

    def with_slots(self, head: Head, prefixes: Prefixes) -> Prefixes:
        """Updates `prefixes.slots`, once the tokens at its one position are drawn from `head`."""
        return prefixes

    def purchase_head(self, encoding: Encoding, drop: Dropout | None = None) -> Head:
        """Returns the distribution over what a session will buy, from the first decoder state.

        The state after the purchase token would not do: it mostly copies the click just before it.
        """
        rows = len(encoding.present)
        states = self.decode(encoding, jnp.full((rows, 1, 1), BOS), drop)[:, 0]
        return self.head(encoding, states, Allowed.only_items(rows, self.spec.tokens))

    def list_head(self, history: Any) -> Head:
        return self.purchase_head(self.encode(history))

    def masked_head(
        self,
        encoding: Encoding,
        hidden: Float[Array, "B R E"],
        items: Int[Array, "B X"],
        logits: Float[Array, "B R first_item+X"],
        allowed: Allowed,
        temperature: float,
    ) -> Head:
        """Builds a softmax `Head`, given the `logits` of the special tokens and then of `items`.

        Other items are scored against `hidden`. Tokens not `allowed`, and barred items, are masked.
        """
        specials = jnp.tile(jnp.arange(self.spec.tokens.first_item), (len(hidden), 1))
        is_open = allowed.items[..., None] & (items[:, None] >= 0)
        if encoding.barred is not None:
            is_open &= ~is_set(encoding.barred, items[:, None])
        return Head(
            hidden=hidden / temperature,
            table=self.token_embedder.embedding[...],
            table_open=allowed.items,
            extra_ids=jnp.concatenate([specials, items], -1),
            extra_logits=jnp.where(
                jnp.concatenate([allowed.specials, is_open], -1), logits / temperature, MASKED
            ),
            shards=self.spec.shards,
            barred=encoding.barred,
        )
