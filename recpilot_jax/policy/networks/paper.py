"""The RecPilot paper's network: a plain T5 over action and item tokens, with tied embeddings."""

from typing import Any

import jax.numpy as jnp
from flax import nnx

from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.losses import Losses
from recpilot_jax.policy.networks.base import LossInputs
from recpilot_jax.policy.networks.copy.network import CopyNetwork
from recpilot_jax.policy.networks.encoder_decoder import EncoderDecoder, Encoding
from recpilot_jax.policy.networks.traits import BUILT_IN
from recpilot_jax.policy.sampling import session_loss
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.t5 import Encoder
from recpilot_jax.policy.tokens import PAD


class PaperNetwork(EncoderDecoder):
    """T5, with T5X's parameter names. It ranks items by the sessions that it samples."""

    traits = BUILT_IN["paper"]
    defaults = CopyNetwork.defaults  # These fill in what `models/paper.gin` leaves unset.

    @classmethod
    def attention_window(cls, spec: PolicySpec) -> int:
        return spec.config.history_length

    def make_encoder(self, rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(self.spec.config, rngs)

    def encode(self, history: Any, drop: Dropout | None = None) -> Encoding:
        tokens = jnp.asarray(history.tokens)
        states = self.encoder(self.embed(tokens), tokens != PAD, drop or Dropout())
        return Encoding(tokens != PAD, self.decoder.read(states))

    def supervised_loss(self, batch: Batch, inputs: LossInputs) -> Losses:
        encoding = self.encode(batch.history, inputs.dropout)
        return Losses(session=session_loss(self, encoding, batch, inputs.dropout))
