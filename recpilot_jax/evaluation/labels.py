"""The words for results, shared by the terminal and the summary page."""

from typing import Any

from recpilot_jax.evaluation.metrics import METRICS
from recpilot_jax.learner.config import STAGE_NAMES

METRIC_LABELS = {m: m.replace("recall", "Recall").replace("ndcg", "NDCG") for m in METRICS}


def method_label(name: str) -> str:
    method, _, scoring = name.partition("/")
    label = (STAGE_NAMES | {"item_knn": "item-kNN"}).get(method, method)
    return f"{label}, by {scoring}" if scoring else label


def choice_sentence(best: str, validation: dict[str, dict[str, Any]]) -> str:
    """Says which checkpoint is exported, and why."""
    score = validation[best]["ndcg@10"]
    rivals = "".join(
        f", against {found['ndcg@10']:.4f} for {STAGE_NAMES[stage]} step {found['step']}"
        for stage, found in validation.items()
        if stage != best
    )
    return (
        f"The checkpoint for export is {STAGE_NAMES[best]} step {validation[best]['step']}: "
        f"its validation NDCG@10 is {score:.4f}{rivals}."
    )
