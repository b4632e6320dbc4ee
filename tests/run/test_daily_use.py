"""Training on everything, carrying a model on, and adding items to an export."""

import csv
import json
import shutil

import numpy as np
import pytest

import recpilot_jax
from recpilot_jax import add_items, evaluate, train
from recpilot_jax.model.bundle import TABLE, read_model
from recpilot_jax.model.new_items import with_rows
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.setup.initial_weights import InitialWeights
from tests.fixtures import DAY, contents, refusal

pytestmark = pytest.mark.slow

GONE = 3


def rows_of(model):
    return dict(zip(model.item_ids, model.weights[TABLE][8:], strict=False))


def only_listed(run):
    dataset = load_run(run).dataset
    return sorted(dataset.catalogue().keys() - set(dataset.item_ids))


@pytest.fixture(scope="module")
def next_day(tiny_flags, shop, finished_run, tmp_path_factory):
    """Its log has a new item and a listed one's first sales, and has lost a few earlier items."""
    folder, gone = tmp_path_factory.mktemp("next"), load_run(finished_run).dataset.item_ids[:GONE]
    header, *rows = csv.reader(shop.log.read_text().splitlines())
    last = max(int(row[3]) for row in rows)
    rows = [row for row in rows if row[1] not in gone]
    users, sold = sorted({row[0] for row in rows})[:9], ("fresh", only_listed(finished_run)[0])
    rows += [[user, item, "purchase", last + DAY] for user in users for item in sold]
    (folder / "log.csv").write_text("".join(",".join(map(str, r)) + "\n" for r in [header, *rows]))
    flags = [*tiny_flags, "--gin_file=data/everything.gin", f"--data={folder}/log.csv"]
    flags.append("--unlisted_items=keep")
    flags += [f"--run_dir={folder}/run", "--gin.SL_STEPS=2", "--gin.GRPO_STEPS=0"]
    train.main([*flags, f"--init_from={finished_run}/export"])
    return folder / "run", flags


def test_with_nothing_held_out_the_last_checkpoint_is_exported_untested(next_day, capsys):
    run = load_run(next_day[0])
    assert not run.dataset.role.any()
    results = json.loads((run.folder / "results.json").read_text())
    assert results["test"] == {} and results["validation"] == {"sl": {"step": 2, "ndcg@10": None}}
    assert "has not been tested" in (run.folder / "summary.html").read_text()
    evaluate.main([f"--run_dir={run.folder}"])
    assert "has not been tested" in " ".join(capsys.readouterr().out.split())


def test_a_model_is_carried_on_by_item_id_and_loses_no_item(next_day, finished_run):
    old, new = (read_model(folder / "export") for folder in (finished_run, next_day[0]))
    start, ids = InitialWeights.read(next_day[0]), load_run(next_day[0]).dataset.item_ids
    before, after, described = rows_of(old), rows_of(new), only_listed(finished_run)
    assert "fresh" in after.keys() - before.keys() and before.keys() < after.keys()
    for name in (x for x in old.weights if x != TABLE and not x.startswith("counts/")):
        np.testing.assert_array_equal(start.weights[name], old.weights[name])
    trained = old.item_ids[: old.card.num_items - old.card.described_items]
    first = dict(zip(ids, start.weights[TABLE][8:], strict=False))
    shared = [(i, row) for i, row in first.items() if i in trained]
    assert not np.allclose(first[described[0]][DIRECTION], before[described[0]][DIRECTION])
    assert not set(described) & set(start.carried_ids)
    assert [item for item, _ in shared] != old.item_ids[: len(shared)]
    for item, row in [*shared, *((item, after[item]) for item in old.item_ids[:GONE])]:
        np.testing.assert_array_equal(row[DIRECTION], before[item][DIRECTION])
    event = {"item": "fresh", "action": "click", "time": 0}
    assert not recpilot_jax.load(next_day[0] / "export").recommend([event])["unknown_items"]


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_start_that_learnt_the_test_is_counted_first(
    tiny_flags, next_day, finished_run, tmp_path, capsys, is_moved
):
    start = next_day[0] / "export"
    start = shutil.copytree(start, tmp_path / "moved") if is_moved else start
    flags = [*tiny_flags, "--gin.SL_STEPS=2", "--gin.GRPO_STEPS=0"]
    train.main([*flags, f"--run_dir={tmp_path}/run", f"--init_from={start}"])
    count = json.loads((tmp_path / "run/results.json").read_text())["learnt_before"]
    assert count["exact"] != is_moved and count["of"] >= count["purchases"] > 0.8 * count["of"]
    said = f"trained on {'up to ' * is_moved}{count['purchases']} of the test"
    printed, page = capsys.readouterr().out, (tmp_path / "run/summary.html").read_text()
    assert printed.index(said) < printed.index("Training in") and page.index(said) < page.index(
        "<h2"
    )
    train.main([*flags, f"--run_dir={tmp_path}/fair", f"--init_from={finished_run}/export"])
    assert "started from" not in capsys.readouterr().out


def test_the_earlier_model_may_be_named_another_way(next_day, finished_run, capsys):
    train.main([*next_day[1], f"--init_from={finished_run}/./export/"])
    assert "Nothing is left to do" in capsys.readouterr().out


def test_data_prepared_with_a_split_cannot_train_on_everything(shop_data, tmp_path):
    flags = ["--gin_file=grpo.gin", "--gin_file=data/everything.gin", f"--run_dir={tmp_path}"]
    assert "holds sessions out" in refusal(train, *flags, f"--data={shop_data.folder}")


def test_a_model_that_does_not_fit_is_refused(next_day, finished_run, tmp_path):
    folder, flags = next_day
    assert "did not start from" in refusal(train, *flags, f"--init_from={folder}/export")
    flags = [*flags, f"--run_dir={tmp_path}/run", f"--init_from={finished_run}/export"]
    assert "width was 16 and is now 32" in refusal(train, *flags, "--gin.PolicyConfig.width=32")
    assert "not an exported model" in refusal(train, *flags, f"--init_from={finished_run}")
    assert "give --items again" in refusal(train, *(f for f in flags if "items" not in f))
    assert not (tmp_path / "run").exists()


def test_many_added_rows_share_a_tenth_of_the_popularity(finished_run):
    model = read_model(finished_run / "export")
    rows = model.weights[TABLE][8:]
    added = with_rows(model, [f"new {n}" for n in range(len(rows))], rows).weights[TABLE]
    totals = np.exp(added[8:, POPULARITY]).reshape(2, -1).sum(-1)
    assert totals[1] / totals[0] == pytest.approx(0.1, rel=1e-4)


def test_every_listed_item_can_be_ranked_however_few_events_it_has(finished_run, model, catalogue):
    dataset = load_run(finished_run).dataset
    assert only_listed(finished_run) and len(dataset.item_ids) > dataset.tokens.num_items
    assert min(model.score([], catalogue).values()) > -25


def test_added_items_are_recommended_and_the_others_keep_their_rows(
    finished_run, shop, tmp_path, capsys
):
    header, *rows = csv.reader(shop.catalogue.read_text().splitlines())
    with (tmp_path / "new.csv").open("w") as file:
        csv.writer(file).writerows([header, *([f"new {r[0]}", *r[1:]] for r in rows[::40])])
    flags = [f"--items={tmp_path}/new.csv", f"--out={tmp_path}/grown"]
    add_items.main([f"--model={finished_run}/export", *flags])
    assert f"Added {len(rows[::40])} items" in capsys.readouterr().out

    old, new = read_model(finished_run / "export"), read_model(tmp_path / "grown")
    np.testing.assert_array_equal(new.weights[TABLE][: old.card.tokens.size], old.weights[TABLE])
    assert set(old.item_ids) < set(new.item_ids)
    item = f"new {rows[0][0]}"
    record = recpilot_jax.load(tmp_path / "grown").recommend(
        [{"item": item, "action": "cart", "time": 0}]
    )
    assert item in [candidate["item"] for candidate in record["candidates"]]

    add_items.main([f"--model={tmp_path}/grown", *flags])
    assert "Added 0 items" in capsys.readouterr().out
    np.testing.assert_array_equal(read_model(tmp_path / "grown").weights[TABLE], new.weights[TABLE])


def test_items_added_in_place_outlast_another_export(tiny_flags, run_copy, tmp_path):
    model, items = run_copy / "export", tmp_path / "items.csv"
    for item in ("first", "second"):
        items.write_text(f"item,title\n{item},A kettle\n")
        add_items.main([f"--model={model}", f"--out={model}", f"--items={items}"])
    train.main([*tiny_flags, f"--run_dir={run_copy}", "--gin.CandidateConfig.k=5"])
    again = read_model(model)
    assert again.card.candidates.k == 5
    assert {"first", "second"} == again.added.keys() < rows_of(again).keys()


def test_a_bad_catalogue_or_a_model_with_no_text_changes_nothing(run_copy, tmp_path):
    model, items = run_copy / "export", tmp_path / "items.csv"
    flags, before = [f"--model={model}", f"--out={model}", f"--items={items}"], contents(model)
    items.write_text("item,title\n1,a\n1,b\n")
    assert "line 3" in refusal(add_items, *flags)
    items.write_text("item,title\n105,a\nnew,b\n")
    assert "no '105', but has '0105'" in refusal(add_items, *flags)
    items.write_text("sku,name\n1,a\n")
    assert "--item_columns" in refusal(add_items, *flags)
    assert contents(model) == before
    (model / "pieces.model").write_bytes(b"cut off")
    assert "is damaged" in refusal(add_items, *flags)
    (model / "pieces.model").unlink()
    assert "Train the default network with --items" in refusal(add_items, *flags)
