"""The mapping between our T5X-style weight names and sizes, and those of transformers' T5."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.layers import RELATIVE_BUCKETS, RELATIVE_MAX_DISTANCE
from recpilot_jax.policy.tokens import BOS, EOS, PAD

SIZES = {
    "width": "d_model",
    "head_width": "d_kv",
    "mlp_width": "d_ff",
    "heads": "num_heads",
    "encoder_layers": "num_layers",
    "decoder_layers": "num_decoder_layers",
}
FIXED = {
    "model_type": "t5",
    "feed_forward_proj": "relu",
    "layer_norm_epsilon": 1e-6,
    "relative_attention_num_buckets": RELATIVE_BUCKETS,
    "relative_attention_max_distance": RELATIVE_MAX_DISTANCE,
    "tie_word_embeddings": True,
    "scale_decoder_outputs": True,
    "pad_token_id": PAD,
    "eos_token_id": EOS,
    "decoder_start_token_id": BOS,
}
_MLP = ("pre_mlp", "mlp", "DenseReluDense")
_SUBLAYERS = {
    "encoder": [("pre_attention", "attention", "SelfAttention"), _MLP],
    "decoder": [
        ("pre_self_attention", "self_attention", "SelfAttention"),
        ("pre_cross_attention", "encoder_decoder_attention", "EncDecAttention"),
        _MLP,
    ],
}
_ATTENTION = {"query": "q", "key": "k", "value": "v", "out": "o"}


def t5_config(policy: PolicyConfig, vocabulary: int) -> dict[str, Any]:
    sizes = {theirs: getattr(policy, ours) for ours, theirs in SIZES.items()}
    return FIXED | sizes | {"vocab_size": vocabulary, "dropout_rate": policy.dropout}


def weight_names(policy: PolicyConfig) -> dict[str, str]:
    """Maps our flat name for each weight to transformers' name for it."""
    names = {"token_embedder/embedding": "shared"}
    for stack, sublayers in _SUBLAYERS.items():
        names[f"{stack}/{stack}_norm/scale"] = f"{stack}.final_layer_norm"
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        names[f"{stack}/relpos_bias/rel_embedding"] = bias
        for i in range(getattr(policy, f"{stack}_layers")):
            for j, (norm, part, their_part) in enumerate(sublayers):
                ours, theirs = f"{stack}/layers_{i}", f"{stack}.block.{i}.layer.{j}"
                names[f"{ours}/{norm}_layer_norm/scale"] = f"{theirs}.layer_norm"
                for dense, short in (
                    {"wi": "wi", "wo": "wo"} if part == "mlp" else _ATTENTION
                ).items():
                    names[f"{ours}/{part}/{dense}/kernel"] = f"{theirs}.{their_part}.{short}"
    return {ours: f"{theirs}.weight" for ours, theirs in names.items()}


def transposed(our_name: str, weight: Any) -> np.ndarray:
    """Converts a weight between T5X and transformers, by transposing all but the embeddings."""
    weight = np.asarray(weight, np.float32)
    return np.array(weight if our_name == "token_embedder/embedding" else weight.T, order="C")


def to_theirs(policy: PolicyConfig, weights: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {
        theirs: transposed(ours, weights[ours]) for ours, theirs in weight_names(policy).items()
    }
