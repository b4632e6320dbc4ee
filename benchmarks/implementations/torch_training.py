"""The paper's supervised stage with transformers' T5 and torch's AdamW, to check ours against."""

from collections.abc import Iterator

import torch
from flax import traverse_util
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from implementations.torch_t5 import make_model
from recpilot_jax.interop.transformers_names import transposed, weight_names
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.rates import Rates
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.tokens import EOS, FIRST_ACTION, PAD


# The fused kernel's gradient is wrong for a row that is all padding, as an empty history is.
@sdpa_kernel(SDPBackend.MATH)
def trained_alike(
    spec: PolicySpec, config: SupervisedConfig, start: Params, batches: Iterator[Batch]
) -> tuple[list[float], Params]:
    """Returns each step's loss, and the last weights under our names."""
    model, losses, rates = make_model(spec, start), [], Rates.of(config)
    optimiser = torch.optim.AdamW(
        model.parameters(),
        betas=(0.9, config.adam_b2),
        weight_decay=config.weight_decay,
        fused=True,
    )
    never = torch.zeros(spec.tokens.size)  # The markers that no session holds are in no softmax.
    never[:FIRST_ACTION], never[EOS] = -torch.inf, 0
    for step, batch in zip(range(config.length), batches, strict=False):
        history, target = (torch.as_tensor(x).long() for x in (batch.history.tokens, batch.target))
        history = history[:, : max((history != PAD).sum(1).max(), 1)]
        inputs, is_real = model.prepare_decoder_input_ids_from_labels(target), target != PAD
        states = model.decoder(
            inputs,
            encoder_hidden_states=model.encoder(history, history != PAD).last_hidden_state,
            encoder_attention_mask=history != PAD,
            use_cache=False,
        ).last_hidden_state
        logits = model.lm_head(states[is_real] * model.config.d_model**-0.5)
        loss = functional.cross_entropy(logits + never, target[is_real])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.max_grad_norm)
        optimiser.param_groups[0]["lr"] = float(rates.at(step))
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    weights, names = model.state_dict(), weight_names(spec.config)
    ours = {name: transposed(name, weights[theirs]) for name, theirs in names.items()}
    return losses, traverse_util.unflatten_dict(ours, sep="/")
