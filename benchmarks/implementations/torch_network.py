"""The paper's T5 in plain PyTorch, with a static key-value cache, for `torch.compile`.

All the sessions of a group attend to one copy of their history's keys and values.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from implementations.torch_t5 import DEVICE
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.layers import RELATIVE_BUCKETS, RELATIVE_MAX_DISTANCE
from recpilot_jax.policy.spec import Params
from recpilot_jax.policy.tokens import BOS, PAD

FUSED_ATTENTION = DEVICE == "cuda"
"""On a CPU, the compiled formula is up to three times as fast as torch's fused kernel."""
graphed = torch.compile(
    dynamic=False, fullgraph=True, mode="reduce-overhead" if DEVICE == "cuda" else None
)
"""Compiles with CUDA graphs, without which launches would be most of so small a network's time."""
Cache = list[tuple[Float[Tensor, "N H K D"], Float[Tensor, "N H K D"]]]
"""The attention keys and values of each decoder layer."""


class Encoding(NamedTuple):
    padding_bias: Float[Tensor, "B 1 1 L"]
    keys_values: Cache


def _parameter(*weights: np.ndarray) -> nn.Parameter:
    """Joins our weights side by side, so that one product computes all their outputs."""
    return nn.Parameter(torch.from_numpy(np.concatenate(weights, -1, dtype=np.float32)))


def _norm(x: Float[Tensor, "*rows E"], scale: Float[Tensor, "E"]) -> Float[Tensor, "*rows E"]:
    return functional.rms_norm(x, scale.shape, scale, 1e-6)


def _heads(
    x: Float[Tensor, "N Q PHD"], parts: int, heads: int
) -> tuple[Float[Tensor, "N H Q D"], ...]:
    return x.unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4).unbind()


def _attend(
    queries: Float[Tensor, "N H Q D"],
    keys: Float[Tensor, "N H K D"],
    values: Float[Tensor, "N H K D"],
    bias: Float[Tensor, "#N #H #Q K"],
) -> Float[Tensor, "N Q HD"]:
    # T5 folds 1 / sqrt(D) into the query's initial scale.
    if FUSED_ATTENTION:
        mixed = functional.scaled_dot_product_attention(queries, keys, values, bias, scale=1.0)
    else:
        mixed = ((queries @ keys.mT).float() + bias).softmax(-1).to(values.dtype) @ values
    return mixed.transpose(1, 2).flatten(2)


def _buckets(length: int, causal: bool) -> Int[Tensor, "length length"]:
    behind = torch.arange(length)[:, None] - torch.arange(length)
    count = RELATIVE_BUCKETS if causal else RELATIVE_BUCKETS // 2
    distance, half = behind.abs(), count // 2
    share = (distance.double().clamp(min=half) / half).log() / math.log(
        RELATIVE_MAX_DISTANCE / half
    )
    far = (half + half * share + 1e-6).long().clamp(max=count - 1)
    return torch.where(distance < half, distance, far) + (0 if causal else count * (behind < 0))


class SelfAttention(nn.Module):
    def __init__(self, norm: Params, weights: Params, heads: int) -> None:
        super().__init__()
        self.scale, self.heads = _parameter(norm["scale"]), heads
        self.qkv = _parameter(*(weights[name]["kernel"] for name in ("query", "key", "value")))
        self.out = _parameter(weights["out"]["kernel"])

    def forward(
        self,
        x: Float[Tensor, "N Q E"],
        bias: Float[Tensor, "#N H Q K"],
        cache: tuple[Float[Tensor, "N H K D"], Float[Tensor, "N H K D"]] | None = None,
        position: Int[Tensor, "1"] | None = None,
    ) -> Float[Tensor, "N Q E"]:
        queries, keys, values = _heads(_norm(x, self.scale) @ self.qkv, 3, self.heads)
        if cache is not None:
            cache[0][:, :, position], cache[1][:, :, position] = keys, values
            keys, values = cache
        return x + _attend(queries, keys, values, bias) @ self.out


class CrossAttention(nn.Module):
    def __init__(self, norm: Params, weights: Params, heads: int) -> None:
        super().__init__()
        self.scale, self.heads = _parameter(norm["scale"]), heads
        self.query, self.out = (_parameter(weights[name]["kernel"]) for name in ("query", "out"))
        self.kv = _parameter(weights["key"]["kernel"], weights["value"]["kernel"])

    def read(self, encoded: Float[Tensor, "B L E"]) -> tuple[Float[Tensor, "B H L D"], ...]:
        return _heads(encoded @ self.kv, 2, self.heads)

    def forward(
        self,
        x: Float[Tensor, "BG T E"],
        keys: Float[Tensor, "B H L D"],
        values: Float[Tensor, "B H L D"],
        padding_bias: Float[Tensor, "B 1 1 L"],
    ) -> Float[Tensor, "BG T E"]:
        # A group's positions make one long query, so its history is never repeated.
        by_history = _norm(x, self.scale).reshape(len(keys), -1, x.shape[-1])
        (queries,) = _heads(by_history @ self.query, 1, self.heads)
        return x + (_attend(queries, keys, values, padding_bias) @ self.out).view_as(x)


class Mlp(nn.Module):
    def __init__(self, norm: Params, weights: Params) -> None:
        super().__init__()
        self.scale = _parameter(norm["scale"])
        self.wi, self.wo = (_parameter(weights[name]["kernel"]) for name in ("wi", "wo"))

    def forward(self, x: Float[Tensor, "N T E"]) -> Float[Tensor, "N T E"]:
        return x + (_norm(x, self.scale) @ self.wi).relu() @ self.wo


class Stack(nn.Module):
    """The encoder, or with `causal` the decoder."""

    def __init__(self, config: PolicyConfig, weights: Params, causal: bool) -> None:
        super().__init__()
        name, own = ("decoder", "self_attention") if causal else ("encoder", "attention")
        layers = [weights[f"layers_{i}"] for i in range(getattr(config, f"{name}_layers"))]
        self.attention = nn.ModuleList(
            SelfAttention(x[f"pre_{own}_layer_norm"], x[own], config.heads) for x in layers
        )
        self.cross_attention = nn.ModuleList(
            CrossAttention(
                x["pre_cross_attention_layer_norm"], x["encoder_decoder_attention"], config.heads
            )
            for x in layers
            if causal
        )
        self.mlp = nn.ModuleList(Mlp(x["pre_mlp_layer_norm"], x["mlp"]) for x in layers)
        self.scale = _parameter(weights[f"{name}_norm"]["scale"])
        self.relative = _parameter(weights["relpos_bias"]["rel_embedding"])
        length = config.session_length if causal else config.history_length
        one_hot = functional.one_hot(_buckets(length, causal), RELATIVE_BUCKETS)
        self.buckets = nn.Buffer(one_hot.flatten(0, 1).T.float().contiguous())
        self.mask = nn.Buffer(torch.full((length, length), -math.inf if causal else 0.0).triu(1))

    def bias(self) -> Float[Tensor, "1 H T T"]:
        # Inductor would repeat a look-up inside every softmax, but it computes a product once.
        return (self.relative @ self.buckets).view(1, -1, *self.mask.shape) + self.mask


class Network(nn.Module):
    """T5 with our weights. The decoder's states are scaled for the product with the tied table."""

    def __init__(self, config: PolicyConfig, params: Params) -> None:
        super().__init__()
        self.config = config
        self.table = _parameter(params["token_embedder"]["embedding"])
        self.encoder = Stack(config, params["encoder"], causal=False)
        self.decoder = Stack(config, params["decoder"], causal=True)

    def forward(
        self, history: Int[Tensor, "B L"], sessions: Int[Tensor, "B G T"]
    ) -> Float[Tensor, "B G T E"]:
        previous = functional.pad(sessions.flatten(0, 1)[:, :-1], (1, 0), value=BOS)
        # Dense gradients of these look-ups would each fill an array as large as the table.
        rows = (functional.embedding(x, self.table, sparse=True) for x in (history, previous))
        return self._teacher_forced(history, *rows).unflatten(0, sessions.shape[:2])

    @graphed
    def _teacher_forced(
        self,
        history: Int[Tensor, "B L"],
        history_rows: Float[Tensor, "B L E"],
        previous_rows: Float[Tensor, "BG T E"],
    ) -> Float[Tensor, "BG T E"]:
        return self.decode(self.encode(history, history_rows), previous_rows)

    def encode(self, history: Int[Tensor, "B L"], x: Float[Tensor, "B L E"]) -> Encoding:
        """Encodes the histories, whose embeddings are `x`."""
        padding_bias = torch.where(history == PAD, -math.inf, 0.0)[:, None, None]
        bias = self.encoder.bias() + padding_bias
        for attention, mlp in zip(self.encoder.attention, self.encoder.mlp, strict=True):
            x = mlp(attention(x, bias))
        x = _norm(x, self.encoder.scale)
        return Encoding(padding_bias, [layer.read(x) for layer in self.decoder.cross_attention])

    def decode(
        self,
        encoding: Encoding,
        x: Float[Tensor, "N T E"],
        cache: Cache | None = None,
        position: Int[Tensor, "1"] | None = None,
    ) -> Float[Tensor, "N T E"]:
        """Decodes from the previous tokens' embeddings: all, or with a `cache` one `position`."""
        stack = self.decoder
        bias = stack.bias() if cache is None else stack.bias()[:, :, position]
        for i, (keys, values) in enumerate(encoding.keys_values):
            x = stack.attention[i](x, bias, None if cache is None else cache[i], position)
            x = stack.mlp[i](stack.cross_attention[i](x, keys, values, encoding.padding_bias))
        return (_norm(x, stack.scale) * x.shape[-1] ** -0.5).to(keys.dtype)

    def empty_cache(self, rows: int, dtype: torch.dtype) -> Cache:
        shape = rows, self.config.heads, self.config.session_length, self.config.head_width
        return [
            (self.table.new_zeros(shape, dtype=dtype), self.table.new_zeros(shape, dtype=dtype))
            for _ in self.decoder.attention
        ]
