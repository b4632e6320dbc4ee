"""Exports a run's chosen checkpoint as a model folder that can be served."""

import dataclasses

import numpy as np
from scipy import sparse

from recpilot_jax.catalogue.baskets import bought_together
from recpilot_jax.catalogue.text import TextModel, item_text
from recpilot_jax.data.reading.catalogue import Fields
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.id_lists import is_user_column
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.unlisted import recent_sales
from recpilot_jax.evaluation.count_fitting import as_weights
from recpilot_jax.learner.cluster import by_leader
from recpilot_jax.learner.mesh import on_host
from recpilot_jax.learner.progress import Progress
from recpilot_jax.model.artefact import flatten
from recpilot_jax.model.bundle import TABLE, Model, read_added, read_added_vectors, write_bundle
from recpilot_jax.model.card import Card
from recpilot_jax.model.forgotten import read_forgotten
from recpilot_jax.model.item_tables import item_tables
from recpilot_jax.model.new_items import with_added_items, with_described_items, with_rows
from recpilot_jax.model.stock import Stock
from recpilot_jax.policy.count_tables import COUNTS
from recpilot_jax.policy.covisitation import COVISITS
from recpilot_jax.policy.spec import Params
from recpilot_jax.policy.steering import STEERING
from recpilot_jax.run.folder import Run
from recpilot_jax.run.refit import FINAL
from recpilot_jax.run.results.learnt_purchases import record_training
from recpilot_jax.run.setup.catalogue_text import CatalogueText
from recpilot_jax.run.setup.initial_weights import ATTRIBUTES, InitialWeights
from recpilot_jax.run.training import selection
from recpilot_jax.storage.paths import Location


def export(
    run: Run,
    progress: Progress,
    best: dict[str, Params],
    folder: Location,
    run_folder: Location | None = None,
) -> None:
    """Exports to `folder` the supervised or GRPO weights of `best`. All hosts must call it.

    The exports of `run_folder`, by default the run's own folder, pass on the items that were added
    to them and the users who were forgotten.
    """
    run.stopwatch.begin("export")
    weights = on_host(best[selection.chosen_stage(run, progress)], run.spec.shards, run.mesh)

    def write() -> None:
        home = run_folder or run.folder
        model = _model(run, progress, weights, home)
        added = read_added(home / "export") | read_added(home / FINAL)
        vectors = read_added_vectors(home / "export") | read_added_vectors(home / FINAL)
        shape = model.projection and model.projection.mean.shape  # The encoder may have changed.
        vectors = {item: vector for item, vector in vectors.items() if vector.shape == shape}
        model = model._replace(forgotten=read_forgotten(home / "export", home / FINAL, folder))
        write_bundle(folder, with_added_items(model, added, vectors), run.spec.network)

    by_leader(write)


def _model(run: Run, progress: Progress, params: Params, home: Location) -> Model:
    """Builds the model to export, adding items known only from a warm start or the catalogue."""
    dataset, stage = run.dataset, selection.chosen_stage(run, progress)
    start = InitialWeights.read(run.folder)
    follower_weight = selection.follower_weight(run, progress)
    card = Card(
        policy=run.config.policy,
        candidates=dataclasses.replace(run.config.candidates, follower_weight=follower_weight),
        data=dataset.config,
        format=_layout(dataset.format),
        actions=dataset.actions,
        num_items=dataset.tokens.num_items,
        opens_with_purchase=dataset.opens_with_purchase,
        seed=run.config.seed,
        made_up_data=dataset.made_up,
        stage=stage,
        step=progress.best[stage]["step"],
        validation_ndcg=progress.best[stage]["ndcg@10"],
        learnt_from=record_training(dataset, start.learnt, home),
        rewards=run.steered_by if STEERING in params else (),
        counts=run.counted.catalogue if run.has_counts else None,
    )
    readable = (
        dataset.item_ids if run.spec.traits.rare_items else dataset.item_ids[: card.num_items]
    )
    weights = flatten(params)
    weights.pop(ATTRIBUTES, None)  # Kept weights have them in their items' rows.
    if follower_weight:
        weights[COVISITS] = run.covisits
    text = run.text.of(dataset, run.spec.traits)
    model = Model(card, readable, weights, related=_related(run, text))
    if named := selection.count_weights(run, progress):
        counts = run.counted.counts._replace(weights=as_weights(named))
        weights |= flatten({COUNTS: counts._asdict()})
        model = model._replace(weights=weights, projection=run.counted.projection)
    model = with_rows(model, start.carried_ids, start.carried_rows)
    listed = text.listed if text else dataset.catalogue()
    model = model._replace(stock=_stock(dataset, model.item_ids, listed))
    if text:
        slopes = text.regression.fit(weights[TABLE][card.tokens.first_item :])
        model = model._replace(text=TextModel(text.pieces, slopes, text.codes.only_numbers()))
    pretrained = dataset.vectors()
    return with_described_items(model, listed, pretrained.by_id() if pretrained else {})


def _related(run: Run, text: CatalogueText | None) -> dict[str, np.ndarray]:
    """Returns the tables for item-to-item queries, and the totals that an update adds to."""
    ids, bags = run.dataset.item_ids, None
    if text:
        ids, known = list(dict.fromkeys([*ids, *text.listed])), run.dataset.tokens.num_items
        others = text.pieces.bags([item_text(text.listed.get(item, {})) for item in ids[known:]])
        pieces = len(text.pieces.weights)
        bags = sparse.vstack([text.regression.bags[:, :pieces], others[:, :pieces]], "csr")
    totals = run.counted.totals if run.has_counts else {}
    return item_tables(ids, bought_together(run.dataset), totals, bags)


def _layout(trained: LogFormat) -> LogFormat:
    """Returns the log format to export: with no split column, and no filter on user ids."""
    keep = tuple(x for x in trained.keep if not is_user_column(x.column, trained))
    return dataclasses.replace(trained, split="", keep=keep)


def _stock(dataset: Dataset, item_ids: list[str], listed: Fields) -> Stock:
    about = dataset.summary.get("catalogue", {})
    unlisted, withdrawn = (x for x in item_ids if x not in listed), {*about.get("withdrawn", ())}
    barred = [item for item in unlisted if about.get("bars_unlisted") or item in withdrawn]
    return Stock(barred, recent_sales(dataset), dataset.aliases())
