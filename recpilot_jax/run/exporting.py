"""The export of a run's chosen weights."""

import dataclasses

from recpilot_jax.catalogue.text import TextModel
from recpilot_jax.learner.cluster import by_leader
from recpilot_jax.learner.mesh import on_host
from recpilot_jax.learner.progress import Progress
from recpilot_jax.model.artefact import flatten
from recpilot_jax.model.bundle import TABLE, Model, read_added, write_bundle
from recpilot_jax.model.card import Card
from recpilot_jax.model.new_items import with_added_items, with_described_items, with_rows
from recpilot_jax.policy.network import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.initial_weights import InitialWeights, catalogue_text
from recpilot_jax.storage.paths import Location


def export(run: Run, progress: Progress, best: dict[str, Params], folder: Location) -> None:
    """Writes the chosen stage's kept weights as an export. All hosts must call it."""
    weights = on_host(best[run.chosen_stage(progress)], run.spec.shards, run.mesh)
    by_leader(lambda: write_bundle(folder, _model(run, progress, weights)))


def _model(run: Run, progress: Progress, params: Params) -> Model:
    """Builds the model, with rows too for carried, merely listed and earlier added items."""
    dataset, stage = run.dataset, run.chosen_stage(progress)
    card = Card(
        policy=run.config.policy,
        candidates=run.config.candidates,
        data=dataset.config,
        format=dataclasses.replace(dataset.format, split=""),  # What it is asked about has none.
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
    weights, start = flatten(params), InitialWeights.read(run.folder)
    model = with_rows(Model(card, readable, weights), start.carried_ids, start.carried_rows)
    if (text := catalogue_text(dataset, run.spec)) is None:
        return model
    vectors = text.regression.fit(weights[TABLE][card.tokens.first_item :])
    logged = set(dataset.item_ids)
    unseen = {item: words for item, words in text.texts.items() if item not in logged}
    model = with_described_items(model._replace(text=TextModel(text.pieces, vectors)), unseen)
    return with_added_items(model, read_added(run.folder / "export"))
