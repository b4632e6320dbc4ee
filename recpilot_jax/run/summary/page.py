"""Writes a run's `summary.html`, a single file with no scripts or external resources."""

from typing import Any

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import spread
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.progress import HIT_RATE
from recpilot_jax.learner.rewards import PARTS
from recpilot_jax.pages import charts
from recpilot_jax.pages.templates import render
from recpilot_jax.run.summary import decision, labels
from recpilot_jax.run.training.metric_log import steps_before
from recpilot_jax.storage.files import write_text
from recpilot_jax.storage.paths import Location, resolved

USERS_SHOWN, HISTORY_SHOWN, SAMPLES_SHOWN, CANDIDATES_SHOWN = 4, 8, 3, 5
OWN = "reward/own/"
OWN_COLOUR = 4
"""The chart colour of custom rewards. Colours 0 to 3 are those of the built-in reward parts."""


def write_page(
    path: Location,
    results: dict[str, Any],
    metrics: list[dict[str, Any]],
    dataset: Dataset,
    users: list[dict[str, Any]],
    has_refit: bool,
) -> None:
    page = render(
        "run/summary/summary.html.jinja",
        name=resolved(path).parent.name,
        results=results,
        data=dataset.summary,
        charts=_charts(metrics, results),
        users=users,
        seconds=results["throughput"]["seconds"],
        has_refit=has_refit,
        titles={item: row["title"] for item, row in dataset.catalogue().items() if row["title"]},
        sources=[labels.method_label(name) for name in results.get("trajectories", ())],
        labels=labels,
        decision=decision,
        frame=charts,
    )
    write_text(path, page)


def _charts(metrics: list[dict[str, Any]], results: dict[str, Any]) -> list[charts.Chart]:
    def series(stage: str, name: str, offset: int = 0) -> list[tuple[float, float]]:
        return [(r["step"] + offset, r[name]) for r in metrics if r["stage"] == stage and name in r]

    before = steps_before(metrics)

    def both_stages(name: str) -> dict[str, list[tuple[float, float]]]:
        return {label: series(stage, name, before[stage]) for stage, label in STAGE_NAMES.items()}

    def grpo(**keys: str) -> dict[str, list[tuple[float, float]]]:
        return {label: series("grpo", key) for label, key in keys.items()}

    losses = {"session": series("sl", "loss/session"), "purchase head": series("sl", "loss/intent")}
    if not losses["purchase head"]:
        losses = {"session": series("sl", "loss")}
    same_list, validation = results.get("grpo_keeps_the_list"), both_stages("validation/ndcg@10")
    stage, start_ndcg = (
        "sl" if same_list else results["best"],
        results["validation"]["sl"]["ndcg@10"],
    )
    step = results["validation"][stage]["step"]
    place, later = before[stage] + step, validation.pop("GRPO")
    if later and not same_list:  # GRPO starts from the best checkpoint, with its counts weighed.
        validation["GRPO"] = [(before["grpo"], start_ndcg), *later]
    score = dict(validation[STAGE_NAMES[stage]]).get(place)
    label = f"exported: {STAGE_NAMES[stage]} step {step:,}"
    exported = None if score is None else charts.Mark(label, place, score)
    role = "It chooses the checkpoint." if results["keeps"] == "best" else "It is only monitored."
    if results["why_last"] == "grpo" or results.get("grpo_keeps_the_list"):
        role = "It chooses the supervised checkpoint."
    if results.get("count_weights") and start_ndcg is not None:
        role += f" With the counts' weights then fitted, it is {start_ndcg:.3f}."
    if "GRPO" in validation:
        role += f" GRPO's steps follow the {before['grpo']:,} supervised ones."
    weights = {name: own["weight"] for name, own in results.get("rewards", {}).items()}
    parts = {x: f"reward/{x}" for x in PARTS if weights.get(x, 1)}
    parts |= {"distinct endings": "distinct_endings"} if weights.get("distinct_endings") else {}
    lengths = grpo(steps="steps") if weights.get("steps") else {}
    keys = dict.fromkeys(key for row in metrics for key in row if key.startswith(OWN))
    own = {key.removeprefix(OWN): series("grpo", key) for key in keys}
    about_own = "On the sessions sampled in training, before weighting."
    speed = both_stages("tokens_per_second")
    start = [(0.0, x) for name, x in results["validation"]["sl"].items() if name == HIT_RATE]
    drawn: tuple[Any, ...] = (
        ("Validation NDCG@10", role, validation, exported),
        (
            "Validation hit rate",
            "The share of sampled sessions that end in a real purchase. GRPO starts at step 0.",
            {"hit rate": start + series("grpo", f"validation/{HIT_RATE}")},
        ),
        ("Supervised loss", "Nats for each token or item.", losses),
        ("Tokens a second", "Training tokens, and in GRPO sampled ones.", speed),
        ("GRPO reward", "The weighted sum of its parts.", grpo(reward="reward")),
        ("Reward parts", "Before weighting.", grpo(**parts)),
        ("Steps in a sampled session", "A reward holds it near the real length.", lengths),
        *((f"Your reward: {name}", about_own, {name: own[name]}, None, OWN_COLOUR) for name in own),
        (
            "Share of groups",
            "A group is the sessions sampled for one history. Tied rewards give no gradient.",
            {"with a hit": series("grpo", "groups_with_hit")} | grpo(tied="tied_groups"),
        ),
        ("KL to the reference", "Nats for each token.", grpo(KL="kl")),
        ("Entropy", "Nats for each token.", grpo(entropy="entropy")),
        ("Share of tokens clipped", "0 with one update a batch.", grpo(clipped="clipped_share")),
    )
    return [chart for spec in drawn if (chart := charts.line_chart(*spec))]


def sampled_users(
    test: HeldOut, samples: Int[np.ndarray, "users N T"], ranked: Ranked
) -> list[dict[str, Any]]:
    """Returns the history, sampled sessions and top items of a few test users, to show."""
    dataset, ids, users = test.dataset, test.dataset.item_ids, []
    for row in np.unique(np.linspace(0, len(ranked) - 1, USERS_SHOWN).astype(int)):
        session = test.sessions[row : row + 1]
        steps = spread(*dataset.history_span(session))[1][-HISTORY_SHOWN:]
        history = zip(dataset.timeline.action[steps], dataset.timeline.item[steps], strict=True)
        paths = [history, *map(dataset.tokens.steps, samples[row, :SAMPLES_SHOWN])]
        past, *simulated = [[(dataset.actions[a], ids[item]) for a, item in path] for path in paths]
        user = {"id": dataset.user_ids[dataset.user[session[0]]], "history": past}
        user["bought"] = [ids[item] for item in test.bought(row)]
        user["candidates"] = [ids[item] for item in ranked[row, :CANDIDATES_SHOWN] if item >= 0]
        users.append(user | {"simulated": simulated})
    return users
