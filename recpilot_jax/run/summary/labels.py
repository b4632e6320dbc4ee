"""The words for results, shared by the terminal and the summary page."""

from typing import Any

from recpilot_jax.evaluation.metrics import METRICS
from recpilot_jax.learner.config import STAGE_NAMES

METRIC_LABELS = {m: m.replace("recall", "Recall").replace("ndcg", "NDCG") for m in METRICS}
CARRIED_ON = (
    "This run started from an earlier model. If that model was trained on the sessions held out "
    "here, these scores are too high."
)


def method_label(name: str) -> str:
    method, _, scoring = name.partition("/")
    label = (STAGE_NAMES | {"item_knn": "item-kNN"}).get(method, method)
    return f"{label}, by {scoring}" if scoring else label


def choice_sentence(best: str, validation: dict[str, dict[str, Any]]) -> str:
    """Says which checkpoint is exported, and why."""
    score = validation[best]["ndcg@10"]
    chosen = f"The checkpoint for export is {STAGE_NAMES[best]} step {validation[best]['step']}"
    if score is None:
        return f"{chosen}, the last. It was trained on every session, so it has not been tested."
    rivals = "".join(
        f", against {found['ndcg@10']:.4f} for {STAGE_NAMES[stage]} step {found['step']}"
        for stage, found in validation.items()
        if stage != best
    )
    return f"{chosen}: its validation NDCG@10 is {score:.4f}{rivals}."


def paired_sentence(pair: dict[str, Any]) -> str:
    names = f"{method_label(pair['method'])} less {method_label(pair['against'])}"
    return (
        f"NDCG@10 of {names}, user by user: "
        + "{difference:+.3f} ({low:+.3f} to {high:+.3f}).".format(**pair)
    )


def measure_label(name: str) -> str:
    """For the keys of `trajectories` in the results."""
    return name.replace("share/", "share of steps: ").replace("_", " ").capitalize()
