"""Writes a run's test results, beside its tuned baselines', as `results.json` and as HTML."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from recpilot_jax.catalogue.prices import find_prices
from recpilot_jax.data.split import Role
from recpilot_jax.evaluation.beyond_accuracy import Audience, beyond_accuracy
from recpilot_jax.evaluation.metrics import DEPTH, PerUser, interval, means, paired
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE, RESULTS_VERSION, StoredRanks
from recpilot_jax.evaluation.trajectories import real_measures, simulated_measures
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.progress import HIT_RATE, Progress
from recpilot_jax.run.folder import Run
from recpilot_jax.run.refit import why_no_refit
from recpilot_jax.run.results.learnt_purchases import learnt_before
from recpilot_jax.run.results.reward_results import reward_results
from recpilot_jax.run.results.tested_lists import BaselineLists, PolicyOutputs, TunedLists
from recpilot_jax.run.results.throughput import throughput
from recpilot_jax.run.setup.initial_weights import InitialWeights
from recpilot_jax.run.stopwatch import PHASES
from recpilot_jax.run.summary.page import sampled_users, write_page
from recpilot_jax.run.training.metric_log import read_metrics
from recpilot_jax.run.training.selection import (
    chosen_stage,
    count_weights,
    follower_weight,
    why_last,
)
from recpilot_jax.storage.files import read_json, write_json

Results = dict[str, Any]


def write_results(
    run: Run,
    progress: Progress,
    outputs: PolicyOutputs,
    others: BaselineLists | None,
    validation_users: int,
) -> Results:
    """Writes `results.json`, `summary.html` and the per-user ranks that `compare` reads."""
    chosen, metrics, users = chosen_stage(run, progress), read_metrics(run.folder), []
    results = {
        "version": RESULTS_VERSION,
        "made_up_data": run.dataset.made_up,
        "carried_on": run.init_from is not None,
        "learnt_before": learnt_before_training(run),
        "test_users": len(outputs.test.sessions),
        "network": run.config.policy.network,
        "scoring": run.config.candidates.scoring,
        "test": {},
        "validation_users": validation_users,
        "validation": progress.best,
        "follower_weight": follower_weight(run, progress),
        "count_weights": count_weights(run, progress),
        "grpo_keeps_the_list": run.config.grpo_keeps_the_list,
        "best": chosen,
        "keeps": "last" if why_last(run, chosen) else "best",
        "why_last": why_last(run, chosen),
        "training": {stage: _ending(run, progress, metrics, stage) for stage in progress.best},
        "throughput": throughput(run.spec, metrics) | {"seconds": _seconds(run)},
    }
    if others:
        results |= _test_results(run, outputs, others, chosen)
        users = _users_to_show(run, outputs, chosen)
    write_json(run.folder / "results.json", results)
    shown = results, metrics, run.dataset, users, not why_no_refit(run)
    write_page(run.folder / "summary.html", *shown)
    return results


def _seconds(run: Run) -> dict[str, float]:
    """Returns the times of this command's phases, or an earlier command's if only that trained."""
    seconds, path = run.stopwatch.seconds(), run.folder / "results.json"
    if seconds.keys() & {PHASES[stage] for stage in STAGE_NAMES} or not path.exists():
        return seconds
    return read_json(path).get("throughput", {}).get("seconds", seconds)


def _users_to_show(run: Run, outputs: PolicyOutputs, stage: str) -> list[Results]:
    if (found := outputs.sampled.get(stage)) is None:
        ranked = outputs.ranked[stage]
        return sampled_users(outputs.test, np.zeros((len(ranked), 0, 0), int), ranked)
    ranked = found[f"{run.config.candidates.scoring}/items"] - run.dataset.tokens.first_item
    return sampled_users(outputs.sample, found["tokens"], ranked)


def learnt_before_training(run: Run) -> Results | None:
    """Counts the test's purchases that a warm start's model was trained on, if that is known."""
    if run.init_from is None or not run.config.data.holds_out:
        return None
    return learnt_before(run.dataset, InitialWeights.read(run.folder).learnt)


def _ending(run: Run, progress: Progress, metrics: list[Results], stage: str) -> Results:
    """Says why supervised training or GRPO ended, and whether its last validation was its best."""
    by_sessions = stage == "grpo" and run.config.grpo_keeps_the_list
    done, key = progress.steps[stage], f"validation/{HIT_RATE if by_sessions else 'ndcg@10'}"
    scores = [r[key] for r in metrics if r["stage"] == stage and r["step"] <= done and key in r]
    if done >= run.config.stage(stage).length:
        ended_by = "steps"
    else:
        ended_by = "patience" if stage == "sl" and progress.has_stalled(run.config.sl) else "stop"
    improving = scores[-1] > max(scores[:-1]) if len(scores) > 1 else None
    return {"steps": done, "ended_by": ended_by, "still_improving": improving}


def _test_results(run: Run, outputs: PolicyOutputs, others: BaselineLists, chosen: str) -> Results:
    test, sample, config, grammar = *outputs[:2], run.config.evaluation, run.spec.grammar
    policy, other_scorings = _policy_lists(run, outputs)
    baselines, tuning = others.main
    ranked = policy | baselines
    ranks = {name: test.ranks(lists) for name, lists in ranked.items()}
    StoredRanks.of(test, ranks, config.depth).write(run.folder / RANKS_FILE)

    scores = {name: test.score(x, config.cutoffs) for name, x in (ranked | other_scorings).items()}
    leads = {metric: _lead(scores, chosen, list(baselines), metric) for metric in scores[chosen]}
    pairs = [{"method": chosen} | leads["ndcg@10"]]
    if "grpo" in policy:
        pairs.append({"method": "grpo"} | _lead(scores, "grpo", ["sl"], "ndcg@10"))
    is_new, k = test.is_new_visitor, config.k
    return {
        "protocol": {
            "k": config.k,
            "deny_seen": config.deny_seen,
            "in_session": run.dataset.in_session,
            "users_without_history": int(is_new.sum()),
            "users_held_out": len(run.dataset.sessions(Role.TEST)),
        },
        "test": {name: means(per_user) for name, per_user in scores.items()},
        "intervals": {
            name: {metric: interval(values) for metric, values in per_user.items()}
            for name, per_user in scores.items()
        },
        "paired": pairs,
        "leads": leads,
        "baselines": tuning,
        "baselines_left_out": others.left_out,
        **{
            name: _part(scores, users, chosen, list(policy), tuning, k)
            for name, users in (("new_visitors", is_new), ("returning_users", ~is_new))
            if is_new.any() and not is_new.all()
        },
        "new_items": _side_test(outputs.new, outputs.ranked_new, others.new, chosen, k),
        "before_checkout": _side_test(outputs.live, outputs.ranked_live, others.live, chosen, k),
        **_beyond_accuracy(run, test, ranked),
        **reward_results(run, outputs, policy),
        "recall_by_kind": {
            name: means(test.recall_by_kind(lists[:, :DEPTH])) for name, lists in ranked.items()
        },
        "trajectories": {"real": real_measures(sample, grammar)}
        | {s: simulated_measures(sample, grammar, x["tokens"]) for s, x in outputs.sampled.items()},
    }


def _policy_lists(run: Run, outputs: PolicyOutputs) -> tuple[dict[str, Ranked], dict[str, Ranked]]:
    """Returns the supervised and GRPO top-k lists, and any by other `CandidateConfig.scoring`s."""
    if outputs.ranked:
        return outputs.ranked, {}
    lists = {
        f"{stage}/{name.removesuffix('/items')}": tokens - run.dataset.tokens.first_item
        for stage, found in outputs.sampled.items()
        for name, tokens in found.items()
        if name.endswith("/items")
    }
    scoring = run.config.candidates.scoring
    return {stage: lists.pop(f"{stage}/{scoring}") for stage in outputs.sampled}, lists


def _side_test(
    test: HeldOut,
    policy: dict[str, Ranked],
    others: TunedLists | str,
    chosen: str,
    k: int,
) -> Results:
    """Scores the new-item or before-checkout test, with the model's gain over each baseline."""
    if isinstance(others, str):
        return {"left_out": others}
    baselines, tuning = others
    scores = {name: test.score(lists, [k]) for name, lists in (policy | baselines).items()}
    return _beside_baselines(scores, chosen, tuning, k)


def _part(
    scores: dict[str, dict[str, PerUser]],
    users: Bool[np.ndarray, "users"],
    chosen: str,
    stages: list[str],
    tuning: Results,
    k: int,
) -> Results:
    """Returns the model's and baselines' test metrics, for only the users that `users` marks."""
    metrics = f"recall@{k}", f"ndcg@{k}"
    own = {name: {x: scores[name][x][users] for x in metrics} for name in (*stages, *tuning)}
    return _beside_baselines(own, chosen, tuning, k)


def _beside_baselines(
    scores: dict[str, dict[str, PerUser]], chosen: str, tuning: Results, k: int
) -> Results:
    ours = scores[chosen][ndcg := f"ndcg@{k}"]
    return {
        "users": len(ours),
        "test": {name: means(per_user) for name, per_user in scores.items()},
        "leads": {name: paired(ours, scores[name][ndcg]) for name in tuning},
        "baselines": tuning,
    }


def _lead(
    scores: dict[str, dict[str, PerUser]], method: str, others: list[str], metric: str
) -> Results:
    """Returns a method's paired gain over whichever of the `others` scores best on the metric."""
    best = max(others, key=lambda name: scores[name][metric].mean())
    return {"against": best} | paired(scores[method][metric], scores[best][metric])


def _beyond_accuracy(run: Run, test: HeldOut, ranked: dict[str, Ranked]) -> Results:
    config, audience = run.config.evaluation, Audience.before_test(run.dataset)
    paid, about_prices = None, None
    if prices := find_prices(run.dataset.catalogue(), config.price_column):
        paid = prices.of(run.dataset.item_ids)[test.items]
        about_prices = {"column": prices.column, "priced_share": float(np.isfinite(paid).mean())}
    measured = {
        name: beyond_accuracy(lists, config.k, test, audience, paid)
        for name, lists in ranked.items()
    }
    return {"beyond_accuracy": measured, "prices": about_prices}
