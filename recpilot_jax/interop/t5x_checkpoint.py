"""Writes an exported model of the RecPilot paper's plain T5 network as a T5X model folder."""

from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
from flax import serialization, traverse_util

from recpilot_jax.interop.paper_network import read_plain_t5
from recpilot_jax.storage.paths import Location

T5X_VERSION = 3


def write(model: Location, out: Path) -> None:
    """Writes a T5X checkpoint in both layouts, Orbax and msgpack, as some readers take only one."""
    card, words, weights = read_plain_t5(model)
    state = {
        "target": traverse_util.unflatten_dict(weights, sep="/"),
        "state": {"step": np.array(card.step, np.int32)},
    }
    options = ocp.CheckpointManagerOptions(step_prefix="checkpoint")
    with ocp.CheckpointManager(out.resolve(), options=options) as manager:
        manager.save(card.step, args=ocp.args.Composite(state=ocp.args.PyTreeSave(state)))
    older = serialization.msgpack_serialize({"version": T5X_VERSION, "optimizer": state})
    (out / f"checkpoint_{card.step}" / "checkpoint").write_bytes(older)

    policy = card.policy
    settings = {
        "vocab_size": len(words),
        "emb_dim": policy.width,
        "num_heads": policy.heads,
        "num_encoder_layers": policy.encoder_layers,
        "num_decoder_layers": policy.decoder_layers,
        "head_dim": policy.head_width,
        "mlp_dim": policy.mlp_width,
        "mlp_activations": ("relu",),
        "dropout_rate": policy.dropout,
        "logits_via_embedding": True,
    }
    gin = [
        "from __gin__ import dynamic_registration",
        "from t5x.examples.t5 import network\n",
        "network.Transformer.config = @network.T5Config()",
        *(f"network.T5Config.{name} = {value!r}" for name, value in settings.items()),
    ]
    for name, lines in (("network.gin", gin), ("vocabulary.txt", words)):
        (out / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
