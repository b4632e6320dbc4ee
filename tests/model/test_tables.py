import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recpilot_jax import RecPilotError, evaluate
from recpilot_jax.model.tables import _typed
from tests.fixtures import held_out, refusal

PROJECT = Path(__file__).parents[2]
RECTOOLS = PROJECT / ".venv/rectools/bin/python"


@pytest.fixture(scope="module")
def log(shop):
    return pd.read_csv(shop.log, dtype={"item": str})


@pytest.fixture(scope="module")
def past_and_test(log, finished_run):
    return held_out(log, finished_run)


@pytest.fixture(scope="module")
def top(model, log):
    return model.top_items(log, k=3)


def test_the_table_holds_the_candidates_of_each_record(model, log, top):
    assert top.values.tolist() == [
        [record["user"], candidate["item"], pytest.approx(candidate["score"], abs=1.1e-4), rank]
        for record in model.recommend_log(log, k=3)
        for rank, candidate in enumerate(record["candidates"], 1)
    ]
    assert list(top.columns) == ["user", "item", "score", "rank"] and len(top) == 3 * 60


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda log: pl.from_pandas(log).lazy(), pa.Table.from_pandas]
)
def test_the_kind_of_table_that_goes_in_comes_out(model, log, top, convert):
    given = convert(log)
    found = model.top_items(given, k=3)
    assert type(found) is type(given)
    found = found.collect() if isinstance(found, pl.LazyFrame) else found
    assert found.to_pandas().values.tolist() == top.values.tolist()


def test_a_file_gives_a_pandas_table(model, shop, top):
    pd.testing.assert_frame_equal(model.top_items(shop.log, k=3), top)


def test_ids_come_back_in_the_types_of_the_log(model, log):
    numbered = log.assign(user=log.user.str[-4:].astype("int32")).rename(columns={"user": "id"})
    found = model.top_items(numbered, k=1, columns={"user": "id"})
    assert found.user.dtype == "int32" and set(found.user) == set(numbered.id)
    assert _typed(["7", "300"], "i1").dtype == "i8"
    assert _typed(["7", "007"], "i8").tolist() == ["7", "007"]


def test_seen_items_can_be_left_out(model, log, top):
    seen = log[["user", "item"]].drop_duplicates()
    unseen = model.top_items(log, k=3, deny_seen=True)
    assert len(top.merge(seen)) > 0 == len(unseen.merge(seen)) and len(unseen) == len(top)


@pytest.mark.slow
def test_a_list_may_be_longer_than_the_catalogue(model, log, top, finished_run):
    one = log[log.user == top.user[0]]
    found = model.top_items(one, k=10**6)
    assert found.item[:3].tolist() == top.item[:3].tolist()
    assert 100 < len(found) == found.item.nunique() and found.score.is_monotonic_decreasing


def test_evaluate_repeats_the_runs_own_test(tested_model, past_and_test, shop, finished_run):
    results = json.loads((finished_run / "results.json").read_text())
    found, best = tested_model.evaluate(*past_and_test, items=shop.catalogue), results["best"]
    assert found["users"] == results["test_users"]
    for metric in ("recall@10", "ndcg@10", "novelty@10", "revenue@10"):
        # The run and the export order a history's simultaneous events differently.
        expected = (results["test"][best] | results["beyond_accuracy"][best])[metric]
        assert found[metric] == pytest.approx(expected, rel=0.03)


def test_evaluate_scores_the_lists_of_top_items_and_counts_new_users_and_items(model, log, top):
    first, second = top.user.unique()[:2]
    anyones = model.recommend([])["candidates"][0]["item"]
    hit = top.item[1]
    test = pd.DataFrame(
        [(first, hit), (first, hit), (first, "other"), (second, "other"), ("new", anyones)],
        columns=["user", "item"],
    )
    found = model.evaluate(log, pl.from_pandas(test), k=3)
    assert (found["users"], found["users_without_history"]) == (3, 1)
    assert found["recall@3"] == pytest.approx((1 / 2 + 0 + 1) / 3)
    gain = 1 / np.log2(3)
    assert found["ndcg@3"] == pytest.approx((gain / (1 + gain) + 0 + 1) / 3)


def test_a_test_table_is_never_read_without_the_actions_that_it_has(model, past_and_test):
    past, test = past_and_test
    renamed, columns = past.rename(columns={"action": "event"}), {"action": "event"}
    with pytest.raises(RecPilotError, match=r"In the test.*no column 'event'"):
        model.evaluate(renamed, test, columns=columns)
    with pytest.raises(RecPilotError, match="its column 'kind' holds actions"):
        model.evaluate(past, test.rename(columns={"action": "kind"}))


def test_empty_rows_and_unused_columns_change_nothing(model, past_and_test):
    past, test = past_and_test
    test = test[["user", "item"]]
    more = past.assign(band=pd.cut(past.time, 3), month=pd.Period("2025-01"))
    spaced = pd.concat([test, pd.DataFrame({"user": [" ", None], "item": None})])
    assert model.evaluate(more, spaced) == model.evaluate(past, test)


def test_listed_ids_that_are_unknown_are_counted(model, log, caplog):
    model.top_items(log[:5], deny=np.array([98765], np.float32))
    assert "does not know: 1 ('98765')" in caplog.text


@pytest.mark.skipif(not RECTOOLS.exists(), reason="`make rectools` installs RecTools")
def test_the_metrics_equal_those_of_rectools(model, past_and_test, finished_run, tmp_path):
    past, test = past_and_test
    bought = test[test.action == "purchase"][["user", "item"]].drop_duplicates()
    bought = pd.concat([bought, bought[:9].assign(item="9999"), bought[:9].assign(item="0100")])
    lists = model.top_items(past, 7).merge(bought.user.drop_duplicates())
    anyones = pd.DataFrame(model.recommend([], k=7)["candidates"]).assign(rank=range(1, 8))
    new = [anyones.assign(user=user) for user in set(bought.user) - set(past.user)]
    for name, table in {"lists": pd.concat([lists, *new]), "bought": bought, "past": past}.items():
        table.drop_duplicates().to_csv(tmp_path / f"{name}.csv", index=False)
    items = len(json.loads((finished_run / "export/items.json").read_text()))
    script = PROJECT / "tests/evaluation/rectools_metrics.py"
    theirs = json.loads(subprocess.check_output([RECTOOLS, script, tmp_path, "7", str(items)]))
    ours = model.evaluate(past, bought, k=7)
    assert len(theirs) == 4 and theirs == pytest.approx({name: ours[name] for name in theirs})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, past, test: m.top_items(past.values.tolist()), "Arrow table, not list"),
        (lambda m, past, test: m.top_items(past.to_dict("list")), "Arrow table, not dict"),
        (lambda m, past, test: m.top_items(past.user), "Arrow table, not Series"),
        (lambda m, past, test: m.top_items(past, k=0), "k must be a whole number"),
        (lambda m, past, test: m.top_items(past, k=2.5), "k must be a whole number"),
        (lambda m, past, test: m.top_items(past, denyseen=True), "The option denyseen"),
        (lambda m, past, test: m.top_items(past, columns={"split": "x"}), "only for training"),
        (lambda m, past, test: m.evaluate(past, None), "Arrow table, not NoneType"),
        (lambda m, past, test: m.evaluate(past, test[:0]), "The test table has no rows"),
        (lambda m, past, test: m.evaluate(past, test[["user"]]), "In the test.*no column 'item'"),
        (lambda m, past, test: m.evaluate(past, test.assign(action="click")), "is a purchase"),
        (
            lambda m, past, test: m.evaluate(past, test.assign(item="x")),
            "model has none of the 1 in",
        ),
        (
            lambda m, past, test: m.evaluate(past, test.assign(user="x")),
            "past has none of the 1 in",
        ),
        (lambda m, past, test: m.evaluate(test, past), "rows after the test rows of"),
        (lambda m, past, test: m.evaluate(*[test.assign(time=10**9)] * 2), "also in the past"),
        (lambda m, past, test: m.top_items(past, deny=past[["user", "time"]]), "no column named"),
        (lambda m, past, test: m.top_items(pd.DataFrame()), "Cannot read the table.*one column"),
        (lambda m, past, test: m.evaluate(past, test, price_column="p"), "needs a catalogue"),
    ],
)
def test_bad_input_names_its_cause(model, past_and_test, call, message):
    with pytest.raises(RecPilotError, match=message):
        call(model, *past_and_test)


def test_the_command_scores_files_as_the_call_does_tables(
    model, past_and_test, finished_run, tmp_path, capsys
):
    past, test = past_and_test
    past.to_csv(tmp_path / "past.csv", index=False)
    test[test.action == "purchase"][["item", "user"]].to_csv(tmp_path / "test.csv", index=False)
    flags = [f"--data={tmp_path}/past.csv", f"--test={tmp_path}/test.csv", "--k=7", "--deny_seen"]
    evaluate.main([f"--model={finished_run}/export", *flags])
    assert json.loads(capsys.readouterr().out) == model.evaluate(past, test, 7, deny_seen=True)
    assert "--k goes with --model" in refusal(evaluate, f"--run_dir={finished_run}", "--k=7")
    assert "needs --data and --test" in refusal(evaluate, f"--model={finished_run}/export")
