"""The larger sizes' encoder in PyTorch, compiled, with fused attention and a sampled softmax.

It does less than our step, which also has event features, a copy head and the session decoder. Each
row holds one user, so torch's causal kernel needs no mask.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional
from workloads import DEFAULT_SUPERVISED, Workload

from implementations import Call
from implementations.torch_t5 import DEVICE, descending
from recpilot_jax.kernels.attention import USER_COLUMNS
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.networks.causal.full_encoder import HIGHEST_SCORE, LONGEST_WAVE


def _rotated(heads: Float[Tensor, "B H L D"], length: float) -> Float[Tensor, "B H L W"]:
    """Normalises and rotates, and pads to the values' width, as the fused kernel needs."""
    half, device = heads.shape[-1] // 2, heads.device
    speeds = LONGEST_WAVE ** (-torch.arange(half, device=device) / half)
    angles = torch.arange(heads.shape[2], device=device)[:, None] * speeds
    a, b = (functional.normalize(heads.float(), dim=-1) * length).chunk(2, -1)
    turned = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
    return functional.pad(torch.cat(turned, -1), (0, USER_COLUMNS)).to(heads.dtype)


class Layer(nn.Module):
    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        self.widths = [config.head_width - USER_COLUMNS] * 2 + [config.head_width]
        width, self.drop = config.width, nn.Dropout(config.dropout)
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.attention_in = nn.Linear(width, config.heads * sum(self.widths), False)
        self.attention_out = nn.Linear(config.heads * config.head_width, width, False)
        self.mlp_in = nn.Linear(width, config.mlp_width, False)
        self.mlp_out = nn.Linear(config.mlp_width, width, False)

    def forward(self, x: Float[Tensor, "B L E"]) -> Float[Tensor, "B L E"]:
        heads = self.attention_in(self.attention_norm(x)).unflatten(-1, (-1, sum(self.widths)))
        queries, keys, values = heads.transpose(1, 2).split(self.widths, -1)
        mixed = functional.scaled_dot_product_attention(
            _rotated(queries, HIGHEST_SCORE), _rotated(keys, 1), values, is_causal=True, scale=1.0
        )
        x = x + self.drop(self.attention_out(mixed.transpose(1, 2).flatten(2)))
        return x + self.drop(self.mlp_out(self.mlp_in(self.mlp_norm(x)).relu()))


class NextItem(nn.Module):
    """Predicts each position's next item, against the step's negatives."""

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(config.table_width, config.width, False),
            *(Layer(config) for _ in range(config.encoder_layers)),
            nn.RMSNorm(config.width, 1e-6),
            nn.Linear(config.width, config.table_width, False),
        )

    def forward(self, rows: Float[Tensor, "B L E"], negatives: Float[Tensor, "N E"]) -> Tensor:
        states = self.network(rows)[:, :-1]
        true = (states * rows[:, 1:]).sum(-1)
        return functional.softplus((states @ negatives.T).float().logsumexp(-1) - true).mean()


def supervised(workload: Workload) -> Call:
    config, size = workload.policy, workload.spec.tokens.size
    tokens: Int[Tensor, "B L"] = torch.tensor(workload.packed_batch().history.tokens, device=DEVICE)
    model = torch.compile(NextItem(config).to(DEVICE), dynamic=False, fullgraph=True)
    table = nn.Embedding(size, config.table_width, sparse=True, device=DEVICE)
    of_table = torch.optim.Adagrad(table.parameters())  # It updates only the rows that were read.

    def value() -> Tensor:
        negatives = torch.randint(size, (DEFAULT_SUPERVISED.negatives,), device=DEVICE)
        return model(table(tokens), table(negatives))

    return descending(value, DEFAULT_SUPERVISED, tokens.numel(), model, of_table)
