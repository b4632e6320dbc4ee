"""The daily update: it adds new events to a model, gates the result, and then serves it."""

import dataclasses
import datetime
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data.reading.clock import shown_time
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.sessions import session_starts
from recpilot_jax.errors import require
from recpilot_jax.learner.cpu import use_one_heap
from recpilot_jax.model.bundle import Model, read_model, write_bundle
from recpilot_jax.model.card import GateSums
from recpilot_jax.model.catalogue_reading import with_catalogue
from recpilot_jax.model.counted_items import with_described_counts
from recpilot_jax.model.forgotten import read_forgotten
from recpilot_jax.model.item_tables import ItemTables
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.policy.networks.traits import BUILT_IN
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.paths import Location
from recpilot_jax.storage.scratch import scratch_folder
from recpilot_jax.updating import gate, publishing
from recpilot_jax.updating.counts import recounted, with_vocabulary
from recpilot_jax.updating.learning import Learner
from recpilot_jax.updating.new_events import NewEvents, Say, read_new_events

LEARNING_RATE = 3e-4
"""The default, which was chosen on Online Retail, on days before those of the benchmark."""


@dataclasses.dataclass(frozen=True)
class UpdateRequest:
    """The inputs of one update, which `recpilot_jax.update_model` describes."""

    model: Location
    log: Any
    out: Location
    items: Any
    options: ReadOptions
    learning_rate: float
    accept_unusual: bool
    network: Any


def run_update(request: UpdateRequest, say: Say) -> dict[str, Any]:
    """Updates the model, and returns what `recpilot_jax.update_model` does."""
    rate = request.learning_rate
    is_rate = isinstance(rate, int | float) and 0 < rate < np.inf
    require(is_rate, f"The learning rate must be a number above 0, not {rate!r:.40}.")
    use_one_heap()
    keep_compiled_programs()
    with publishing.only_update_of(request.out), scratch_folder() as scratch:
        earlier = _updatable(request)
        model, new = _with_inputs(earlier, request, say)
        model, new, promoted = with_vocabulary(model, new)
        found: dict[str, Any] = {
            "new_events": int(new.is_new.sum()),
            "new_items": len(model.item_ids) - len(earlier.item_ids),
            "new_embeddings": model.card.num_items - earlier.card.num_items,
        }
        say(
            "Learning {new_events:,} events up to {}. New items: {new_items:,}. New embeddings: "
            "{new_embeddings:,}.".format(shown_time(int(new.events.time.max())), **found)
        )
        found["gate"] = judged = _gated(request, model, new, promoted, scratch / "model")
        say(_gate_sentence(judged))
        if judged["is_clear_loss"]:
            say(f"The gate refuses a clear loss, so {request.out} is left as it was.")
        elif publishing.publish(scratch / "model", request.out):
            say(f"Wrote {request.out}. The model before is {publishing.previous_of(request.out)}.")
        else:
            say(f"Wrote {request.out}.")
    return {"replaced": not judged["is_clear_loss"]} | found


def _updatable(request: UpdateRequest) -> Model:
    model = read_model(request.model)
    card, retrain = model.card, "Retrain it with `train --init_from`."
    require(
        card.policy.traits.packed and card.candidates.scoring == "intent",
        f"Only a network that reads events in order and ranks by its purchase head can be updated, "
        f"as the default one does, and {request.model} holds the {card.policy.network} network "
        f"with scoring = '{card.candidates.scoring}'. {retrain}",
    )
    require(
        card.learnt_from is not None and not card.format.sequences,
        f"{request.model} does not record when its events were, so none is new. {retrain}",
    )
    require(
        card.policy.network in BUILT_IN or request.network is not None,
        f"{request.model} holds the network {card.policy.network!r:.100}, and a module that only "
        "an export names is never imported. Name that network in --network.",
    )
    return model._replace(forgotten=read_forgotten(request.model, request.out))


def _with_inputs(model: Model, request: UpdateRequest, say: Say) -> tuple[Model, NewEvents]:
    """Reads the new events and any catalogue, whose items and stock the model takes on."""
    options, listing = request.options, None
    recounts = not ItemTables(model.related, model.item_ids).totals()
    if request.items is not None:
        model, listing = with_catalogue(model, request.items, options, say)
        model = with_described_counts(model, listing.fields, None)
    new = read_new_events(model, request.log, options, recounts, not request.accept_unusual, say)
    stock = dataclasses.replace(model.stock, recent_sales=new.recent_sales)
    if listing:
        is_partial = model.card.format.unlisted_items == "keep"
        choice = options.overrides.get("unlisted_items") or "keep" * is_partial
        ids = list(dict.fromkeys([*model.item_ids, *new.item_ids]))
        stock = dataclasses.replace(stock, barred=stock.barred_by(listing, ids, choice))
        if lacking := len(listing.fields.keys() - ids):
            say(f"{lacking:,} new items wait for events, as the model reads no text or vectors.")
    return model._replace(stock=stock), new


def _gated(
    request: UpdateRequest, model: Model, new: NewEvents, promoted: np.ndarray, folder: Path
) -> dict[str, Any]:
    """Tests a candidate, and if it passes writes to `folder` the model that has learnt it all."""
    yesterday, network = Predictor(request.model, network=request.network), request.network
    test = gate.GateTest(new, model.card, [*model.stock.barred, *yesterday.bundle.stock.barred])
    learner = Learner(model, new, request.learning_rate, network)
    earlier = test.scores(yesterday)

    def tested(candidate: Model) -> GateSums:
        write_bundle(folder, candidate, network)
        return gate.gate_sums(test.scores(Predictor(folder, network=network)), earlier)

    known = ~test.held_out
    candidate = recounted(model, new, known, promoted) if known.any() else model
    candidate = learner.trained(candidate, new.is_new & known)
    judged = gate.verdict(today := tested(candidate), model.card.gates)
    if judged["is_clear_loss"]:
        return judged
    # The counts start again from yesterday's, and the network goes on from the candidate's.
    weights = candidate.weights | {x: own for x, own in model.weights.items() if "counts/" in x}
    final = recounted(model._replace(weights=weights), new, np.ones_like(known), promoted)
    final = _with_record(learner.trained(final, test.held_out), new, today)
    # The final model has learnt the test, so a gain there proves nothing, but a loss is a fault.
    check = gate.verdict(tested(final), ())
    return check if check["is_clear_loss"] else judged


def _with_record(model: Model, new: NewEvents, today: GateSums) -> Model:
    """Records in the model's card what it has now learnt, and today's gate."""
    learnt = model.card.learnt_from
    assert learnt is not None
    last = datetime.datetime.fromtimestamp(0, datetime.UTC)
    last += datetime.timedelta(microseconds=int(new.events.time.max()))
    learnt = dataclasses.replace(
        learnt,
        all_sessions=True,
        sessions=learnt.sessions + int(session_starts(new.events, new.layout)[new.is_new].sum()),
        events=new.past_events + int(new.is_new.sum()),
        last_day=str(np.datetime64(int(new.events.day.max()), "D")),
        last_time=last.isoformat(),
        record="",
    )
    gates = (today, *model.card.gates)[: gate.MOST_POOLED]
    return model._replace(card=dataclasses.replace(model.card, learnt_from=learnt, gates=gates))


def _gate_sentence(judged: dict[str, Any]) -> str:
    if judged["users"] < gate.LEAST_USERS:
        return f"The gate has only {judged['users']} buyers to test on, and so cannot tell."
    gain = "{difference:+.4f} ({low:+.4f} to {high:+.4f})".format(**judged["gain"])
    pooled = f" of the last {judged['updates']} updates" * (judged["updates"] > 1)
    return (
        f"On {judged['users']:,} held-out buyers{pooled}, NDCG@10 changes by {gain} from "
        f"{judged['earlier_ndcg']:.4f}."
    )
