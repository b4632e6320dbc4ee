"""The torch implementation: transformers' T5, sampling with `generate`.

Each history is encoded once for its group, and the old log-probs are the new ones detached. The
precision, rewards, objective and optimiser here are also those of `compiled_torch`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from flax import traverse_util
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional
from transformers import T5Config, T5ForConditionalGeneration
from workloads import INFERENCE, PAPER_SUPERVISED, Workload

from implementations import Call
from recpilot_jax.interop.transformers_names import t5_config, to_theirs
from recpilot_jax.learner.config import GrpoConfig, StageConfig
from recpilot_jax.learner.cpu import keeping_freed_memory
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.tokens import EOS, FIRST_ACTION, PAD

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# A processor without bfloat16 instructions would emulate them, more slowly than it runs float32.
DTYPE = torch.bfloat16 if DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported() else torch.float


def autocast() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=DTYPE is torch.bfloat16)


def torch_names(spec: PolicySpec, params: Params) -> dict[str, np.ndarray]:
    """Returns our weights, or their gradients, under transformers' names and in its layout."""
    return to_theirs(spec.config, traverse_util.flatten_dict(params, sep="/"))


def make_model(spec: PolicySpec, params: Params) -> T5ForConditionalGeneration:
    config = T5Config.from_dict(t5_config(spec.config, spec.tokens.size))
    model, weights = T5ForConditionalGeneration(config).eval(), torch_names(spec, params)
    for name, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(weights[name]))
    return model


def _log_probs(
    model: T5ForConditionalGeneration,
    history: Int[Tensor, "B L"],
    sessions: Int[Tensor, "B G T"],
    first: int = FIRST_ACTION,
) -> Float[Tensor, "B G T"]:
    flat = sessions.flatten(0, 1)
    encoded = model.encoder(history).last_hidden_state.repeat_interleave(sessions.shape[1], 0)
    inputs = model.prepare_decoder_input_ids_from_labels(flat)
    states = model.decoder(inputs, encoder_hidden_states=encoded, use_cache=False).last_hidden_state
    # Leaving the markers out of the table is cheaper than masking them in the logits.
    logits = (states * model.config.d_model**-0.5) @ model.lm_head.weight[first:].T
    labels = flat.flatten() - first
    losses = functional.cross_entropy(logits.flatten(0, 1).float(), labels, reduction="none")
    return -losses.view(sessions.shape)


def max_sim(
    table: Float[Tensor, "V E"],
    generated: Int[Tensor, "B G T"],
    is_generated: Bool[Tensor, "B G T"],
    true: Int[Tensor, "B S"],
    is_true: Bool[Tensor, "B S"],
) -> Float[Tensor, "B G"]:
    units = [functional.normalize(table[ids.long()], dim=-1) for ids in (generated, true)]
    cosines = torch.einsum("bgte,bse->bgts", *units).masked_fill(~is_true[:, None, None], -2)
    return (cosines.amax(-1) * is_generated).sum(-1) / is_generated.sum(-1).clamp(min=1)


def _rewards(
    spec: PolicySpec, table: Float[Tensor, "V E"], batch: Batch, sessions: Int[Tensor, "B G T"]
) -> Float[Tensor, "B G"]:
    target, true, bought = (torch.as_tensor(x, device=table.device) for x in batch[1:])
    is_item = sessions >= spec.tokens.first_item
    last = sessions.gather(-1, is_item.cumsum(-1).argmax(-1, keepdim=True))
    outcome = ((last == true[:, None]) & bought[:, None]).any(-1)
    process = max_sim(table, sessions, is_item, true, true != PAD)
    length = torch.exp(-0.2 * (sessions.shape[-1] - (target > EOS).sum(-1, keepdim=True)).abs())
    doubled = (~is_item[..., 1:] & ~is_item[..., :-1]).any(-1)
    return outcome + process + length - (doubled | (sessions[..., 0] == spec.tokens.purchase)) * 1.0


def group_advantages(
    spec: PolicySpec, table: Float[Tensor, "V E"], batch: Batch, sessions: Int[Tensor, "B G T"]
) -> Float[Tensor, "B G 1"]:
    rewards = _rewards(spec, table, batch, sessions)
    spread = rewards.std(-1, correction=0, keepdim=True).clamp(min=1e-6)
    return ((rewards - rewards.mean(-1, keepdim=True)) / spread)[..., None]


def token_losses(
    config: GrpoConfig,
    new: Float[Tensor, "*rows"],
    frozen: Float[Tensor, "*rows"],
    advantages: Float[Tensor, "*#rows"],
) -> Float[Tensor, "*rows"]:
    """Returns GRPO's loss for each token, from the policy's and the reference's log-probs."""
    ratio = torch.exp(new - new.detach())
    clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
    kl = torch.expm1(frozen - new) - (frozen - new)
    return config.kl_weight * kl - torch.minimum(ratio * advantages, clipped * advantages)


def loss(
    workload: Workload,
    model: T5ForConditionalGeneration,
    reference: T5ForConditionalGeneration,
    batch: Batch,
    sessions: Int[Tensor, "B G T"],
) -> Tensor:
    history = torch.as_tensor(batch.history.tokens, device=model.device)
    with torch.no_grad():
        advantages = group_advantages(workload.spec, reference.shared.weight, batch, sessions)
        frozen = _log_probs(reference, history, sessions)
    new = _log_probs(model, history, sessions)
    return token_losses(workload.grpo, new, frozen, advantages).mean()


def supervised_loss(workload: Workload, model: T5ForConditionalGeneration, batch: Batch) -> Tensor:
    history, target = (
        torch.as_tensor(x, device=model.device).long() for x in (batch.history.tokens, batch.target)
    )
    return -_log_probs(model, history, target[:, None], workload.spec.tokens.first_item).mean()


def grpo(workload: Workload) -> Call:
    (model, reference), batch = _models(workload), workload.batch()
    generate = _generating(workload, model, workload.group)

    def value() -> Tensor:
        sessions = generate()[:, 1:].reshape(len(batch.target), workload.group, -1)
        return loss(workload, model, reference, batch, sessions)

    return descending(value, workload.grpo, batch.target.size * workload.group, model)


def supervised(workload: Workload) -> Call:
    model, batch = next(_models(workload)), workload.full_batch()
    return descending(
        lambda: supervised_loss(workload, model, batch), PAPER_SUPERVISED, batch.target.size, model
    )


def sampling(workload: Workload) -> Call:
    generate = _generating(workload, next(_models(workload)), workload.group)
    return lambda: generate()[:, 1:].cpu().numel()


def inference(workload: Workload) -> Call:
    """Ranks items by their best log-likelihood as a sample's last token."""
    samples, first_item = INFERENCE.samples, workload.spec.tokens.first_item
    generate = _generating(workload, next(_models(workload)), samples)

    def call() -> int:
        found = generate(return_dict_in_generate=True, output_logits=True)
        tokens, (*earlier, last) = found.sequences[:, 1:], found.logits
        costs = [
            functional.cross_entropy(x, tokens[:, i], reduction="none")
            for i, x in enumerate(earlier)
        ]
        scores = (last.log_softmax(-1) - sum(costs)[:, None]).unflatten(0, (-1, samples)).amax(1)
        scores[:, first_item:].topk(INFERENCE.k).indices.cpu()
        return tokens.numel()

    return call


def _models(workload: Workload) -> Iterator[T5ForConditionalGeneration]:
    """Yields the policy's model, and then the reference's."""
    return (make_model(workload.spec, params).to(DEVICE) for params in workload.weights())


def _generating(
    workload: Workload, model: T5ForConditionalGeneration, group: int
) -> Callable[..., Any]:
    history = torch.as_tensor(workload.batch().history.tokens, device=DEVICE).long()

    def generate(**options: bool) -> Any:
        with autocast():
            return model.generate(
                history,
                do_sample=True,
                top_k=0,
                top_p=workload.top_p,
                num_return_sequences=group,
                max_new_tokens=workload.policy.session_length,
                suppress_tokens=list(range(FIRST_ACTION)),
                **options,
            )

    return generate


def descending(
    value: Callable[[], Tensor],
    config: StageConfig,
    tokens: int,
    model: torch.nn.Module,
    *others: torch.optim.Optimizer,
) -> Call:
    optimiser = torch.optim.AdamW(
        model.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )

    @keeping_freed_memory()
    def call() -> int:
        with autocast():
            found = value()
        found.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.max_grad_norm)
        for each in (optimiser, *others):
            each.step()
            each.zero_grad()
        found.item()  # Waits for the device.
        return tokens

    return call
