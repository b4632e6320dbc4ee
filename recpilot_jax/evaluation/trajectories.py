"""Metrics that compare the policy's sampled sessions with the real sessions of the same users."""

import dataclasses

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.targets import TargetSteps, distinct, targets
from recpilot_jax.data.timeline import spread
from recpilot_jax.evaluation.metrics import PerUser
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.sampling import last_item
from recpilot_jax.policy.tokens import EOS

Steps = list[tuple[int, int]]


def real_sessions(held_out: HeldOut) -> TargetSteps:
    dataset = held_out.dataset
    row, step = spread(*dataset.target_span(held_out.sessions))
    token = dataset.timeline.item[step] + dataset.tokens.first_item
    return distinct(TargetSteps(row, dataset.timeline.action[step], token, dataset.purchase))


def real_measures(held_out: HeldOut, grammar: Grammar) -> dict[str, float]:
    """Returns held-out sessions' mean length and action shares, cut to the decoder's length."""
    dataset, sessions = held_out.dataset, targets(real_sessions(held_out), grammar.length).tolist()
    return _length_and_actions(
        [list(dataset.tokens.steps(tokens)) for tokens in sessions], dataset.actions
    )


def last_items(
    samples: Int[np.ndarray, "users N T"], first_item: int
) -> Int[np.ndarray, "users N"]:
    """Returns the item that each sampled session ends in, or -1 if it has none."""
    tokens = quick_jit(last_item, is_brief=True)(samples, first_item)
    return np.maximum(np.asarray(tokens) - first_item, -1)


def hit_rates(held_out: HeldOut, samples: Int[np.ndarray, "users N T"]) -> PerUser:
    """Returns the share of each user's sampled sessions that end in an item they really bought."""
    ends = last_items(samples, held_out.dataset.tokens.first_item)
    return np.bincount(held_out.rows, (ends[held_out.rows] == held_out.items[:, None]).mean(-1))


def simulated_measures(
    held_out: HeldOut, grammar: Grammar, samples: Int[np.ndarray, "users N T"]
) -> dict[str, float]:
    """Measures the sampled sessions: validity, length, actions and overlap with the real ones."""
    starts, ends_of_truth = held_out.dataset.truth_span(held_out.sessions)
    dataset, tokens, per_user, sessions = held_out.dataset, grammar.tokens, [], []
    hits, ends = hit_rates(held_out, samples), last_items(samples, tokens.first_item)
    for row, span in enumerate(map(slice, starts, ends_of_truth)):
        group = [list(tokens.steps(sample)) for sample in samples[row].tolist()]
        real = set(dataset.timeline.item[span].tolist())
        named = [{item for _, item in steps} for steps in group]
        sessions += group
        per_user.append(
            {
                "ends_in_real_purchase": hits[row],
                "items_in_real_session": np.mean([len(n & real) / max(len(n), 1) for n in named]),
                "real_items_reached": len(real & set().union(*named)) / len(real),
                "distinct_endings": len(set(ends[row])) / len(group),
            }
        )
    used = np.unique(samples[(samples >= tokens.first_item) & (samples < tokens.size)])
    return (
        {"well_formed": _well_formed(grammar, samples, sessions)}
        | _length_and_actions(sessions, dataset.actions)
        | {name: float(np.mean([user[name] for user in per_user])) for name in per_user[0]}
        | {"coverage": len(used) / tokens.num_items}
    )


def _well_formed(
    grammar: Grammar, samples: Int[np.ndarray, "users N T"], sessions: list[Steps]
) -> float:
    """Returns the share of sampled sessions that are valid token sequences.

    A valid one obeys the session grammar, ends in EOS, and repeats no item after one action token.
    """
    flat = samples.reshape(len(sessions), -1)
    allowed = quick_jit(dataclasses.replace(grammar, enforced=True).along)(flat)
    is_item = flat >= grammar.tokens.first_item
    special = np.take_along_axis(np.asarray(allowed.specials), (flat * ~is_item)[..., None], -1)
    legal = np.where(is_item, allowed.items, special[..., 0]).all(-1) & (flat == EOS).any(-1)
    run = np.cumsum(~is_item, -1)
    same = (flat[:, None] == flat[..., None]) & (run[:, None] == run[..., None]) & is_item[:, None]
    return float((legal & (same.sum(-1) <= 1).all(-1)).mean())


def _length_and_actions(sessions: list[Steps], actions: tuple[str, ...]) -> dict[str, float]:
    counts = np.bincount([a for steps in sessions for a, _ in steps], minlength=len(actions))
    shares = counts / max(counts.sum(), 1)
    mix = {f"share/{name}": float(share) for name, share in zip(actions, shares, strict=True)}
    return {"steps": float(counts.sum() / len(sessions))} | mix
