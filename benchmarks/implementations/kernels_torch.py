"""Each kernel on its own, as transformers and torch compute it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import TopPLogitsWarper
from workloads import INFERENCE, Workload

from implementations import Call
from implementations.torch_t5 import DEVICE, autocast, max_sim
from recpilot_jax.kernels.checks import Problem, make_problem


def torch_kernels(problem: Problem) -> dict[str, Callable[[], Any]]:
    def tensor(values: Any, dtype: Any = None) -> Tensor:
        return torch.tensor(np.asarray(values, dtype), device=DEVICE)

    hidden, table = (tensor(x, np.float32).requires_grad_() for x in problem.head[:2])
    tokens, weights = tensor(problem.tokens, np.int64), tensor(problem.weights)
    sets, first = [tensor(x) for x in problem.sets], hidden[:, : problem.keys.shape[1]].detach()

    def chosen() -> Tensor:
        logits = (hidden.flatten(0, 1) @ table.T).float()
        return -functional.cross_entropy(logits, tokens.flatten(), reduction="none").view_as(tokens)

    def gradient() -> tuple[Tensor, ...]:
        with torch.enable_grad():
            return torch.autograd.grad((chosen() * weights).sum(), (hidden, table))

    def drawn(top_p: float) -> Tensor:
        logits = (first.flatten(0, 1) @ table.T).float()
        kept = TopPLogitsWarper(top_p)(None, logits) if top_p < 1 else logits
        return torch.multinomial(kept.softmax(-1), 1)

    return {
        "log_probs": chosen,
        "log_probs_gradient": gradient,
        "draw_top_p_1": lambda: drawn(1.0),
        "draw_top_p_0.95": lambda: drawn(0.95),
        "max_sim": lambda: max_sim(table, *sets),
        "top_k": lambda: (first @ table.T).amax(1).topk(INFERENCE.k).indices,
    }


def kernel(workload: Workload, case: str) -> Call:
    function, rows = torch_kernels(make_problem(workload.sizes))[case], workload.rows(case)

    def call() -> int:
        with torch.no_grad(), autocast():
            function()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return rows

    return call
