import json
import shutil
import stat

import numpy as np
import pandas as pd

import recpilot_jax
from recpilot_jax import evaluate, forget, infer, report, train
from recpilot_jax.data import store
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.prepare import Source, prepare
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.store import Dataset
from recpilot_jax.forgetting import tables
from recpilot_jax.model.bundle import load_arrays
from recpilot_jax.model.learnt import without_user
from recpilot_jax.serving.histories.store import HistoryStore, Write
from recpilot_jax.serving.shown_log import ShownLog
from tests.fixtures import contents, refusal


def by_user(dataset):
    """Each user's events in both orders, with their sessions' roles, read through the spans."""
    found = {}
    for session, user in enumerate(dataset.user.tolist()):
        for view in (dataset, dataset.in_order()):
            (start,), (end,) = view.span(np.array([session]))
            assert (view.timeline.session[start:end] == session).all()
            rows = slice(view.history_span(np.array([session]))[0][0], end)
            own = [x[rows].tolist() for x in view.timeline[:4]], dataset.role[session]
            found.setdefault(dataset.user_ids[user], []).append((user, own))
        found[dataset.user_ids[user]].append(view.clickstream.features[start:end].tolist())
    known = np.flatnonzero(dataset.timeline.item < dataset.tokens.num_items)
    np.testing.assert_array_equal(dataset.timeline.known, known)
    return found


def test_prepared_data_loses_the_user_and_nothing_else(shop, tmp_path):
    log = pd.read_csv(shop.log, dtype=str).assign(device=lambda rows: rows.time.str[-1])
    source, folder = Source(log, LogFormat(features=("device",))), tmp_path / "data"
    expected = by_user(prepare(source, folder, DataConfig(min_item_events=3)))
    for user in np.array([*expected])[[7, 0, -1, 8]].tolist():
        (erased,) = recpilot_jax.forget_user(user, [tmp_path])["erased"]
        assert erased["count"] == (log.user == user).sum()
        del expected[user]
        assert by_user(Dataset(folder)) == expected
    assert {file.name for file in folder.iterdir()} <= store.FILES


def test_lines_that_a_service_adds_meanwhile_are_kept(tmp_path, monkeypatch):
    shown, answer = (
        ShownLog(path := tmp_path / "shown"),
        {"id": "1", "model": "m", "candidates": []},
    )
    for user in ("ann", 'an"n', "anna", "ann"):
        shown.write("recommend", user, answer)
    path.chmod(0o640)
    with path.open("a") as opened_before:
        line = json.dumps({"user": "late"})
        monkeypatch.setattr(
            tables.time, "sleep", lambda _: print(line, file=opened_before, flush=True)
        )
        assert recpilot_jax.forget_user("ann", [path])["erased"][0]["count"] == 2
    assert [json.loads(x)["user"] for x in path.read_text().splitlines()] == [
        'an"n',
        "anna",
        "late",
    ]
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_histories_are_erased_in_either_store(store_address):
    histories, event = HistoryStore(store_address), [1, 0, "click", "tea", ""]
    histories.write([Write("add", user, [event]) for user in ("ann", "bo")])
    assert recpilot_jax.forget_user("ann", [store_address])["erased"][0]["count"] == 1
    assert histories.read(["ann", "bo"]) == [[], [event]]


def test_a_file_that_is_not_ours_is_never_changed(tmp_path, capsys):
    (log := tmp_path / "log.csv").write_text("user,item,action,time\nann,tea,click,1\n")
    (tmp_path / "other.csv").write_text("user,item\nanna,tea\n")
    (lists := tmp_path / "lists.csv").write_text("user,item,score,rank\nann,tea,0,1\nbo,tea,0,1\n")
    before = contents(tmp_path)
    assert "none of the files" in refusal(forget, "--user=ann", lists, log)
    assert "There is no" in refusal(forget, "--user=ann", lists, tmp_path / "typo")
    assert "the user's id" in refusal(forget, "--user= ", lists)
    assert contents(tmp_path) == before
    forget.main(["--user=ann", str(tmp_path)])
    assert capsys.readouterr().out.splitlines() == [
        f"Erased from {lists}: rows, 1.",
        f"Not changed, though it has the id: {log}. Edit or delete it yourself.",
    ]
    assert lists.read_text() == "user,item,score,rank\nbo,tea,0,1\n"


def test_links_are_followed_and_a_table_that_only_resembles_ours_is_left(tmp_path):
    (folder := tmp_path / "searched").mkdir()
    (folder / "orders.csv").write_text("order,user,status,version\n7,3,paid,1\n")
    (folder / "accounts.jsonl").write_text('{"version": 1, "user": "7", "status": "gold"}\n')
    (lists := tmp_path / "lists.csv").write_text("user,item,score,rank\n7,tea,0,1\n")
    for name, target in {"lists.csv": lists, "back": folder, "loop": "loop", "lost": "x"}.items():
        (folder / name).symlink_to(target)
    found = recpilot_jax.forget_user("7", [folder])
    assert found["erased"] == [{"path": str(lists), "what": "rows", "count": 1}]
    assert len(found["left"]) == 2 and (folder / "lists.csv").is_symlink()


def test_no_file_that_we_wrote_has_the_user_afterwards(run_copy, tiny_flags, shop, tmp_path):
    page = (run_copy / "summary.html").read_text()
    user = page.split("<h3>User ")[1].partition("<")[0]
    log = pd.read_csv(shop.log, dtype=str)
    few = log[log.user.isin([user, *log.user.unique()[-2:]])]
    few.to_csv(path := tmp_path.parent / f"{tmp_path.name}.csv", index=False)
    flags = [f"--model={run_copy}/export", f"--data={path}"]
    for name in ("records.jsonl", "records.parquet", "lists.csv", "lists.parquet", "lists.jsonl"):
        infer.main([*flags, f"--out={tmp_path / name}", *["--lists_only"] * ("lists" in name)])
    pages = f"--trajectories={tmp_path}/records.jsonl", f"--items={shop.catalogue}"
    report.main([*pages, f"--out={tmp_path}/reports"])
    reports, items = len([*(tmp_path / "reports").iterdir()]), Dataset(run_copy / "data").item_ids
    (record,) = (run_copy / "learnt").iterdir()
    hashes = load_arrays(record)["purchases"]
    others = without_user(hashes, user, items)
    assert len(others) < len(hashes)

    found = recpilot_jax.forget_user(user, [tmp_path])
    assert not found["left"] and found["models"] == [str(run_copy / "export")]
    for file in filter(lambda file: file.is_file(), tmp_path.rglob("*")):
        assert user.encode() not in file.read_bytes(), file
    for file in tmp_path.glob("*.parquet"):
        assert {*pd.read_parquet(file).user} == {*few.user} - {user}
    assert 0 < len([*(tmp_path / "reports").iterdir()]) < reports
    np.testing.assert_array_equal(load_arrays(record)["purchases"], others)
    assert (run_copy / "summary.html").read_text().count("<h3>User") == page.count("<h3>User") - 1
    assert not recpilot_jax.forget_user(user, [tmp_path])["erased"]

    shutil.rmtree(run_copy / "export")
    train.main([*tiny_flags, f"--run_dir={run_copy}"])
    evaluate.main([f"--run_dir={run_copy}"])
    assert user not in (run_copy / "data/users.json").read_text()
