"""The RecPilot paper's network: a plain T5 over action and item tokens, with tied embeddings."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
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

OTHER_OUTPUTS = 0.1
"""Beside cross-attention that copies, the other sublayers' outputs start at this share of T5's."""


class PaperNetwork(EncoderDecoder):
    """T5, with T5X's parameter names. It ranks items by the sessions that it samples."""

    traits = BUILT_IN["paper"]
    # These fill in what `models/paper.gin` leaves unset. A resumed run keeps its own `copy_scale`.
    defaults: ClassVar[dict[str, Any]] = CopyNetwork.defaults | {"Hyperparameters.copy_scale": 2.0}

    def __init__(self, spec: PolicySpec, rngs: nnx.Rngs) -> None:
        super().__init__(spec, rngs)
        if scale := spec.config.hyper.copy_scale:
            self._start_by_copying(scale)

    def _start_by_copying(self, scale: float) -> None:
        """Sets the initial weights so that the history's embeddings reach the logits unchanged.

        From T5's random start they arrive rotated, and a small log is memorised before the network
        finds the identity.
        """
        config = self.spec.config
        columns = np.arange(config.heads * config.head_width) % config.width
        values = np.eye(config.width, dtype=np.float32)[:, columns]
        for path, layer in nnx.iter_graph(self):
            if path[-1:] == ("encoder_decoder_attention",):
                layer.value.kernel[...] = jnp.asarray(values)
                layer.out.kernel[...] = jnp.asarray(scale * np.linalg.pinv(values))
            elif path[-2:] in (("attention", "out"), ("self_attention", "out"), ("mlp", "wo")):
                layer.kernel[...] *= OTHER_OUTPUTS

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
