"""The compiled peer's passes over the item table: chunked log-probs and exact top-p sampling."""

import math
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from implementations.torch_t5 import DEVICE

LOGITS_IN_A_CHUNK = 2**28 if DEVICE == "cuda" else 2**22
"""A CPU's chunk fits its cache, and a GPU's is large enough to hide the launches."""
BLOCK = 256
"""A draw picks a block of this many tokens and then one in it, which avoids a long `cumsum`."""
PROPOSALS = 4 if DEVICE == "cuda" else 2
"""The tokens drawn for a row at once. More take longer to check, but leave fewer rows to redraw."""


def _exp(x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Inductor's `exp2` is a sixth faster than its `exp` on a CPU."""
    return (x * math.log2(math.e)).exp2()


@torch.compile(dynamic=False, fullgraph=True)
def _chunk_normalisers(
    states: Float[Tensor, "R E"], chunk: Float[Tensor, "C E"]
) -> Float[Tensor, "R"]:
    logits = (states @ chunk.to(states.dtype).T).float()
    highest = logits.amax(-1)
    return _exp(logits - highest[:, None]).sum(-1).log() + highest


@torch.compile(dynamic=False, fullgraph=True)
def _chunk_gradients(
    states: Float[Tensor, "R E"],
    chunk: Float[Tensor, "C E"],
    normalisers: Float[Tensor, "R"],
    weighted_states: Float[Tensor, "R E"],
    mean_rows: Float[Tensor, "R E"],
) -> Float[Tensor, "C E"]:
    """Returns the chunk's gradient, and adds its share to each softmax's mean of the table."""
    chunk = chunk.to(states.dtype)
    probs = _exp((states @ chunk.T).float() - normalisers[:, None]).to(states.dtype)
    mean_rows += probs @ chunk
    return probs.T @ weighted_states


def _chunks(table: Float[Tensor, "V E"], rows: int) -> tuple[Float[Tensor, "C E"], ...]:
    return table.detach().split(max(LOGITS_IN_A_CHUNK // rows, 1))


class _LogProbs(torch.autograd.Function):
    """The backward pass computes each chunk's logits again, so that none is kept."""

    @staticmethod
    def forward(
        context: Any,
        states: Float[Tensor, "R E"],
        table: Float[Tensor, "V E"],
        tokens: Int[Tensor, "R"],
        first: int,
        normalisers: Float[Tensor, "R"] | None,
    ) -> Float[Tensor, "R"]:
        states = states.detach()
        if normalisers is None:
            parts = [_chunk_normalisers(states, x) for x in _chunks(table[first:], len(states))]
            normalisers = torch.stack(parts).logsumexp(0)
        context.save_for_backward(states, table, tokens, normalisers)
        context.first = first
        return (states * table[tokens]).sum(-1) - normalisers

    @staticmethod
    def backward(context: Any, weights: Float[Tensor, "R"]) -> tuple[Tensor | None, ...]:
        (states, table, tokens, normalisers), first = context.saved_tensors, context.first
        weighted = states * weights[:, None]
        against, mean_rows = -weighted.to(states.dtype), torch.zeros_like(weighted)
        of_table = torch.empty_like(table)
        of_table[:first] = 0
        both = (_chunks(x[first:], len(states)) for x in (table, of_table))
        for chunk, of_chunk in zip(*both, strict=True):
            of_chunk.copy_(_chunk_gradients(states, chunk, normalisers, against, mean_rows))
        of_states = (table[tokens] - mean_rows) * weights[:, None]
        return of_states, of_table.index_add_(0, tokens, weighted), None, None, None


def log_probs(
    states: Float[Tensor, "*rows E"],
    table: Float[Tensor, "V E"],
    tokens: Int[Tensor, "*rows"],
    first: int,
    normalisers: Float[Tensor, "*rows"] | None = None,
) -> Float[Tensor, "*rows"]:
    """Returns each token's log-probability among the tokens from `first` on.

    Giving the `normalisers` that sampling found saves a pass over the table.
    """
    known = None if normalisers is None else normalisers.flatten()
    found = _LogProbs.apply(states.flatten(0, -2), table, tokens.flatten(), first, known)
    return found.view_as(tokens)


def in_blocks(table: Float[Tensor, "V E"]) -> Float[Tensor, "padded E"]:
    return functional.pad(table, (0, 0, 0, -len(table) % BLOCK))


def _pick(weights: Float[Tensor, "*rows K"]) -> Int[Tensor, "*rows"]:
    """Draws an index in proportion to its weight."""
    totals = weights.cumsum(-1)
    # The share is never 0, which would pick a first index even if it had no weight.
    share = 1 - torch.rand(*weights.shape[:-1], 1, device=weights.device)
    return (totals < share * totals[..., -1:]).sum(-1)


def propose(
    states: Float[Tensor, "R E"],
    blocks: Float[Tensor, "padded E"],
    closed: Int[Tensor, "X"],
    top_p: float,
) -> tuple[Int[Tensor, "R"], Bool[Tensor, "R"], Float[Tensor, "R"]]:
    """Returns a token for each row, whether it must be drawn again, and the row's normaliser.

    This is rejection sampling: a token from the whole softmax is kept if the likelier tokens hold
    less than `top_p`. `closed` lists the rows of `blocks` that may not be drawn.
    """
    logits = states @ blocks.T
    logits[:, closed] = logits.new_full((), -math.inf)  # A CUDA graph takes no host scalar.
    logits = logits.unflatten(1, (-1, BLOCK))
    highest = logits.amax((1, 2), keepdim=True).float()

    # Each use computes the weights afresh, which is quicker than storing them in float32.
    def weights(logits: Float[Tensor, "R K BLOCK"]) -> Float[Tensor, "R K BLOCK"]:
        return _exp(logits.float() - highest)

    of_blocks, count = weights(logits).sum(-1), PROPOSALS if top_p < 1 else 1
    total, rows = of_blocks.sum(-1), torch.arange(len(states), device=states.device)[:, None]
    block = _pick(of_blocks[:, None].expand(-1, count, -1))
    place = _pick(weights(logits[rows, block]))
    tokens, normalisers = block * BLOCK + place, total.log() + highest.flatten()
    if top_p >= 1:
        return tokens[:, 0], torch.zeros_like(total, dtype=torch.bool), normalisers
    likelier = [
        torch.where(logits.float() > own[:, None, None], weights(logits), 0).sum((1, 2))
        for own in logits[rows, block, place].float().unbind(1)
    ]
    rejected = torch.stack(likelier, 1) >= top_p * total[:, None]
    first_kept = rejected.int().argmin(1, keepdim=True)
    return tokens.gather(1, first_kept)[:, 0], rejected.all(1), normalisers


def redraw(
    tokens: Int[Tensor, "R"],
    rejected: Bool[Tensor, "R"],
    states: Float[Tensor, "R E"],
    blocks: Float[Tensor, "padded E"],
    closed: Int[Tensor, "X"],
    top_p: float,
) -> None:
    """Replaces the rejected tokens in place. They are so few that this is not compiled."""
    rows = rejected.nonzero()[:, 0]
    while len(rows):
        tokens[rows], rejected, _ = propose(states[rows], blocks, closed, top_p)
        rows = rows[rejected]
