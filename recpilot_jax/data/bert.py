"""BERT's forward pass in NumPy, for a sentence encoder that is published with no ONNX file."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.errors import require

States = Float[np.ndarray, "B L width"]
_SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}


@dataclasses.dataclass(frozen=True)
class Bert:
    """A Hugging Face `BertModel`, from its `config.json` and its `model.safetensors`."""

    config: Mapping[str, Any]
    weights: Mapping[str, Float[np.ndarray, "..."]]

    def __post_init__(self) -> None:
        for name, value in _SUPPORTED.items():
            found = self.config.get(name, value)
            require(found == value, f"Its {name} is {found!r}, which needs an ONNX file.")

    def __call__(self, ids: Int[np.ndarray, "B L"]) -> States:
        """Returns the last layer's states, for texts that have no padding."""
        words, positions, types = (
            self.weights[f"embeddings.{table}_embeddings.weight"]
            for table in ("word", "position", "token_type")
        )
        x = words[ids].astype(np.float32) + positions[: ids.shape[1]] + types[0]
        x = self._norm("embeddings", x)
        for layer in (f"encoder.layer.{n}" for n in range(self.config["num_hidden_layers"])):
            attended = self._attention(f"{layer}.attention.self", x)
            x = x + self._dense(f"{layer}.attention.output.dense", attended)
            x = self._norm(f"{layer}.attention.output", x)
            inner = _gelu(self._dense(f"{layer}.intermediate.dense", x))
            x = self._norm(f"{layer}.output", x + self._dense(f"{layer}.output.dense", inner))
        return x

    def _attention(self, name: str, x: States) -> States:
        by_head = *x.shape[:2], self.config["num_attention_heads"], -1
        query, key, value = (
            self._dense(f"{name}.{part}", x).reshape(by_head).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        logits = query @ key.mT * query.shape[-1] ** -0.5
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return (odds / odds.sum(-1, keepdims=True) @ value).swapaxes(1, 2).reshape(x.shape)

    def _dense(self, name: str, x: States) -> States:
        return np.tensordot(x, self.weights[f"{name}.weight"].T, 1) + self.weights[f"{name}.bias"]

    def _norm(self, name: str, x: States) -> States:
        scale, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        deviation = np.sqrt(x.var(-1, keepdims=True) + self.config["layer_norm_eps"])
        return (x - x.mean(-1, keepdims=True)) / deviation * scale + bias


def _gelu(x: States) -> States:
    """GELU's tanh form, since NumPy has no `erf` and SciPy's is not vectorised."""
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * x * (1 + 0.044715 * x * x)))
