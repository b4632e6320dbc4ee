"""Says what each weight of a sweep gained and cost, and whether to train or to re-rank."""

from typing import Any

import numpy as np

from recpilot_jax.evaluation.metrics import PerUser, paired
from recpilot_jax.run.summary.labels import change_label, gain_label
from recpilot_jax.sweeping.curves import PER_USER, Point

METHODS = {"grpo": "GRPO", "boost": "boost", "greedy": "greedy fill"}
METHODS |= {"boosted_greedy": "boosted greedy fill"}


def findings(results: dict[str, Any]) -> list[str]:
    """Returns the advice, and then a sentence for each weight. All intervals are paired by user."""
    start, *steered = results["curves"]["grpo"]

    def change(point: Point, name: str) -> str:
        gain = _gain(point[PER_USER][name], start[PER_USER][name])
        return change_label({"sl": start[name], "grpo": point[name], "gain": gain})

    rivals = {METHODS[name]: curve for name, curve in results["curves"].items() if name != "grpo"}
    return [_advice(steered, rivals)] + [
        f"At the weight {point['setting']:g}, the reward {change(point, 'reward')}. "
        f"The cost: {results['accuracy']} {change(point, 'accuracy')}."
        for point in steered
    ]


def earned_at(curve: list[Point], accuracy: float) -> PerUser:
    """Returns each user's reward where a curve earns most, at `accuracy` or as near as it gets."""
    points = sorted(curve, key=lambda point: point["accuracy"])
    accuracies, rewards = [x["accuracy"] for x in points], [x[PER_USER]["reward"] for x in points]
    shares = np.array([np.interp(accuracy, accuracies, own) for own in np.eye(len(points))])
    as_accurate = (own for own, its in zip(rewards, accuracies, strict=True) if its >= accuracy)
    return max([shares @ np.array(rewards), *as_accurate], key=np.mean)


def _advice(steered: list[Point], rivals: dict[str, list[Point]]) -> str:
    least = min((x for curve in rivals.values() for x in curve), key=lambda x: x["accuracy"])
    leads = []
    for point in steered:
        earned = {name: earned_at(curve, point["accuracy"]) for name, curve in rivals.items()}
        rival = max(earned, key=lambda name: earned[name].mean())
        # Below every rival's accuracy, there is nothing to compare a reward with.
        if _gain(point[PER_USER]["accuracy"], least[PER_USER]["accuracy"])["high"] >= 0:
            leads.append((_gain(point[PER_USER]["reward"], earned[rival]), point["setting"], rival))
    if not leads:
        return "Try smaller weights. Each of these costs more accuracy than any re-ranking does."
    lead, weight, rival = max(leads, key=lambda own: own[0]["low"])
    if lead["low"] > 0:
        return (
            f"Train with this reward. At the weight {weight:g}, GRPO earns {gain_label(lead)} more "
            f"than the {rival} does at the same accuracy."
        )
    return (
        f"Use the {rival}, which needs no training. GRPO never clearly earns more at the same "
        f"accuracy: its best lead is {gain_label(lead)}, at the weight {weight:g}."
    )


def _gain(ours: PerUser, theirs: PerUser) -> dict[str, float]:
    return paired(ours, theirs, 2 * float(np.abs([ours, theirs]).max()))
