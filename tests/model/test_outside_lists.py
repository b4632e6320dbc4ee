import json
import pickle
import shutil

import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import evaluate
from recpilot_jax.errors import RecPilotError
from recpilot_jax.model import recommender
from recpilot_jax.model.learnt import learnt_until


@pytest.fixture(scope="module")
def parts(model, shop):
    log = pd.read_csv(shop.log, dtype={"item": str})
    is_past = log.time <= learnt_until(model._predictor.card.learnt_from) // 10**6
    return log[is_past], log[~is_past & (log.action == "purchase")]


def test_a_models_own_lists_gain_nothing_however_they_are_ranked(model, parts, caplog):
    lists = model.top_items(parts[0], k=12)
    lists = lists[lists.user != parts[1].user.iloc[0]].sample(frac=1, random_state=0)
    lists = lists.rename(columns={"user": "Customer ID"}).assign(rank=lists["rank"] * 5 - 5)
    found = model.compare(lists, *parts)
    assert found["gain"]["ndcg@10"] == {"difference": 0, "low": 0, "high": 0}
    assert found["against"] == found["model"] | {"digest": None}
    assert found["model"]["users"] < parts[1].user.nunique() and "left out for both" in caplog.text


def test_the_command_fails_against_lists_that_know_an_item_which_the_model_lacks(
    finished_run, parts, tmp_path, capsys
):
    past, test = parts[0], parts[1].drop_duplicates("user").reset_index(drop=True)
    test.loc[:3, "item"] = "unheard-of"
    for name, rows in {"past": past, "test": test, "theirs": test.assign(rank=1)}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    flags = f"--data={tmp_path}/past.csv", f"--test={tmp_path}/test.csv"
    with pytest.raises(SystemExit, match=r"^3$"):
        evaluate.main(
            [f"--model={finished_run}/export", *flags, f"--against={tmp_path}/theirs.csv"]
        )
    found = json.loads(capsys.readouterr().out)
    assert (found["verdict"], found["against"]["ndcg@10"]) == ("worse", 1)


def test_a_table_that_cannot_be_scored_is_refused(model, parts):
    lists = model.top_items(parts[0], k=2)
    for broken, said in (
        (lists.drop(columns="rank"), "no column rank"),
        (lists.assign(rank="first"), "row 1: it needs a user, an item, and a number"),
        (lists.assign(rank=1), "several items of rank 1"),
        (lists[:0], "has no rows"),
        (lists.assign(user="x" + lists.user), "user ids do not match"),
        (lists.assign(item=lists.item.astype(int)), "spelt otherwise"),
    ):
        with pytest.raises(RecPilotError, match=said):
            model.compare(broken, *parts)


def test_a_model_goes_to_a_worker_by_its_path(finished_run, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(recommender, "_in_this_worker", {})
    monkeypatch.chdir(shutil.copytree(finished_run / "export", tmp_path / "model").parent)
    model = recpilot_jax.load("model", shop.catalogue)
    sent, plain = pickle.dumps(model), pickle.dumps(recpilot_jax.load("model"))
    monkeypatch.chdir(finished_run)
    assert len(sent) < 1000
    cheap = {"item": "0105", "where": "price<400"}
    assert pickle.loads(sent).similar(**cheap) == model.similar(**cheap)
    assert pickle.loads(plain)._predictor.runner is pickle.loads(sent)._predictor.runner
    with pytest.raises(RecPilotError, match="catalogue"):
        pickle.loads(plain).similar(**cheap)
    recommender._in_this_worker.clear()
    (tmp_path / "model/stock.json").write_text('{"barred": ["0105"]}')
    with pytest.raises(RecPilotError, match="has been replaced"):
        pickle.loads(sent)
