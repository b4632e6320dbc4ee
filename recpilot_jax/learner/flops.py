"""The FLOPs that a training step's model needs, and the peak rates that MFU compares them with.

Only products on real tokens count: no padding, masked attention or recomputation. Each weight of a
matrix costs 2 FLOPs a token in a forward pass, and a backward pass costs two forward ones. Small
terms are left out, such as the decoder's attention and the copy head, so MFU errs low.
"""

from typing import NamedTuple

import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float, Int

from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.policy.batch import AnyHistory, Batch, PackedBatch
from recpilot_jax.policy.spec import PolicySpec

PEAK_FLOPS = {
    "NVIDIA A100": 312e12,
    "NVIDIA H100 80GB HBM3": 989e12,
    "NVIDIA H100 PCIe": 756e12,
    "NVIDIA H200": 989e12,
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v5": 459e12,
    "TPU v6 lite": 918e12,
}
"""The makers' dense bfloat16 FLOPs a second for one chip, by JAX's `device_kind`."""


def peak_flops(device_kind: str) -> float | None:
    """Returns a chip's peak FLOPs a second, or None if it is not known, as for a CPU."""
    return PEAK_FLOPS.get(device_kind.partition("-")[0])  # As in NVIDIA A100-SXM4-80GB.


class _Forward(NamedTuple):
    """The FLOPs of one forward pass over a batch, by part."""

    encoder: Float[Array, ""]
    decoder: Float[Array, ""]
    table: Float[Array, ""]


def supervised_flops(
    spec: PolicySpec, batch: Batch | PackedBatch, items: int, query_share: float = 1
) -> Float[Array, ""]:
    """Returns a supervised step's FLOPs on this device. Each prediction scores `items` items."""
    history, sessions = batch.history, jnp.asarray(batch.target) * spec.traits.decoder
    if not isinstance(batch, PackedBatch):
        return 3 * jnp.stack(_for_one_request(spec, history, sessions, items)).sum()
    is_real, window = batch.history.tokens > 0, spec.network.attention_window(spec)
    earlier = jnp.arange(is_real.shape[1]) - batch.history.user_start()
    tokens, pairs = is_real.sum(dtype=float), jnp.minimum(1 + earlier, window).sum(where=is_real)
    forward = _forward(spec, tokens, pairs * 1.0, sessions, items)
    of_queries = 2.0 * spec.config.table_width * items * tokens * query_share
    return 3 * (jnp.stack(forward).sum() + of_queries)


def grpo_flops(
    spec: PolicySpec,
    config: GrpoConfig,
    history: AnyHistory,
    sessions: Int[Array, "B G T"],
    items: int,
) -> Float[Array, ""]:
    """Returns a GRPO step's FLOPs on this device. Sampling is its first update's forward pass."""
    encoder, decoder, table = _for_one_request(spec, history, sessions, items)
    updates = config.updates_per_batch
    if config.decoder_only:  # The reference shares the encoder, and the table gets no gradient.
        return encoder + (1 + 3 * updates) * decoder + (1 + 2 * updates) * table
    return (1 + 3 * updates) * (encoder + decoder + table)


def _for_one_request(
    spec: PolicySpec, history: AnyHistory, sessions: Int[Array, "*shape T"], items: int
) -> _Forward:
    """Counts a batch with one user in each row, of whose events the last window is encoded."""
    window, tokens = spec.network.attention_window(spec), jnp.asarray(history.tokens)
    lengths = jnp.minimum((tokens > 0).sum(1, dtype=float), window or jnp.inf)
    pairs = lengths * (lengths + 1) / 2 if spec.traits.packed else lengths**2
    return _forward(spec, lengths.sum(), pairs.sum() * bool(window), sessions, items)


def _forward(
    spec: PolicySpec,
    tokens: Float[Array, ""],
    pairs: Float[Array, ""],
    sessions: Int[Array, "*shape T"],
    items: int,
) -> _Forward:
    """Counts `tokens` encoded events, `pairs` of them in attention, and the decoded `sessions`."""
    config, of_decoder = spec.config, {"decoder", *spec.network.decoder_weights}
    weights = {True: 0, False: 0}
    for path, leaf in traverse_util.flatten_dict(spec.shapes()).items():
        reads_the_history = "encoder_decoder_attention" in path and {"key", "value"} & {*path}
        if path[-1].endswith("kernel") and not reads_the_history:
            weights[path[0] in of_decoder] += leaf.size
    attention = 4.0 * config.encoder_layers * config.heads * config.head_width * pairs
    return _Forward(
        2.0 * weights[False] * tokens + attention,
        2.0 * weights[True] * (sessions > 0).sum(),
        2.0 * config.table_width * items * (sessions >= spec.tokens.first_item).sum(),
    )
