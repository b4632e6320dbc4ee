"""The retention study, which trains a model on simulated visits and tests it on other shoppers."""

import numpy as np

from recpilot_jax.errors import require
from recpilot_jax.evaluation.metrics import ndcg
from recpilot_jax.model.bundle import read_model, require_room, write_bundle
from recpilot_jax.pages.charts import Chart, Mark, line_chart
from recpilot_jax.simulation.context import StudyContext
from recpilot_jax.simulation.create import fitted_shoppers
from recpilot_jax.simulation.findings import (
    Bars,
    Estimate,
    Findings,
    ResultTable,
    direction,
    effect,
    figure,
)
from recpilot_jax.simulation.recommenders.outside import ExportedPolicy
from recpilot_jax.simulation.retention.training import (
    ALLOWED_LOSS,
    ValidationPoint,
    supervised_export,
    train_on_visits,
    with_original_format,
)
from recpilot_jax.simulation.studies import measures
from recpilot_jax.storage.files import write_text

BEFORE, AFTER = "before", "after"
MOST_REPLAYS, JUDGED_SHOPPERS = 8, 5000
"""Test visits are rerun with new seeds, up to MOST_REPLAYS times, to reach JUDGED_SHOPPERS."""


def study(context: StudyContext) -> Findings:
    world, history, export = context.world, context.history, context.out / "export"
    require_room(export)
    # The shoppers who train the model and those who test it are fitted to different halves.
    halves = world.mirrored(), world
    trainers, judges = (fitted_shoppers(x, context.members, knows_whole_past=False) for x in halves)
    folder = context.model or supervised_export(context)
    start = read_model(folder)
    before = context.policy if context.model else ExportedPolicy(folder, world)
    require(
        start.card.policy.traits.steering and start.card.candidates.scoring == "intent",
        "The retention study trains the default network's list. Leave out --model to train one.",
    )
    model, points = train_on_visits(context, start, before, trainers)
    write_text(context.out / ".retention", "")  # So `simulate` may replace this export next time.
    write_bundle(export, model if context.model else with_original_format(model, world))
    context.say(f"Model: {export}")

    visits, found = context.visit_count(3), {}
    replays = min(max(JUDGED_SHOPPERS // len(context.members), 1), MOST_REPLAYS)
    for arm, policy in ((BEFORE, before), (AFTER, ExportedPolicy(export, world))):
        played = [
            measures.of_visits(context.run(arm, policy, visits, history, round=n, shoppers=judges))
            for n in range(replays)
        ]
        found[arm] = {name: _mean([own[name] for own in played]) for name in played[0]}
        found[arm] |= measures.on_test(context, arm, policy, history, history, ndcg, 10)
    rows = {arm: measures.estimates(own) for arm, own in found.items()}
    gains = {x: _bounded(own) for x, own in measures.estimates(found[AFTER], found[BEFORE]).items()}
    kept = next(x for x in points if x.step == (0 if model is start else model.card.step))
    shares = {
        key: gains[key]["mean"] / mean if (mean := rows[BEFORE][key]["mean"]) else None
        for key in ("reward", "ndcg@10")
    }
    shares["in_training"] = kept.reward / points[0].reward - 1
    return Findings(
        "Does training for the whole visit keep shoppers, and at what cost in accuracy?",
        _verdict(gains, shares, rows[BEFORE], kept),
        "GRPO trains the policy on the reward for a whole visit, by shoppers who are fitted to the "
        "policy's own half of the log. Validation keeps the best checkpoint that loses at most "
        f"{ALLOWED_LOSS:.1%} of NDCG@10. Other shoppers, fitted to the other half, then visit the "
        f"export up to {visits} time(s), before and after. A shopper's figures are means over "
        f"{replays} play(s) of those visits, each with another random seed.",
        {"visits": visits, "replays": replays}
        | {"gain": gains["reward"], "gains": gains, "relative_gains": shares}
        | {"policies": rows, "step": kept.step, "checkpoints": [x._asdict() for x in points]},
        [ResultTable("Under the other shoppers", measures.note(context), rows | {"gain": gains})],
        [
            Bars(
                "Reward", "Under the other shoppers.", {x: own["reward"] for x, own in rows.items()}
            ),
            _curve("Reward in training", "reward", points, kept),
            _curve("Validation NDCG@10", "ndcg", points, kept),
        ],
        [
            "The two sets of shoppers share their assumptions and a few fitted weights. A policy "
            "that exploits those fools both, and only real NDCG@10 can show it."
        ],
    )


def _mean(played: list[measures.PerUser]) -> measures.PerUser:
    """Returns each shopper's mean of a metric over reruns with different seeds, ignoring NaN."""
    return np.ma.masked_invalid(played).mean(0).filled(np.nan)


def _bounded(gain: Estimate) -> Estimate:
    """Gives an estimate a zero-width interval if it has none, as when all users gain alike."""
    return gain | dict.fromkeys(("low", "high"), gain["mean"]) if gain["low"] is None else gain


def _verdict(
    gains: dict[str, Estimate],
    shares: dict[str, float | None],
    before: dict[str, Estimate],
    kept: ValidationPoint,
) -> list[str]:
    if not kept.step:
        return [
            "Training brought no gain, so the export is the policy as it was.",
            f"No checkpoint earned more within {ALLOWED_LOSS:.1%} of validation NDCG@10.",
        ]
    gain, cost = (shares[key] or 0 for key in ("reward", "ndcg@10"))
    headline = ("There is no clear gain", "There is a clear gain", "There is a clear loss")
    return [
        f"{headline[direction(gains['reward'])]} under the other shoppers: {gain:+.1%} in reward, "
        f"with real NDCG@10 at {cost:+.1%}.",
        *(
            f"{effect('Training', name, gains[key])} It was {figure(before[key]['mean'] or 0)}."
            for key, name in (
                ("reward", "the reward"),
                ("returns", "how often shoppers come back"),
                ("spend", "their spend"),
                ("ndcg@10", "real NDCG@10"),
            )
            if key in gains
        ),
        f"The shoppers used in training give {shares['in_training']:+.1%} for one visit. Any part "
        "of that which the other shoppers do not confirm is overfitting.",
    ]


def _curve(
    title: str, field: str, points: list[ValidationPoint], kept: ValidationPoint
) -> Chart | None:
    """Plots the per cent change in the validation metric `field` by step, marking step `kept`."""
    first = getattr(points[0], field) or 1
    changes = {point.step: 100 * (getattr(point, field) / first - 1) for point in points}
    mark = Mark(f"exported: step {kept.step}", kept.step, changes[kept.step])
    note = "The change in per cent, by step."
    return line_chart(title, note, {title: list(changes.items())}, mark)
