"""How well items are recommended from their text alone.

A tenth of the catalogue is taken out of the training log and of the catalogue. `add_items` then
gives it to the refitted model, and the test's purchases of those items are looked for.
"""

from functools import partial
from pathlib import Path

import duckdb
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax import add_items, train
from recpilot_jax.data.clickstream import ordered_histories
from recpilot_jax.data.history_formats import HISTORY_FORMATS, TIMELINE_FORMATS
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import CATALOGUE, Dataset
from recpilot_jax.data.timeline import Timeline, spread
from recpilot_jax.evaluation.metrics import DEPTH, interval
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.kernels.head import whole_logits
from recpilot_jax.model.artefact import as_params
from recpilot_jax.model.bundle import Model, read_model
from recpilot_jax.model.ranking import highest
from recpilot_jax.policy.batch import AnyHistory
from recpilot_jax.policy.candidates import list_head
from recpilot_jax.policy.spec import Params, PolicySpec
from studies.policy import configured
from studies.tables import table

SHARE = 0.1
USERS_AT_ONCE = 64


def run(dataset: Dataset, folder: Path, flags: list[str]) -> str:
    listed = sorted(dataset.catalogue())
    hidden = np.random.default_rng(0).choice(listed, round(SHARE * len(listed)), False)
    is_hidden = np.isin(dataset.item_ids, hidden)
    if not (folder / "grown").exists():
        vectors = dataset.vectors()
        _write_files(dataset, hidden, is_hidden, folder)
        train.main(
            [
                *("--gin_file=sl.gin", *flags, "--gin.RunConfig.refit=True"),
                *(f"--data={folder}/log.parquet", f"--items={folder}/known.parquet"),
                *(f"--sessions={dataset.format.sessions}", f"--run_dir={folder}/run"),
                *["--columns=action="] * (len(dataset.actions) == 1),
                *([f"--text_model={vectors.text_model}"] if vectors else []),
            ]
        )
        final, items = f"--model={folder}/run/final", f"--items={folder}/hidden.parquet"
        add_items.main([final, items, f"--out={folder}/grown"])

    model, test = read_model(folder / "grown"), HeldOut(dataset, Role.TEST)
    of_all, of_hidden = _rank(model, test, hidden, configured(flags).evaluation.deny_seen)
    row, step = spread(*dataset.history_span(test.sessions))
    size, bought = len(dataset.item_ids), is_hidden[test.items]
    is_new = ~np.isin(test.rows * size + test.items, row * size + dataset.timeline.item[step])
    rows = []
    for which, counted, ranked, among in (
        ("Hidden", bought, of_all, model.card.num_items),
        ("Others", ~bought, of_all, model.card.num_items),
        ("Hidden, and new to the user", bought & is_new, of_all, model.card.num_items),
        ("Hidden, and new to the user", bought & is_new, of_hidden, len(hidden)),
    ):
        if len(recall := test.recall_of(ranked, counted)):
            found = "{:.4f} ({:.4f} to {:.4f})".format(recall.mean(), *interval(recall))
            candidates = f"{'all' if ranked is of_all else 'the hidden'} {among:,}"
            rows.append([which, f"{len(recall):,}", candidates, found, f"{DEPTH / among:.4f}"])
    return table(["Items bought", "Users", "Ranked among", "Recall@10", "Chance"], rows)


def _write_files(
    dataset: Dataset, hidden: np.ndarray, is_hidden: Bool[np.ndarray, "items"], folder: Path
) -> None:
    """Writes the training log without the hidden items, and the two parts of the catalogue.

    The log holds the training sessions alone, with a second between the steps of a day.
    """
    sessions, timeline = dataset.sessions(Role.TRAIN), dataset.timeline
    row, step = spread(*dataset.span(sessions))
    shown = ~is_hidden[timeline.item[step]]
    user, step = dataset.user[sessions[row[shown]]], step[shown]
    columns = {
        "user": user,
        "step": step,
        "item": np.array(dataset.item_ids, object)[timeline.item[step]],
        "action": np.array(dataset.actions, object)[timeline.action[step]],
        "day": timeline.day[step],
        "repeats": timeline.repeats[step],
    }
    folder.mkdir(exist_ok=True)
    with duckdb.connect() as database:
        database.register("steps", columns)
        database.register("hidden", {"item": hidden.astype(object)})
        database.read_parquet(str(dataset.folder / CATALOGUE)).create_view("catalogue")
        time = 'day::BIGINT * 86400 + row_number() OVER (PARTITION BY "user", day ORDER BY step)'
        for name, query in {
            "log": f'SELECT "user", item, action, {time} AS time FROM steps, range(repeats)',
            "known": "FROM catalogue ANTI JOIN hidden USING (item)",
            "hidden": "FROM catalogue SEMI JOIN hidden USING (item)",
        }.items():
            database.sql(query).write_parquet(str(folder / f"{name}.parquet"))


def _rank(
    model: Model, test: HeldOut, hidden: np.ndarray, deny_seen: bool
) -> tuple[Ranked, Ranked]:
    """Ranks for each test user all items, and then only the hidden ones outside their history."""
    dataset, card, first_item = test.dataset, model.card, model.card.tokens.first_item
    spec = PolicySpec(card.policy, card.tokens, card.opens_with_purchase)
    ours, theirs = _numbers(dataset.item_ids, model.item_ids), _numbers(hidden, model.item_ids)

    @jax.jit
    def score(params: Params, history: AnyHistory) -> Float[Array, "B items"]:
        return whole_logits(list_head(spec.bind(params), history))[:, 0, first_item:]

    form, length = card.policy.traits.history, card.policy.history_length
    dataset = HISTORY_FORMATS[form].view(dataset)
    read = np.flatnonzero(ours[dataset.timeline.item] >= 0)
    item, *others = (column[read] for column in dataset.timeline[:-1])
    timeline = Timeline(ours[item], *others, np.flatnonzero(ours[item] < card.num_items))
    if form in TIMELINE_FORMATS:
        history_of = partial(TIMELINE_FORMATS[form].build, timeline)
    else:
        stream = dataset.clickstream.only(read)._replace(item=timeline.item)
        history_of = partial(ordered_histories, stream)
    params, of_all, of_hidden = as_params(model.weights, card.candidates.follower_weight), [], []
    for first in range(0, len(test.sessions), USERS_AT_ONCE):
        sessions = test.sessions[first : first + USERS_AT_ONCE]
        spans = np.searchsorted(read, dataset.history_span(sessions))
        scores = np.array(score(params, history_of(*spans, first_item, length)))
        for logits, (start, end) in zip(scores, spans.T, strict=True):
            unseen, seen = logits.copy(), timeline.item[start:end]
            unseen[seen[seen < len(logits)]] = -np.inf
            of_all.append(highest(unseen if deny_seen else logits, DEPTH))
            of_hidden.append(theirs[highest(unseen[theirs], DEPTH)])
    back = _numbers(model.item_ids, dataset.item_ids)
    return back[np.array(of_all)], back[np.array(of_hidden)]


def _numbers(ids: list[str] | np.ndarray, among: list[str]) -> Int[np.ndarray, "ids"]:
    """Returns the position of each id in `among`, or -1 for one that is not there."""
    places = {item: number for number, item in enumerate(among)}
    return np.array([places.get(item, -1) for item in ids], np.int32)
