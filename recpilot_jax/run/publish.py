"""Exporting a run's best weights."""

from pathlib import Path

from recpilot_jax.learner.checkpoints import Progress
from recpilot_jax.policy.network import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.serving.bundle import write_bundle
from recpilot_jax.serving.card import Card


def export_best(run: Run, progress: Progress, best: dict[str, Params], out: Path) -> None:
    dataset, stage = run.dataset, progress.best_stage
    card = Card(
        policy=run.config.policy,
        candidates=run.config.candidates,
        data=dataset.config,
        format=dataset.format,
        actions=dataset.actions,
        num_items=dataset.tokens.num_items,
        opens_with_purchase=dataset.opens_with_purchase,
        seed=run.config.seed,
        made_up_data=dataset.made_up,
        stage=stage,
        step=progress.best[stage]["step"],
        validation_ndcg=progress.best[stage]["ndcg@10"],
    )
    readable = dataset.item_ids if card.policy.copy_head else dataset.item_ids[: card.num_items]
    write_bundle(out, card, best[stage], readable)
