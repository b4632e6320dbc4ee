"""Ids that do not match are refused, and items that are no longer listed are barred."""

import logging
import shutil

import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import RecPilotError, add_items, infer, train
from recpilot_jax.model.bundle import read_model
from tests.fixtures import refusal
from tests.model.answers import listed, named

ZEROS = r"has no '\d{3}', but has '0\d{3}'"


@pytest.fixture
def log(shop):
    return pd.read_csv(shop.log, dtype={"item": str})


@pytest.fixture
def items(shop):
    return pd.read_csv(shop.catalogue, dtype=str)


def test_ids_that_lost_their_zeros_are_refused_at_every_entry(
    model, shop, log, finished_run, tmp_path
):
    bare, is_late = pd.read_csv(shop.log), log.time > log.time.quantile(0.9)
    history = [{"action": "cart", "item": 105, "time": 0}]
    for call in (
        lambda: model.top_items(bare),
        lambda: model.user_vectors(bare),
        lambda: list(model.recommend_log(bare)),
        lambda: model.evaluate(bare[~is_late], log[is_late]),
        lambda: model.evaluate(log[~is_late], bare[is_late]),
        lambda: model.recommend(history),
        lambda: model.score(history, ["0105"]),
        lambda: model.similar(105),
        lambda: recpilot_jax.load(finished_run / "export", items=pd.read_csv(shop.catalogue)),
    ):
        with pytest.raises(RecPilotError, match=ZEROS):
            call()
    bare.to_csv(tmp_path / "log.csv", index=False)
    flags = (
        f"--model={finished_run}/export",
        f"--data={tmp_path}/log.csv",
        f"--out={tmp_path}/x.jsonl",
    )
    assert "--merge_ids" in refusal(infer, *flags)
    assert model.top_items(bare, merge_ids=True).equals(model.top_items(log))


def test_a_log_of_other_ids_is_refused_and_a_partial_mismatch_is_counted(model, log, caplog):
    with pytest.raises(RecPilotError, match="the model has none of the"):
        model.top_items(log.assign(item="x" + log.item))
    with caplog.at_level(logging.WARNING):
        model.top_items(log.assign(item=log.item.mask(log.index < 99, "other")))
    assert "does not know 1 item(s) in the log, with 99 row(s): 'other'" in caplog.text


def test_a_series_denies_each_user_their_own_items(model, log):
    first = model.top_items(log, k=2)
    for denied in (first.groupby("user").item.agg(list), first.set_index("user").item):
        lists = model.top_items(log, deny=denied)
        assert lists.merge(first, on=["user", "item"]).empty and lists.item.isin(first.item).any()
    with pytest.raises(RecPilotError, match="The user ids do not match"):
        model.top_items(log, deny=first.assign(user="x" + first.user))
    in_cells = first.groupby("user").item.agg(list).reset_index()
    for unusable in (pd.Series([["0105"], ["0106"]]), [["0105"], ["0106"]], in_cells):
        with pytest.raises(RecPilotError, match="lists"):
            model.top_items(log, deny=unusable)


def test_a_deny_list_that_would_miss_is_refused(model, log, items):
    user = log.user[0]
    for call, cause in (
        (lambda: model.top_items(log, deny="SKU-" + items.item), "item ids do not match"),
        (lambda: model.top_items(log, deny={user.upper(): ["0105"]}), "spelt otherwise"),
        (lambda: model.recommend([], user=user, deny={user.upper(): ["0105"]}), "spelt otherwise"),
    ):
        with pytest.raises(RecPilotError, match=cause):
            call()


def test_a_model_that_merged_ids_takes_a_history_in_either_spelling(finished_run, tmp_path):
    card = shutil.copytree(finished_run / "export", tmp_path / "model") / "config.json"
    card.write_text(card.read_text().replace('"merge_ids": false', '"merge_ids": true'))
    model = recpilot_jax.load(card.parent)
    bare, own = ([{"action": "cart", "item": item, "time": 0}] for item in (105, "0105"))
    assert listed(model.recommend(bare)) == listed(model.recommend(own))
    assert "0105" not in listed(model.recommend(own, deny=[105]))


def test_a_later_catalogue_bars_what_it_lacks_unless_it_may_be_partial(
    model, finished_run, items, log, caplog
):
    best, export = model.top_items(log, k=1).item.mode()[0], finished_run / "export"
    today = recpilot_jax.load(export, items=items[items.item != best])
    assert "lacks 1 of the model's items, which are barred" in caplog.text
    history = [{"action": "cart", "item": best, "time": 0}]
    assert best in listed(model.recommend(history, k=100))
    assert best not in named(today.recommend(history, k=100))
    assert best not in {*today.top_items(log, k=400).item, *today.item_vectors().item}
    assert today.score(history, [best]) == {best: -50}
    with pytest.raises(RecPilotError, match=ZEROS):
        recpilot_jax.load(export, items=items.replace({"item": {"0105": "105"}}))
    with pytest.raises(RecPilotError, match="--unlisted_items keep"):
        recpilot_jax.load(export, items=items[:40])
    partial = recpilot_jax.load(export, items=items[:40], unlisted_items="keep")
    assert partial.top_items(log).equals(model.top_items(log))


def test_an_export_bars_what_its_catalogue_lacks_until_it_is_added_again(
    tiny_flags, stand_in_network, items, tmp_path
):
    items[1:].to_csv(tmp_path / "items.csv", index=False)
    flags = f"--items={tmp_path}/items.csv", "--gin.GRPO_STEPS=0", f"--run_dir={tmp_path}/run"
    train.main([*tiny_flags, *flags])
    export = tmp_path / "run/export"
    assert read_model(export).stock.barred == [items.item[0]]
    for some, barred in ((items[5:6], [items.item[0]]), (items[:1], [])):
        some.to_csv(tmp_path / "new.csv", index=False)
        add_items.main([f"--model={export}", f"--out={export}", f"--items={tmp_path}/new.csv"])
        assert read_model(export).stock.barred == barred
