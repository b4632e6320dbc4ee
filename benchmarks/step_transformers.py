"""GRPO on transformers' T5, in torch, sampling with `generate`.

Each history is encoded once for its group, and the old log-probs are the new ones detached.
"""

from collections.abc import Callable

import numpy as np
import torch
from flax import traverse_util
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional
from transformers import T5Config, T5ForConditionalGeneration
from workloads import Workload

from recpilot_jax.batch import Batch
from recpilot_jax.interop.transformers_names import t5_config, to_theirs
from recpilot_jax.policy.network import Params, PolicySpec
from recpilot_jax.tokens import EOS, FIRST_ACTION, PAD


def torch_names(spec: PolicySpec, params: Params) -> dict[str, np.ndarray]:
    """Our weights, or their gradients, as transformers names and lays them out."""
    return to_theirs(spec.config, traverse_util.flatten_dict(params, sep="/"))


def make_model(spec: PolicySpec, params: Params) -> T5ForConditionalGeneration:
    config = T5Config.from_dict(t5_config(spec.config, spec.tokens.size))
    model, weights = T5ForConditionalGeneration(config).eval(), torch_names(spec, params)
    for name, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(weights[name]))
    return model


def _log_probs(
    model: T5ForConditionalGeneration, history: Int[Tensor, "B L"], sessions: Int[Tensor, "B G T"]
) -> Float[Tensor, "B G T"]:
    flat = sessions.flatten(0, 1)
    encoded = model.encoder(history).last_hidden_state.repeat_interleave(sessions.shape[1], 0)
    inputs = model.prepare_decoder_input_ids_from_labels(flat)
    states = model.decoder(inputs, encoder_hidden_states=encoded, use_cache=False).last_hidden_state
    # Leaving the markers out of the table is cheaper than masking them in the logits.
    logits = (states * model.config.d_model**-0.5) @ model.lm_head.weight[FIRST_ACTION:].T
    labels = flat.flatten() - FIRST_ACTION
    losses = functional.cross_entropy(logits.flatten(0, 1).float(), labels, reduction="none")
    return -losses.view(sessions.shape)


def _rewards(
    spec: PolicySpec, table: Float[Tensor, "V E"], batch: Batch, sessions: Int[Tensor, "B G T"]
) -> Float[Tensor, "B G"]:
    target, true, bought = (torch.as_tensor(x, device=table.device) for x in batch[1:])
    is_item = sessions >= spec.tokens.first_item
    last = sessions.gather(-1, is_item.cumsum(-1).argmax(-1, keepdim=True))
    outcome = ((last == true[:, None]) & bought[:, None]).any(-1)
    units = [functional.normalize(table[ids.long()], dim=-1) for ids in (sessions, true)]
    cosines = torch.einsum("bgte,bse->bgts", *units).masked_fill((true == PAD)[:, None, None], -2)
    process = (cosines.amax(-1) * is_item).sum(-1) / is_item.sum(-1).clamp(min=1)
    length = torch.exp(-0.2 * (sessions.shape[-1] - (target > EOS).sum(-1, keepdim=True)).abs())
    doubled = (~is_item[..., 1:] & ~is_item[..., :-1]).any(-1)
    return outcome + process + length - (doubled | (sessions[..., 0] == spec.tokens.purchase)) * 1.0


def loss(
    workload: Workload,
    model: T5ForConditionalGeneration,
    reference: T5ForConditionalGeneration,
    batch: Batch,
    sessions: Int[Tensor, "B G T"],
) -> Tensor:
    config, history = workload.grpo, torch.as_tensor(batch.history.tokens, device=model.device)
    with torch.no_grad():
        rewards = _rewards(workload.spec, reference.shared.weight, batch, sessions)
        spread = rewards.std(-1, correction=0, keepdim=True).clamp(min=1e-6)
        advantages = ((rewards - rewards.mean(-1, keepdim=True)) / spread)[..., None]
        frozen = _log_probs(reference, history, sessions)
    new = _log_probs(model, history, sessions)
    ratio = torch.exp(new - new.detach())
    clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
    kl = torch.expm1(frozen - new) - (frozen - new)
    return (config.kl_weight * kl - torch.minimum(ratio * advantages, clipped * advantages)).mean()


def make_step(workload: Workload) -> Callable[[], int]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, reference = (make_model(workload.spec, p).to(device) for p in workload.weights())
    config, batch = workload.grpo, workload.batch()
    optimiser = torch.optim.AdamW(
        model.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    history = torch.as_tensor(batch.history.tokens, device=device).long()

    def run() -> int:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            sessions = model.generate(
                history,
                do_sample=True,
                top_k=0,
                top_p=workload.top_p,
                num_return_sequences=config.group_size,
                max_new_tokens=workload.policy.session_length,
                suppress_tokens=list(range(FIRST_ACTION)),
            )[:, 1:].reshape(len(history), config.group_size, -1)
            value = loss(workload, model, reference, batch, sessions)
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.max_grad_norm)
        optimiser.step()
        optimiser.zero_grad()
        return int((sessions != PAD).sum())

    return run
