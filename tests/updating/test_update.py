"""The daily update, from the tiny run's export, which has not learnt its log's last fifth."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import update
from recpilot_jax.catalogue import item_counts
from recpilot_jax.catalogue.baskets import bought_together
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS
from recpilot_jax.model.bundle import TABLE, read_model
from recpilot_jax.model.counted_items import with_described_counts
from recpilot_jax.model.item_tables import ItemTables
from recpilot_jax.model.learnt import learnt_until
from recpilot_jax.policy.count_tables import STATISTICS, stored_name
from recpilot_jax.policy.networks.causal.network import CausalNetwork
from recpilot_jax.updating import daily, gate
from recpilot_jax.updating.counts import recounted, with_vocabulary
from recpilot_jax.updating.new_events import read_new_events
from tests import stand_ins
from tests.fixtures import DAY, contents, refusal


@pytest.fixture(scope="module")
def export(finished_run):
    return finished_run / "export"


@pytest.fixture(scope="module")
def until(export):
    return learnt_until(read_model(export).card.learnt_from) // 10**6


@pytest.fixture(scope="module")
def log(shop):
    """The shop's log, whose last events bring a new best seller and a new rare item."""
    log = pd.read_csv(shop.log, dtype={"item": str})
    buyers = log.groupby("user").tail(1).nlargest(12, "time").assign(action="purchase")
    fresh = buyers.assign(item="fresh", time=buyers.time + 1)
    return pd.concat([log, fresh, fresh[:1].assign(item="odd")], ignore_index=True)


@pytest.fixture
def quick_samplers():
    """Lists stay real, and the programs that sample sessions, which are slow to trace, do not."""
    with stand_ins.artefacts(real_rows=(0,)):
        yield


def counted(model, log, recounts=False):
    new = read_new_events(model, log, DEFAULT_OPTIONS, recounts, False, print)
    model, new, promoted = with_vocabulary(model, new)
    return recounted(model, new, np.ones_like(new.is_new), promoted), new


@pytest.mark.parametrize("recounts", [False, True])
def test_added_counts_equal_those_of_the_whole_log(export, log, tmp_path, recounts):
    model, new = counted(read_model(export), log, recounts)
    assert (len(new.is_new) == len(log)) == recounts
    config = DataConfig(min_item_events=2, holds_out=False)
    whole = prepare(Source(log), tmp_path / "data", config)
    expected = item_counts.count_items(whole, model.card.policy.hyper).totals
    tables = ItemTables(model.related, whole.item_ids)
    for name, totals in tables.totals().items():
        is_faded = "lately" in name  # Their half-lives grow with the log.
        found, right = (x[expected["users"] > 0] for x in (totals, expected[name]))
        assert found == pytest.approx(right, rel=1e-4, abs=2.0 if is_faded else 1e-3), name
    assert {*model.item_ids[: model.card.trained_items]} == {
        *whole.item_ids[: whole.tokens.num_items]
    }
    baskets, right = tables.baskets(), bought_together(whole)
    assert not (baskets.sessions != right.sessions).nnz
    assert baskets.exposure == pytest.approx(right.exposure, abs=1e-3)


def test_the_gate_holds_out_the_newest_sessions_and_reads_nothing_of_them(export, log):
    model, new = counted(read_model(export), log)
    test, events = gate.GateTest(new, model.card), new.events
    assert test.users > 5 and 0.2 < test.held_out.sum() / new.is_new.sum() < 0.8
    assert not (test.held_out & ~new.is_new).any()
    assert events.day[~test.held_out].max() <= events.day[test.held_out].min()
    past = test._histories.events
    assert not (np.isin(past.time, events.time[test.held_out]) & (past.action == 3)).any()


def test_an_item_that_has_sold_out_counts_for_neither_model(export, log, model):
    updated, new = counted(read_model(export), log)
    tests = (gate.GateTest(new, updated.card, x) for x in ((), updated.item_ids))
    assert [test.scores(model._predictor).any() for test in tests] == [True, False]


def test_a_catalogue_without_the_categories_leaves_them(export):
    before, name = read_model(export), stored_name("statistics")
    after = with_described_counts(before, {x: {"title": "A"} for x in before.item_ids}, None)
    assert before.weights[name][:, STATISTICS.index("category")].any()
    np.testing.assert_array_equal(after.weights[name], before.weights[name])


def test_an_update_learns_the_new_events_and_can_be_undone(export, log, shop, tmp_path, capsys):
    out, items = (
        shutil.copytree(export, tmp_path / "served"),
        pd.read_csv(shop.catalogue, dtype=str),
    )
    gone, launched = items.item[5], items[6:7].assign(item="launched")
    today = pd.concat([items[items.item != gone], launched, items[7:8].assign(item="fresh")])
    found = recpilot_jax.update_model(out, log, out, items=today)
    assert found["replaced"] and found["new_items"] == 3 and found["gate"]["users"] > 5
    old, new = read_model(export), read_model(out)
    assert learnt_until(new.card.learnt_from) == log.time.max() * 10**6
    assert new.card.learnt_from.events == len(log) and len(new.card.gates) == 1
    assert new.item_ids.index("fresh") < new.card.trained_items <= new.item_ids.index("launched")
    assert new.item_ids.index("launched") < new.card.num_items <= new.item_ids.index("odd")
    assert {gone, "odd"} == {*new.stock.barred}
    is_added = new.weights[stored_name("statistics")][8:, STATISTICS.index("is_added")]
    assert [new.item_ids[x] for x in np.flatnonzero(is_added)] == ["launched"]
    for name in (x for x in old.weights if x != TABLE and "counts/" not in x):
        is_decoder = name.partition("/")[0] in CausalNetwork.decoder_weights
        assert np.array_equal(old.weights[name], new.weights[name]) or not is_decoder
    assert any((old.weights[x] != new.weights[x]).any() for x in old.weights if "causal" in x)
    model = recpilot_jax.load(out)
    record = model.recommend([{"action": "click", "item": "fresh", "time": int(log.time.max())}])
    assert record["trajectories"] and not record["unknown_items"]
    assert "fresh" in [x["item"] for x in model.recommend([], lists_only=True)["candidates"]]
    assert model.bought_with("fresh") and model.similar("launched")[0]["item"] == items.item[6]
    assert "made-up" not in json.dumps(new.item_ids) + (out / "config.json").read_text()

    with pytest.raises(recpilot_jax.RecPilotError, match="no later one"):
        recpilot_jax.update_model(out, log, out)
    update.main([f"--out={out}", "--roll_back"])
    assert recpilot_jax.load(out).digest == recpilot_jax.load(export).digest


def test_a_clear_loss_exits_with_3_and_changes_nothing(
    export, log, tmp_path, monkeypatch, quick_samplers, capsys
):
    scores = iter([0.5, 0.1])
    monkeypatch.setattr(gate.GateTest, "scores", lambda own, _: np.full(own.users, next(scores)))
    monkeypatch.setattr(daily.Learner, "trained", lambda _, model, targets: model)
    out, path = shutil.copytree(export, tmp_path / "served"), tmp_path / "log.csv"
    log.to_csv(path, index=False)
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match=r"^3$"):
        update.main([f"--model={out}", f"--data={path}", f"--out={out}"])
    assert contents(tmp_path) == before and "refuses a clear loss" in capsys.readouterr().out


def test_a_log_that_cannot_be_todays_is_refused(export, log, until, tmp_path):
    is_new, path = log.time > until, tmp_path / "log.csv"
    for broken, said in (
        (log[~is_new], "may be empty, missing or an earlier day's"),
        (log[is_new], "give the earlier events too"),
        (log[is_new | (log.time < until - 15 * DAY)], "give the earlier events too"),
        (log[:0], "has no events"),
        (log.assign(item="sku" + log.item), "ids do not match"),
    ):
        broken.to_csv(path, index=False)
        assert said in refusal(update, f"--model={export}", f"--data={path}", f"--out={tmp_path}/m")
    assert [file.name for file in tmp_path.iterdir()] == ["log.csv"]
    assert "holds other files" in refusal(update, "--model=m", "--data=d", f"--out={tmp_path}")
    assert "no earlier model" in refusal(update, f"--out={tmp_path}/m", "--roll_back")


def test_a_forgotten_user_is_left_out_and_the_key_is_needed(export, log, tmp_path, monkeypatch):
    out, user = shutil.copytree(export, tmp_path / "served"), log.user.iloc[-1]
    monkeypatch.setenv("RECPILOT_FORGET_KEY", "a secret")
    recpilot_jax.forget_user(user, [out])
    assert not any(user.encode() in file.read_bytes() for file in out.iterdir())
    found, expected = (
        counted(read_model(out), log)[0],
        counted(read_model(export), log[log.user != user])[0],
    )
    assert found.item_ids == expected.item_ids and "odd" not in found.item_ids
    np.testing.assert_array_equal(found.related["totals/events"], expected.related["totals/events"])
    monkeypatch.setenv("RECPILOT_FORGET_KEY", "another")
    with pytest.raises(recpilot_jax.RecPilotError, match="the key of that list is missing"):
        recpilot_jax.update_model(out, log, out)
