"""The rows of a shop: re-ranked, filtered and related items, their reasons, and vectors."""

import collections
import datetime
import math
import re
import runpy
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recpilot_jax
from recpilot_jax import RecPilotError, add_items, infer
from recpilot_jax.catalogue import baskets
from recpilot_jax.model.bundle import read_model
from recpilot_jax.model.ranking import RARE_SCORE
from recpilot_jax.policy.count_tables import NEIGHBOURS, stored_name
from tests.fixtures import DAY, refusal
from tests.model.answers import listed, named


@pytest.fixture(scope="module")
def ids(model):
    return model._predictor.bundle.item_ids


@pytest.fixture(scope="module")
def log(shop):
    return pd.read_csv(shop.log, dtype={"user": str, "item": str})


@pytest.fixture
def table(finished_run, tmp_path):
    def written(*flags):
        infer.main([f"--model={finished_run}/export", f"--out={tmp_path}/out.parquet", *flags])
        return duckdb.sql(f"FROM '{tmp_path}/out.parquet'").df()

    return written


def test_a_score_is_the_lists_and_no_other_item_changes_it(model, histories, ids, caplog):
    history = next(iter(histories.values()))
    scores = model.score(history, ids)
    assert sum(map(math.exp, scores.values())) == pytest.approx(1, abs=1e-3)
    for candidate in model.recommend(history)["candidates"]:
        assert scores[candidate["item"]] == pytest.approx(candidate["score"], abs=2e-4)
    few = model.score(history, iter([ids[5], "typo", ids[0]]))
    assert few == {ids[5]: scores[ids[5]], "typo": -math.inf, ids[0]: scores[ids[0]]}
    assert "Listed ids that the model does not know: 1 ('typo')." in caplog.text
    assert (model.score(history, []), list(model.score([], ["typo"]))) == ({}, ["typo"])
    with pytest.raises(RecPilotError, match="At most 5,000"):
        model.score(history, range(5001))


@settings(max_examples=25)
@given(data=st.data())
def test_a_filtered_list_is_the_scores_filtered_afterwards(
    listed_model, histories, ids, catalogue, data
):
    history = data.draw(st.sampled_from([[], *histories.values()]))
    some, dearest = st.none() | st.sets(st.sampled_from(ids), min_size=1), st.integers(100, 900)
    by_history = data.draw(st.sampled_from(["deny_seen", "only_seen", "deny_bought"]))
    asked = data.draw(
        st.fixed_dictionaries(
            {"k": st.sampled_from([3, 100, 1000]), "allow": some, "deny": some},
            optional={
                by_history: st.just(True),
                "where": dearest.map(lambda price: {"price": {"<": price}}),
                "cap": st.just({"brand": 2, "category": 3}),
                "lists_only": st.just(True),
            },
        )
    )
    seen = {event["item"] for event in history}
    left = set(asked["allow"] or ids) - (asked["deny"] or set())
    left -= {e["item"] for e in history if e["action"] == "purchase" and "deny_bought" in asked}
    left = left & seen if "only_seen" in asked else left - seen if "deny_seen" in asked else left
    if "where" in asked:
        left = {x for x in left if float(catalogue[x]["price"]) < asked["where"]["price"]["<"]}
    scores, expected, counts = listed_model.score(history, ids), [], collections.Counter()
    record = listed_model.recommend(history, **asked)
    found = {item: place for place, item in enumerate(listed(record))}
    for item in sorted(left, key=lambda x: (-scores[x], found.get(x, math.inf))):
        values = {(name, catalogue[item][name]): n for name, n in asked.get("cap", {}).items()}
        if all(counts[value] < most for value, most in values.items()):
            expected.append(item)
            counts.update(list(values))
    assert named(record) <= left
    assert listed(record) == expected[: asked["k"]]


def test_allowed_rare_items_end_the_list_everywhere(tested_model, ids, log, shop_data):
    model = tested_model
    rare = shop_data.item_ids[shop_data.tokens.num_items :]
    record = model.recommend([], allow=[*rare, ids[0]], k=100)
    assert listed(record)[0] == ids[0] and set(listed(record)[1:]) == set(rare)
    assert record["candidates"][-1]["score"] == RARE_SCORE
    assert set(model.top_items(log, k=100, allow=rare).groupby("user").size()) == {len(rare)}


def test_a_logs_lists_are_filtered_and_explained_as_its_records_are(listed_model, shop, table):
    asked = {"where": "price<600", "cap": {"brand": 1}, "only_seen": True, "reasons": True}
    flags = "--where=price<600", "--cap=brand=1", "--only_seen", "--reasons", "--lists_only"
    expected = [
        [record["user"], candidate["item"], candidate["reason"]]
        for record in listed_model.recommend_log(shop.log, **asked)
        for candidate in record["candidates"]
    ]
    written = table(f"--data={shop.log}", f"--items={shop.catalogue}", *flags)
    for lists in (listed_model.top_items(shop.log, **asked), written):
        assert lists[["user", "item", "reason"]].to_numpy().tolist() == expected


def test_every_reason_is_true(model, histories, log):
    verbs = {"viewed": "click", "saved as a favourite": "favorite", "put in the cart": "cart"}
    verbs["bought"], now, kinds = "purchase", int(log.time.max()) + DAY, set()
    vectors = {item: np.array(x[:-3]) for item, x in model.item_vectors().to_numpy()}
    users = log.groupby("item").user.agg(set)
    for record in model.recommend_many(histories, k=40, reasons=True, now=now, lists_only=True):
        for own in record["candidates"]:
            events = [e for e in record["history"] if e["item"] == own["item"]]
            said = re.fullmatch(r"(\D+) (once|twice|\d+ times), (?:last )?(.+)", own["reason"])
            assert bool(said) == bool(events)
            kinds.add(own["reason"].split()[0])
            if said:
                times = [e["time"] for e in events if e["action"] == verbs[said[1]]]
                assert said[2] == {1: "once", 2: "twice"}.get(len(times), f"{len(times)} times")
                days = now // DAY - max(times) // DAY
                assert said[3] == ("yesterday" if days == 1 else f"{days} days ago")
            elif other := own.get("because_of"):
                assert other in {e["item"] for e in record["history"]} and other in own["reason"]
                a, b = vectors[other], vectors[own["item"]]
                is_near = a @ b >= 0.499 * np.linalg.norm(a) * np.linalg.norm(b)
                assert is_near or users[other] & users[own["item"]]
    assert {"bought", "viewed", "goes"} <= kinds
    event = {"action": "cart", "item": "0105", "time": "2025-03-02T09:00:00"}
    (own,) = model.recommend([event], only_seen=True, reasons=True)["candidates"]
    assert own["reason"] == f"put in the cart once, on {datetime.date(2025, 3, 2)}"


def test_similar_items_are_of_a_kind_and_pass_the_filters(listed_model, ids, catalogue):
    same = [
        catalogue[other["item"]]["category"] == catalogue[item]["category"]
        for item in ids[::5]
        for other in listed_model.similar(item, 5)
    ]
    assert len(same) == 5 * len(ids[::5]) and np.mean(same) > 0.6
    first, *rest = (own["item"] for own in listed_model.similar(ids[0], 1000))
    cheap = [item for item in rest if float(catalogue[item]["price"]) < 400]
    found = listed_model.similar(ids[0], deny=[first], where="price<400")
    assert [own["item"] for own in found] == cheap[:10] and ids[0] not in (first, *rest)
    with pytest.raises(RecPilotError, match="does not know the item 'typo'"):
        listed_model.similar("typo")


def test_an_added_item_is_like_its_twin(finished_run, catalogue, ids, tmp_path):
    pd.DataFrame([catalogue[ids[0]] | {"item": "twin"}]).to_csv(tmp_path / "new.csv", index=False)
    flags = f"--model={finished_run}/export", f"--items={tmp_path}/new.csv", f"--out={tmp_path}/new"
    add_items.main(flags)
    grown = recpilot_jax.load(tmp_path / "new")
    assert [grown.similar(item)[0]["item"] for item in (ids[0], "twin")] == ["twin", ids[0]]


def test_baskets_count_training_sessions_and_keep_the_best(prepared, monkeypatch):
    bought = {"u": ["ab", "abc", "ad", "ae"], "v": ["aab", "c", "x", "x"], "w": ["abcd", "x", "x"]}
    rows = [
        (user, item, "purchase", 10**9 + day * DAY)
        for user, sessions in bought.items()
        for day, items in enumerate(sessions)
        for item in items
    ]
    monkeypatch.setattr(baskets, "LARGEST_BASKET", 3)
    monkeypatch.setattr(baskets, "_ROWS_AT_ONCE", 2)
    dataset = prepared(rows)
    for kept, expected in ((9, {"b": 3, "c": 1}), (1, {"b": 3})):
        monkeypatch.setattr(baskets, "KEPT", kept)
        row = baskets.bought_together(dataset).sessions.toarray()[dataset.item_ids.index("a")]
        assert {dataset.item_ids[x]: row[x] for x in np.flatnonzero(row)} == pytest.approx(expected)


def test_a_complement_beats_a_best_seller_and_one_households_habit(prepared):
    """All buy bananas, 8 households buy wipes with nappies, and one always adds cigarettes."""
    baskets_of = {f"parent{n}": [["nappies", "wipes", "bananas"]] for n in range(8)}
    baskets_of["smoker"] = [["nappies", "cigarettes", "bananas"]] * 20
    baskets_of |= {f"other{n}": [["bananas", f"item{n}", f"item{n + 1}"]] for n in range(200)}
    rows = [
        (user, item, "purchase", 10**9 + day * DAY)
        for user, own in baskets_of.items()
        for day, items in enumerate(own)
        for item in items
    ]
    dataset = prepared(rows, holds_out=False)
    sessions, evidence, exposure = baskets.bought_together(dataset)
    row = evidence[[nappies := dataset.item_ids.index("nappies")]]
    scores = baskets.complement_scores(row.data, np.array(nappies), row.indices, exposure)
    assert dataset.item_ids[row.indices[scores.argmax()]] == "wipes"
    assert [sessions[nappies, dataset.item_ids.index(x)] for x in ("wipes", "bananas")] == [8, 28]


def test_infer_writes_related_items_and_scores(model, ids, shop, shop_data, table, tmp_path):
    (path := tmp_path / "list.txt").write_text("\n".join(ids))
    together = table(f"--bought_with={path}", "--k=100")
    _, evidence, exposure = baskets.bought_together(shop_data)
    scores = baskets.complement_scores(evidence.data, *evidence.tocoo().coords, exposure)
    assert sorted(together.score) == pytest.approx(sorted(scores), abs=1e-3)
    for kind, written in (("bought_with", together), ("similar", table(f"--similar={path}"))):
        own = written[written.source == written.source[0]][:10]
        assert own[["item", "score"]].to_dict("records") == getattr(model, kind)(own.source[0])
    record = next(model.recommend_log(shop.log))
    path.write_text("user,item\n" + "".join(f"{record['user']},{item}\n" for item in ids[::9]))
    scored = table(f"--data={shop.log}", f"--score={path}").set_index("item").score.to_dict()
    assert scored == pytest.approx(model.score(record["history"], ids[::9]), abs=2e-4)


def test_a_product_of_vectors_is_a_new_items_score_but_for_a_constant(
    model, finished_run, log, shop, table
):
    users, items = model.user_vectors(log), model.item_vectors()
    history = log[log.user == users.user[0]].to_dict("records")
    scores = model.score(history, items.item)
    gaps = items.item.map(scores) - np.stack(items.vector) @ users.vector[0]
    stored, seen = read_model(finished_run / "export"), {event["item"] for event in history}
    ids = np.array([*[""] * stored.card.tokens.first_item, *stored.item_ids])
    near = stored.weights[stored_name("neighbours")][np.isin(ids, [*seen]), :NEIGHBOURS]
    counted = ids[np.append(near, stored.weights["counts/best_sellers"]).astype(int)]
    gaps = gaps[~items.item.isin([*seen, *counted])]
    assert len(gaps) > 50 and np.ptp(gaps) < 1e-3
    pairs = (table("--item_vectors"), items), (table(f"--data={shop.log}", "--user_vectors"), users)
    for written, expected in pairs:
        assert list(written) == list(expected)
        np.testing.assert_allclose(np.stack(written.vector), np.stack(expected.vector), atol=1e-5)


def test_flags_that_would_be_ignored_are_refused(finished_run, shop, tmp_path):
    flags = f"--model={finished_run}/export", f"--out={tmp_path}/out.csv"
    assert "Give --data" in refusal(infer, *flags, "--lists_only")
    assert "--k does not go with" in refusal(infer, *flags, "--item_vectors", "--k=3")
    flags += f"--data={shop.log}", f"--items={shop.catalogue}", "--lists_only"
    assert "no column 'shade'" in refusal(infer, *flags, "--where=shade=red")


def test_the_example_builds_its_three_pages(finished_run, shop, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/shop_rows.py"))
    flags = [f"--model={finished_run}/export", f"--data={shop.log}", f"--items={shop.catalogue}"]
    example["main"](flags)
    pages = re.split(r"(?m)^(?:HOME|PRODUCT|SEARCH)", capsys.readouterr().out)[1:]
    rows = [page.count("\n  ") for page in pages]
    assert rows[0] == 15 and rows[1] >= 5 and rows[2] == 5
