"""K, and the allow and deny lists, from Python and through `infer`."""

import json
import math

import duckdb
import pandas as pd
import pytest

from recpilot_jax import RecPilotError, infer
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.id_lists import read_ids
from tests.fixtures import refusal
from tests.model.answers import but_for_rounding, listed, named


@pytest.fixture
def flags(finished_run, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [f"--model={finished_run}/export", f"--data={shop.log}", "--out=out.jsonl"]


def written(tmp_path):
    return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]


def test_a_shorter_list_is_the_start_of_a_longer_one(model, histories):
    history = next(iter(histories.values()))
    lists = [listed(model.recommend(history, k=k)) for k in (1, None, 100)]
    assert list(map(len, map(set, lists))) == [1, 10, 100]
    assert all(own == lists[2][: len(own)] for own in lists)


def test_denied_items_are_on_no_list_and_no_path_and_the_list_stays_full(model, histories):
    deny = set().union(*map(listed, model.recommend_many(histories)[:8]))
    for record in model.recommend_many(histories, deny=deny):
        assert len(listed(record)) == 10 and not named(record) & deny


def test_an_allow_list_takes_all_of_the_probability(model, histories):
    allow = listed(model.recommend([], k=100))[-3:]
    for record in model.recommend_many(histories, allow=[*allow, "unheard of"]):
        assert named(record) == set(allow)
    alone = model.recommend([], allow=allow[:1])
    assert math.exp(alone["candidates"][0]["score"]) == pytest.approx(1, abs=1e-3)


def test_each_user_is_barred_from_their_own_purchases_alone(model, histories):
    free, kept = (model.recommend_many(histories, deny_bought=on) for on in (False, True))
    bought = [{e["item"] for e in own if e["action"] == "purchase"} for own in histories.values()]
    assert any(named(record) & own for record, own in zip(free, bought, strict=True))
    for record, history, own in list(zip(kept, histories.values(), bought, strict=True))[::7]:
        assert not named(record) & own
        assert but_for_rounding(record) == model.recommend(history, record["user"], deny=own)


def test_with_nothing_left_the_record_is_empty(model):
    item = listed(model.recommend([]))[0]
    record = model.recommend([], allow=[item], deny=[item])
    assert (record["candidates"], record["trajectories"]) == ([], [])


@pytest.mark.parametrize(
    ("requested", "cause"),
    [
        ({"k": 0}, "from 1 to 1,000"),
        ({"k": 2.5}, "whole number"),
        ({"deny": "0105"}, "a list of item ids"),
        ({"allow": []}, "no item that the model knows"),
        ({"allow": ["x"]}, "Its first is 'x'"),
        ({"deny": ["105"]}, "no '105', but has '0105'"),
        ({"deny": {"ann": ["0105"]}}, "by user, so give the user's id"),
        ({"deny_seen": True, "only_seen": True}, "leave no item"),
        ({"where": "price<9"}, "reads the catalogue"),
        ({"deny": {"item": ["0105"]}}, "maps users to ids"),
        ({"deny": {7: ["0105"]}, "user": "007"}, "has no '007', but has '7'"),
        ({"cap": {"brand": 0}}, "the most items"),
    ],
)
def test_bad_filters_are_named(model, requested, cause):
    with pytest.raises(RecPilotError, match=cause):
        model.recommend([], **requested)


@pytest.mark.parametrize(
    "text",
    [
        "007\n12\n",
        "\ufeff007\r\n12\r\n\r\n",
        "item\n007\n 12 ",
        "Stock;Item\n0;007\n0;12\n",
    ],
)
def test_a_list_is_read_as_people_save_it(tmp_path, text):
    (path := tmp_path / "list.txt").write_bytes(text.encode())
    assert {"007", "12"} <= set(read_ids([str(path)], LogFormat()).shared) <= {"007", "12", "item"}


def test_a_list_that_seems_to_be_by_user_is_not_taken_for_everyones(tmp_path):
    (path := tmp_path / "list.csv").write_text("shopper,item\nann,007\nbob,007\n")
    with pytest.raises(RecPilotError, match="repeats items, so it may be by user"):
        read_ids([str(path)], LogFormat())


def test_infer_applies_its_lists_and_names_unknown_ids(flags, model, histories, tmp_path, capsys):
    deny = listed(model.recommend([]))
    (tmp_path / "gone.txt").write_text("\n".join([*deny, "typo"]))
    (tmp_path / "empty.txt").touch()
    infer.main([*flags, "--k=3", "--deny=gone.txt", "--deny=empty.txt", "--deny_bought"])
    asked = dict(sorted(histories.items()))
    assert written(tmp_path) == model.recommend_many(asked, k=3, deny=deny, deny_bought=True)
    assert "does not know: 1 ('typo')" in capsys.readouterr().err


def test_bad_lists_are_named(flags, tmp_path):
    (tmp_path / "wide.csv").write_text("a,b\n1,2\n")
    assert "no column named item" in refusal(infer, *flags, "--deny=wide.csv")
    assert "none.txt" in refusal(infer, *flags, "--allow=none.txt")
    assert "overwrite the list" in refusal(infer, *flags, "--deny=wide.csv", "--out=wide.csv")


def test_parquet_holds_what_the_lines_do(flags, tmp_path):
    infer.main(flags)
    infer.main([*flags, "--out=out.parquet"])
    table = duckdb.connect().sql("FROM 'out.parquet'")
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
    assert rows == written(tmp_path)


def test_a_table_of_items_bars_them_and_one_with_users_bars_each_their_own(model, histories):
    ann, bob = list(histories)[:2]
    both = {ann: histories[ann], bob: histories[ann]}
    first, second, third = listed(model.recommend(histories[ann], k=3))
    assert first not in named(model.recommend(histories[ann], deny=pd.DataFrame({"item": [first]})))
    assert first not in named(model.recommend(histories[ann], deny={first: 3}))
    table = pd.DataFrame({"Customer ID": [ann, bob], "item": [first, second]})
    for deny in (table, {ann: [first], bob: [second]}):
        lists = list(map(listed, model.recommend_many(both, k=2, deny=deny)))
        assert lists == [[second, third], [first, third]]
    both |= {"new": [], "unlisted": []}
    allowed = model.recommend_many(both, allow={ann: [first], "new": [third]})
    assert list(map(listed, allowed)) == [[first], [], [third], []]


def test_infer_gives_each_user_their_own_list(flags, model, histories, tmp_path, capsys):
    user = min(histories)
    first = listed(model.recommend(histories[user]))[0]
    (tmp_path / "seen.csv").write_text(f"user,item\n{user},{first}\nnobody,{first}\n")
    infer.main([*flags, "--deny=seen.csv", "--k=1000"])
    own, *others = written(tmp_path)
    assert first not in named(own) and all(first in listed(record) for record in others)
    assert "not in the log: 1, such as 'nobody'" in capsys.readouterr().out
    (tmp_path / "seen.csv").write_text(f"user,item\n,{first}\n")
    assert "line 2: the user is missing" in refusal(infer, *flags, "--deny=seen.csv")
