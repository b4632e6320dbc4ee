"""The strongest torch implementation: its own T5 and sampler, under `torch.compile`.

It decodes with a static cache, samples top-p by rejection and computes its loss in chunks. As in
ours, the policy's log-probs reuse the normalisers that sampling found.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from workloads import INFERENCE, PAPER_SUPERVISED, Workload

from implementations import Call, torch_t5
from implementations.torch_network import Cache, Encoding, Network, graphed
from implementations.torch_t5 import DEVICE, autocast, descending
from implementations.torch_table import in_blocks, log_probs, propose, redraw
from recpilot_jax.learner.cpu import keeping_freed_memory
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.tokens import BOS, FIRST_ACTION

_advantages = torch.compile(torch_t5.group_advantages, dynamic=False)


class Samples(NamedTuple):
    tokens: Int[Tensor, "B G T"]
    states: Float[Tensor, "B G T E"]
    normalisers: Float[Tensor, "B G T"]


@graphed
def _prefill(
    model: Network, history: Int[Tensor, "B L"]
) -> tuple[Encoding, Float[Tensor, "padded E"]]:
    return model.encode(history, model.table[history]), in_blocks(model.table.to(torch_t5.DTYPE))


@graphed
def _decode_step(
    model: Network,
    encoding: Encoding,
    cache: Cache,
    previous: Int[Tensor, "R"],
    position: Int[Tensor, "1"],
    blocks: Float[Tensor, "padded E"],
    closed: Int[Tensor, "X"],
    top_p: float,
) -> tuple[Float[Tensor, "R E"], Int[Tensor, "R"], Bool[Tensor, "R"], Float[Tensor, "R"]]:
    states = model.decode(encoding, model.table[previous, None], cache, position)[:, 0]
    return states, *propose(states, blocks, closed, top_p)


class Sampler:
    """Samples a group of sessions for each history, from the model's weights at each call."""

    def __init__(
        self, model: Network, history: Int[Tensor, "B L"], group: int, top_p: float
    ) -> None:
        self.model, self.history, self.group, self.top_p = model, history, group, top_p
        self.start = history.new_full((len(history) * group,), BOS)
        self.positions = [history.new_tensor([i]) for i in range(model.config.session_length)]
        ids = torch.arange(len(in_blocks(model.table)), device=history.device)
        self.closed = ids[(ids < FIRST_ACTION) | (ids >= len(model.table))]
        # The causal mask hides what an earlier call left in the cache, so it is never cleared.
        self.cache = model.empty_cache(len(self.start), torch_t5.DTYPE)
        for tensor in jax.tree.leaves(self.cache):
            torch._dynamo.mark_static_address(tensor)  # A CUDA graph may then write to it.

    @torch.no_grad()
    def __call__(self) -> Samples:
        # CUDA graphs keep their outputs until the next mark.
        torch.compiler.cudagraph_mark_step_begin()
        (encoding, blocks), tokens, steps = _prefill(self.model, self.history), self.start, []
        choice = blocks, self.closed, self.top_p
        for position in self.positions:
            states, tokens, rejected, normalisers = _decode_step(
                self.model, encoding, self.cache, tokens, position, *choice
            )
            if self.top_p < 1:
                redraw(tokens, rejected, states, *choice)
            steps.append((tokens, states, normalisers))
        columns = zip(*steps, strict=True)
        return Samples(*(torch.stack(x, 1).unflatten(0, (-1, self.group)) for x in columns))


def loss(
    workload: Workload,
    model: Network,
    reference: Network,
    batch: Batch,
    sessions: Int[Tensor, "B G T"],
    normalisers: Float[Tensor, "B G T"] | None = None,
) -> Tensor:
    history = batch.history.tokens
    with torch.no_grad():
        advantages = _advantages(workload.spec, reference.table, batch, sessions)
        states = reference(history, sessions)
        frozen = log_probs(states, reference.table, sessions, FIRST_ACTION)
    states = model(history, sessions)
    new = log_probs(states, model.table, sessions, FIRST_ACTION, normalisers)
    return torch_t5.token_losses(workload.grpo, new, frozen, advantages).mean()


def supervised_loss(workload: Workload, model: Network, batch: Batch) -> Tensor:
    torch.compiler.cudagraph_mark_step_begin()
    targets = batch.target[:, None]
    states = model(batch.history.tokens, targets)
    return -log_probs(states, model.table, targets, workload.spec.tokens.first_item).mean()


@torch.compile(dynamic=False, fullgraph=True)
def best_items(
    samples: Samples, table: Float[Tensor, "V E"], first_item: int
) -> Int[Tensor, "B K"]:
    """Ranks items by their best log-likelihood as a sample's last token."""
    tokens, states, normalisers = samples
    earlier = (states * table[tokens])[:, :, :-1].sum((2, 3)) - normalisers.sum(-1)
    scores = states[:, :, -1] @ table[first_item:].T + earlier[..., None]
    return scores.amax(1).topk(INFERENCE.k).indices + first_item


def on_device(arrays: Any) -> Any:
    """Turns a tree's arrays into tensors, with the 64-bit integers that torch indexes by."""
    tensors = jax.tree.map(lambda x: torch.tensor(x, device=DEVICE), arrays)
    return jax.tree.map(lambda x: x.long() if x.dtype is torch.int32 else x, tensors)


def grpo(workload: Workload) -> Call:
    (model, reference), batch = _models(workload), on_device(workload.batch())
    sample = Sampler(model, batch.history.tokens, workload.group, workload.top_p)

    def value() -> Tensor:
        sessions, _, normalisers = sample()
        return loss(workload, model, reference, batch, sessions, normalisers)

    return descending(value, workload.grpo, batch.target.numel() * workload.group, model)


def supervised(workload: Workload) -> Call:
    model, batch = next(_models(workload)), on_device(workload.full_batch())
    tokens = batch.target.numel()
    return descending(
        lambda: supervised_loss(workload, model, batch), PAPER_SUPERVISED, tokens, model
    )


def sampling(workload: Workload) -> Call:
    sample = _sampler(workload, workload.group)

    def call() -> int:
        with keeping_freed_memory(), autocast():
            return sample().tokens.cpu().numel()

    return call


def inference(workload: Workload) -> Call:
    sample = _sampler(workload, INFERENCE.samples)

    def call() -> int:
        with keeping_freed_memory(), autocast(), torch.no_grad():
            samples = sample()
            best_items(samples, sample.model.table, workload.spec.tokens.first_item).cpu()
        return samples.tokens.numel()

    return call


def _models(workload: Workload) -> Iterator[Network]:
    """Yields the policy's model, and then the reference's."""
    return (Network(workload.policy, jax.device_get(x)).to(DEVICE) for x in workload.weights())


def _sampler(workload: Workload, group: int) -> Sampler:
    history = on_device(workload.batch()).history.tokens
    return Sampler(next(_models(workload)), history, group, workload.top_p)
