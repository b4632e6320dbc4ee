"""The causal network: an encoder that ranks items, and a decoder that starts from its ranking."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import MASKED, Head
from recpilot_jax.policy.batch import FEATURE_ROWS, OrderedHistory, PackedBatch, at_places
from recpilot_jax.policy.count_features import find_candidates
from recpilot_jax.policy.counted_logits import CountedLogits, counted_logits
from recpilot_jax.policy.grammar import Allowed, Grammar, Prefixes
from recpilot_jax.policy.layers import Dense, Dropout, scores
from recpilot_jax.policy.losses import Losses, Mean
from recpilot_jax.policy.networks.base import LossInputs
from recpilot_jax.policy.networks.causal.encoder import FEATURE_GAIN, CausalEncoder
from recpilot_jax.policy.networks.causal.loss import (
    for_pairs,
    purchase_loss,
    sampled_queries,
    training_queries,
)
from recpilot_jax.policy.networks.causal.purchase_head import (
    Gaps,
    Predictions,
    Queries,
    Steps,
    gaps,
)
from recpilot_jax.policy.networks.copy_head import CopyHead, CopyingNetwork
from recpilot_jax.policy.networks.encoder_decoder import Encoding
from recpilot_jax.policy.networks.traits import BUILT_IN
from recpilot_jax.policy.sampled_softmax import Negatives
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import EOS, PAD, UNKNOWN

CONTEXT = "causal/context/embedding"
COUNTED_SLOTS = 32
"""The decoder starts from the counts' logits for the user's own items and this many new ones."""


class CountedSlots(NamedTuple):
    """What the counts add to an encoding: the list, and its best new items for the decoder."""

    listed: CountedLogits
    ids: Int[Array, "B N"]
    rows: Float[Array, "B N E"]
    logits: Float[Array, "B N"]


class RankedSlots(NamedTuple):
    """A history's M items likeliest to be bought again, and the logits that ranked them."""

    ids: Int[Array, "B M"]
    rows: Float[Array, "B M E"]
    keys: Float[Array, "B M E"]
    hidden: Float[Array, "B 1 E"]
    """The user vector whose dot product with an unseen item's embedding is its purchase logit."""
    all_ids: Int[Array, "B L"]
    """All the history's items, the likeliest first, padded with -1."""
    logits: Float[Array, "B 1 L"]
    in_session: Bool[Array, "B"]
    counted: CountedSlots | None = None


class CausalNetwork(CopyingNetwork):
    """The default network. Its encoder alone ranks items, and its decoder generates sessions."""

    traits = BUILT_IN["causal"]
    decoder_weights = "decoder", "slot_in", "copy_head", "specials_out"

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, rngs)
        width = spec.config.width
        self.slot_in = Dense(width + len(Gaps._fields), width, rngs)
        self.make_heads(CopyHead(spec, rngs, pools_slots=False), rngs)

    def make_encoder(self, rngs: nnx.Rngs) -> None:
        self.causal = CausalEncoder(self.spec, rngs)

    @classmethod
    def attention_window(cls, spec: PolicySpec) -> int:
        config = spec.config
        return config.history_length if config.attention == "full" else config.encoder_slots

    @classmethod
    def for_seen_features(
        cls, weights: dict[str, np.ndarray], features: Float[np.ndarray, "steps C"], seed: int
    ) -> dict[str, np.ndarray]:
        """Gives a random initial embedding to each context feature value in the training data.

        The encoder then tells those values apart from the first step. Any other value keeps an
        embedding of zero, and so reads as unknown.
        """
        context, columns = weights[CONTEXT].copy(), features.shape[1]
        tables = context[-columns * FEATURE_ROWS :].reshape(columns, FEATURE_ROWS, -1)
        random = np.random.default_rng(seed)
        for table, own in zip(tables, features.T, strict=True):
            rows = np.unique([rounded(own[own > 0]) for rounded in (np.floor, np.ceil)]).astype(int)
            table[rows] = random.normal(0, 1 / FEATURE_GAIN, (len(rows), table.shape[1]))
        return {CONTEXT: context}

    def list_head(self, history: OrderedHistory) -> Head:
        if self.counts is not None:
            listed = self.counted_list(history)
            return self._listing(listed.hidden, listed.ids, listed.logits)
        steps, _, _, found = self._read_to_end(history, Dropout(), states=1)
        ids = jnp.where(found.is_latest[:, 0], steps.tokens, -1)
        return self._listing(found.hidden[:, 0], ids, found.copy_logits[:, 0])

    def _listing(
        self, hidden: Float[Array, "B E"], ids: Int[Array, "B X"], logits: Float[Array, "B X"]
    ) -> Head:
        head = self.dot_product_head(hidden, ids, logits)
        return self.steering.of_list(head) if self.steering else head

    def counted_list(self, history: OrderedHistory) -> CountedLogits:
        """Returns each list's logits with the counts added, and before any steering."""
        return self._with_counts(history, self._read_to_end(history, Dropout(), states=1)[-1])

    def _with_counts(self, history: OrderedHistory, found: Predictions) -> CountedLogits:
        assert self.counts is not None
        spec = self.spec
        candidates = find_candidates(
            self.counts, history, spec.tokens, spec.shards, spec.config.hyper
        )
        of_new = scores(found.hidden, self.embed(candidates.new.ids))
        weights = jnp.asarray(self.counts.weights)[history.in_session]
        own = found.hidden, of_new, found.copy_logits
        return counted_logits(candidates, weights, *(x[:, 0] for x in own))

    def encode(self, history: OrderedHistory, drop: Dropout | None = None) -> Encoding:
        drop, states = drop or Dropout(), self.spec.config.encoder_slots
        steps, recent, queries, found = self._read_to_end(history, drop, states)
        if self.counts is None:
            return self.encoding_at(steps, recent, queries, found)
        # The decoder was trained without the counts, so they only share out what it gives to items.
        listed = self._with_counts(history, found)
        new_ids = listed.candidates.new.ids
        new, own = jnp.split(listed.at_network_mass, [new_ids.shape[1]], 1)
        logits, places = lax.top_k(new, COUNTED_SLOTS)
        ids = at_places(new_ids, places)
        counted = CountedSlots(listed, ids, self.embed(ids), logits)
        encoding = self.encoding_at(
            steps, recent, queries, found._replace(copy_logits=own[:, None])
        )
        return encoding._replace(extra=encoding.extra._replace(counted=counted))

    def read_steps(self, history: OrderedHistory, drop: Dropout) -> Steps:
        """Encodes each event of the histories on its own, before any attention."""
        tokens = jnp.asarray(history.tokens)
        is_rare = self.shown_as_rare(tokens, drop)
        # If UNKNOWN's row were broadcast instead, a GPU would sum its gradient on one thread.
        rows = self.embed(jnp.where(is_rare, UNKNOWN, tokens))
        return self.causal.steps(history, rows, is_rare, drop)

    def _read_to_end(
        self, history: OrderedHistory, drop: Dropout, states: int
    ) -> tuple[Steps, Float[Array, "B 1 W E"], Queries, Predictions]:
        """Returns encoded events, the last `states` states, and the last event's query and answer.

        Attention runs only over the events that can affect those states.
        """
        config, tokens = self.spec.config, jnp.asarray(history.tokens)
        steps = self.read_steps(history, drop)
        last = jnp.maximum((tokens != PAD).sum(-1, keepdims=True) - 1, 0)
        length = (config.encoder_slots - 1) * config.encoder_layers + states
        if config.attention == "full":
            length = tokens.shape[1] + states - 1
        places = jnp.maximum(last + 1 - length + jnp.arange(length), 0)
        reach = jnp.minimum(places - at_places(steps.counts.user_start, places), jnp.arange(length))
        read = self.causal.stack(at_places(self.causal.inputs(steps), places), reach, drop)
        request = (jnp.asarray(x)[:, None] for x in (history.in_session, history.now))
        recent, queries = read[:, None, -states:], Queries(last, *request)
        return steps, recent, queries, self.causal.predict(steps, recent[:, :, -1], queries, drop)

    def encoding_at(
        self, steps: Steps, recent: Float[Array, "B G W E"], queries: Queries, found: Predictions
    ) -> Encoding:
        """Builds the decoder's input for each of the G prediction points in each of B histories.

        `recent` has the encoder's states at the last W positions up to each point.
        """
        logits, order = lax.top_k(found.copy_logits, found.copy_logits.shape[-1])
        ids = jnp.where(logits > MASKED, at_places(steps.tokens, order), -1)
        kept = order[..., : self.spec.config.memory_slots]
        codes, rows = at_places(steps.codes, kept), at_places(steps.rows, kept)
        of_slot = jnp.concatenate([codes, jnp.stack(gaps(steps, queries, kept), -1)], -1)
        slots = ids[..., : kept.shape[-1]], rows, self.slot_in(of_slot.astype(codes.dtype))

        steps_back = jnp.arange(recent.shape[2])[::-1]
        user_start = at_places(steps.counts.user_start, queries.place)
        present = steps_back <= (queries.place - user_start)[..., None]
        head = found.hidden[:, :, None], ids, logits[:, :, None], queries.in_session > 0
        present, recent, ranked = jax.tree.map(
            lambda x: lax.collapse(x, 0, 2), (present, recent, RankedSlots(*slots, *head))
        )
        return Encoding(present, self.decoder.read(recent), ranked)

    def grammar(self, encoding: Encoding) -> Grammar:
        """Returns the session grammar, in which continuing a session may open with a purchase."""
        may_buy = encoding.extra.in_session | self.spec.opens_with_purchase
        return dataclasses.replace(self.spec.grammar, opens_with_purchase=may_buy)

    def embed_session(
        self, encoding: Encoding, tokens: Int[Array, "B G T"]
    ) -> Float[Array, "B G T E"]:
        """Embeds decoder inputs. Adding EOS's unused embedding marks a session's continuation."""
        in_session = encoding.extra.in_session[:, None, None, None]
        return self.embed(tokens) + in_session * self.embed(jnp.full((1, 1), EOS))

    def purchase_head(self, encoding: Encoding, drop: Dropout | None = None) -> Head:
        """Returns the encoder's distribution over what the session will buy."""
        slots, tokens = encoding.extra, self.spec.tokens
        if slots.counted:
            listed = slots.counted.listed
            return self._listing(listed.hidden, listed.ids, listed.logits).without(encoding.barred)
        allowed = Allowed.only_items(len(encoding.present), tokens)
        logits = jnp.pad(slots.logits, ((0, 0), (0, 0), (tokens.first_item, 0)))
        head = self.masked_head(encoding, slots.hidden, slots.all_ids, logits, allowed, 1.0)
        return self.steering.of_list(head) if self.steering else head

    def item_logits(
        self, encoding: Encoding, states: Float[Array, "B R E"]
    ) -> tuple[Float[Array, "B R E"], Int[Array, "B X"], Float[Array, "B R X"]]:
        """Returns the encoder's user vector and seen items' logits, corrected by the decoder."""
        slots, count = encoding.extra, encoding.extra.ids.shape[1]
        correction = self.copy_head.row_query(states)
        logits = slots.logits[..., :count] + self.copy_head.slot_terms(states, slots)
        others = jnp.repeat(slots.logits[..., count:], states.shape[1], 1)
        ids, logits = slots.all_ids, jnp.concatenate([logits, others], -1)
        if new := slots.counted:
            ids = jnp.concatenate([ids, new.ids], -1)
            logits = jnp.concatenate(
                [logits, new.logits[:, None] + scores(correction, new.rows)], -1
            )
        return slots.hidden + correction, ids, logits

    def supervised_loss(self, batch: PackedBatch, inputs: LossInputs) -> Losses:
        """Returns the purchase loss at every position, and the decoder's loss at a few of them."""
        drop, negatives = inputs.dropout, inputs.negatives
        history, hyper = batch.history, self.spec.config.hyper
        rows = self.embed(jnp.asarray(history.tokens))
        steps = self.read_steps(history, drop)
        queries = training_queries(history, drop, hyper.now_share)
        reach = queries.place - steps.counts.user_start
        states = self.causal.stack(self.causal.inputs(steps), reach, drop)
        asked, pairs = sampled_queries(queries, batch.pairs, inputs.query_share, drop)
        own = states if asked is queries else at_places(states, asked.place)
        found = for_pairs(*self.causal.terms(steps, own, asked, drop), pairs, hyper)
        negative_rows, size = self.embed(negatives.tokens[None])[0], self.spec.tokens.size

        # The decoder's loss must not change the list, so it sends no gradient to the encoder.
        detached = nnx.clone(self)
        detached.token_embedder = lax.stop_gradient(self.token_embedder)
        detached.causal = lax.stop_gradient(self.causal)
        fixed = lax.stop_gradient((steps, states, negative_rows))
        return Losses(
            purchase_loss(steps, found, pairs, rows, negatives, negative_rows, size, hyper),
            detached._session_loss(batch, queries, negatives, *fixed),
        )

    def _session_loss(
        self,
        batch: PackedBatch,
        queries: Queries,
        negatives: Negatives,
        steps: Steps,
        states: Float[Array, "B L E"],
        negative_rows: Float[Array, "N E"],
    ) -> Mean:
        """Returns the decoder's next-token loss on sessions after the positions `batch.decoded`."""
        place, window = jnp.asarray(batch.decoded), self.spec.config.encoder_slots
        recent = at_places(states, jnp.maximum(place[..., None] + jnp.arange(1 - window, 1), 0))
        own = Queries(place, at_places(queries.in_session, place), at_places(queries.now, place))
        found = self.causal.predict(steps, recent[:, :, -1], own, Dropout())
        encoding = self.encoding_at(steps, recent, own, found)
        targets = lax.collapse(jnp.asarray(batch.target), 0, 2)
        allowed = self.grammar(encoding).in_training(targets)
        decoded = self.decode(encoding, targets[:, None])[:, 0]
        head = self.head(encoding, decoded, allowed, prefixes=Prefixes.all_of(targets[:, None]))
        log_probs = negatives.log_probs_of_extras(head, targets, negative_rows)
        return Mean.of(-log_probs, allowed.is_choice())
