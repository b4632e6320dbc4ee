"""The copy head, which scores the items that already occur in the history or in the session.

The logit of an item in the history is its popularity plus a learned term, which may be negative:
people buy groceries again, and do not rate a film twice. An item that the session already has gets
further probability for that, as in a pointer network.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import MASKED, Head, place_among
from recpilot_jax.policy.grammar import Allowed, Grammar, Prefixes
from recpilot_jax.policy.item_rows import LOG_TOTAL
from recpilot_jax.policy.layers import Dense, Dropout, Widening, scores
from recpilot_jax.policy.networks.encoder_decoder import EncoderDecoder, Encoding
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import FIRST_ACTION

REPEAT_PENALTY = 30.0
"""The penalty on an item's logit if the session already has it under the current action token."""


class Slots(NamedTuple):
    """The items of each history that the decoder can copy, with their embeddings and features."""

    ids: Int[Array, "B M"]
    """The token of each item that can be copied, padded with -1."""
    rows: Float[Array, "B M E"]
    keys: Float[Array, "B M E"]


class CopyHead(nnx.Module):
    """Layers that score unseen items, a history's items and a session's from a decoder state."""

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs, *, pools_slots: bool) -> None:
        width, of_items = spec.config.width, spec.config.table_width
        self.slot_query = Dense(width, width, rngs, scale=0.3 * width**-0.5)
        if pools_slots:
            self.taste_query = Dense(width, width, rngs, scale=0.3 * width**-0.5)
        self.row_query = Dense(width, of_items, rngs, scale=0.1 * of_items**-0.5)
        self.gates = Dense(width, 2 + spec.tokens.num_actions, rngs, scale=0.1)
        self.row_in = Widening(of_items, width, rngs)

    def slot_terms(self, states: Float[Array, "B R E"], slots: Slots) -> Float[Array, "B R M"]:
        """Returns the learned term that is added to popularity in each history item's logit."""
        return scores(self.slot_query(states), slots.keys) + 3 * self.gates(states)[..., 1:2]

    def with_mentions(
        self,
        logits: Float[Array, "B GP X"],
        states: Float[Array, "B GP E"],
        prefixes: Prefixes,
        grammar: Grammar,
    ) -> Float[Array, "B GP X"]:
        """Raises the logits of items already in the session, unless under the current action.

        `prefixes.slots` has the column of `logits` for each item of the sessions.
        """
        sessions, positions, slots = prefixes
        assert slots is not None
        place = jnp.arange(sessions.shape[-1])
        before_BxGxPxT = place < positions[..., None]
        is_action = grammar.is_action(sessions)[:, :, None]
        run_start = jnp.where(is_action & before_BxGxPxT, place, 0).max(-1, keepdims=True)
        in_run = before_BxGxPxT & (place >= run_start)

        # A mention's weight depends on the action under which it was made.
        under_BxGxTxA = jax.nn.one_hot(
            grammar.runs(sessions) - FIRST_ACTION, grammar.tokens.num_actions
        )
        gates = self.gates(states)[..., 2:].astype(jnp.float32)
        weights = jnp.exp(jnp.minimum(3 * gates, 20)).reshape(*in_run.shape[:3], -1)
        weights = jnp.einsum("bgpa,bgta->bgpt", weights, under_BxGxTxA) * before_BxGxPxT
        same_BxGxTxT = sessions[..., None] == sessions[:, :, None]
        mass, repeated = (x @ same_BxGxTxT.astype(jnp.float32) for x in (weights, in_run * 1.0))
        pointed = jnp.where(mass > 0, jnp.log(jnp.maximum(mass, 1e-30)) + LOG_TOTAL, MASKED)

        # An item's first mention changes its logit for all of them.
        is_first = ~(same_BxGxTxT & (place < place[:, None])).any(-1) & (
            sessions >= grammar.tokens.first_item
        )
        by_session = logits.reshape(*mass.shape[:3], -1)
        where = *jnp.indices(mass.shape, sparse=True)[:3], slots[:, :, None]
        own = by_session.at[where].get(mode="clip")
        gain = jnp.logaddexp(own, pointed) - own - REPEAT_PENALTY * (repeated > 0)
        gain = jnp.where(is_first[:, :, None], gain, 0)
        return by_session.at[where].add(gain).reshape(logits.shape)


class CopyingNetwork(EncoderDecoder):
    """An encoder-decoder that can copy items of the history, which `Encoding.extra` lists."""

    @classmethod
    def attention_window(cls, spec: PolicySpec) -> int:
        return spec.config.encoder_slots

    def make_heads(self, copy_head: CopyHead, rngs: nnx.Rngs) -> None:
        self.copy_head, spec = copy_head, self.spec
        # The item table learns slowly on purpose, so action tokens get their own output layer.
        self.specials_out = Dense(spec.config.width, spec.tokens.first_item, rngs, scale=0.01)

    @abc.abstractmethod
    def item_logits(
        self, encoding: Encoding, states: Float[Array, "B R E"]
    ) -> tuple[Float[Array, "B R E"], Int[Array, "B X"], Float[Array, "B R X"]]:
        """Returns a vector per state to score unseen items, and the history's items and logits."""

    def shown_as_rare(self, tokens: Int[Array, "B L"], drop: Dropout) -> Bool[Array, "B L"]:
        """Marks the items to embed as unknown: rare ones, and in training a random few others.

        A rare item is outside the vocabulary, and hardly ever comes again in training data. Unless
        some common items were shown as rare too, the network would learn never to copy a rare one.
        """
        hidden = drop.some(self.spec.config.item_dropout, tokens.shape)
        return (tokens >= self.spec.tokens.size) | hidden

    def embed_session(
        self, encoding: Encoding, tokens: Int[Array, "B G T"]
    ) -> Float[Array, "B G T E"]:
        return self.embed(tokens)

    def decoder_input(
        self, encoding: Encoding, previous: Int[Array, "B G T"]
    ) -> Float[Array, "B G T E"]:
        """Embeds the `previous` tokens, and adds the encoded features of any from the history."""
        x, slots = self.copy_head.row_in(self.embed_session(encoding, previous)), encoding.extra
        in_slot = previous[..., None] == slots.ids[:, None, None]
        return x + jnp.einsum("bgtm,bme->bgte", in_slot.astype(x.dtype), slots.keys)

    def with_slots(self, head: Head, prefixes: Prefixes) -> Prefixes:
        """Finds only the new tokens in `head`, whose items end with a place for every token."""
        (sessions, position, slots), length = prefixes, self.spec.grammar.length
        assert slots is not None
        listed = head.extra_ids[:, None, self.spec.tokens.first_item :]
        drawn, size = jnp.take_along_axis(sessions, position, 2).mT, listed.shape[2]
        own = size + length * jnp.arange(-sessions.shape[1], 0) + position[0]
        first = jnp.minimum(place_among(listed[:, 0], drawn), own)[:, None]
        found = jnp.where(sessions[..., None] == drawn[:, None], first * 1.0, size).min(-1)
        earlier = jnp.where(jnp.arange(length) < position, slots, size)
        return prefixes._replace(slots=jnp.minimum(earlier, found.astype(int)))

    def head(
        self,
        encoding: Encoding,
        states: Float[Array, "B R E"],
        allowed: Allowed,
        temperature: float = 1.0,
        prefixes: Prefixes | None = None,
    ) -> Head:
        hidden, items, logits = self.item_logits(encoding, states)
        grammar = self.spec.grammar
        if prefixes is not None:
            sessions, _, slots = prefixes
            tokens, own = lax.collapse(sessions, 1), items.shape[1] + jnp.arange(sessions[0].size)
            if slots is None:
                slots = place_among(jnp.hstack([items, tokens]), tokens[:, None])
            slots = lax.collapse(slots, 1)
            new = jnp.where((tokens >= grammar.tokens.first_item) & (slots == own), tokens, -1)
            items = jnp.concatenate([items, new], -1)
            of_new = scores(hidden, self.embed(new))
            if self.sampled_table:  # They were drawn with these weights, which have no temperature.
                of_new += temperature * self.sampled_table.log_weights(new)[:, None]
            logits = jnp.concatenate([logits, of_new], -1)
            logits = self.copy_head.with_mentions(
                logits, states, prefixes._replace(slots=slots.reshape(sessions.shape)), grammar
            )
        of_specials = self.specials_out(states).astype(jnp.float32) + LOG_TOTAL
        logits = jnp.concatenate([of_specials, logits], -1)
        head = self.masked_head(encoding, hidden, items, logits, allowed, temperature)
        if self.steering is None or prefixes is None:
            return head
        return self.steering.of_session(head, states, prefixes, grammar, temperature)
