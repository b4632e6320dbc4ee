"""Lists with no sessions, from `infer --lists_only` and from Python."""

import duckdb
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import infer
from recpilot_jax.model import log_lists, programs, user_histories
from recpilot_jax.policy.config import PolicyConfig
from tests.fixtures import refusal

IDS = {"user": str, "item": str}


def pairs(record):
    return [(c["item"], pytest.approx(c["score"], abs=2e-4)) for c in record["candidates"]]


def write(run, log, out, *flags):
    infer.main([f"--model={run}/export", f"--data={log}", f"--out={out}", "--lists_only", *flags])
    return duckdb.sql(f"FROM '{out}'").df().astype(IDS)


@pytest.mark.parametrize("denied", ["deny_bought", "deny_seen"])
def test_in_groups_of_any_length_they_are_the_records_candidates(model, shop, denied, monkeypatch):
    monkeypatch.setattr(user_histories, "LENGTHS", (16, 4096))
    monkeypatch.setattr(log_lists, "CPU_ROWS", 40)
    monkeypatch.setattr(log_lists, "CALLS_IN_A_GROUP", 1)
    log = pd.read_csv(shop.log, dtype=IDS)
    log = log[log.groupby("user").cumcount() <= log.groupby("user").ngroup()]
    filters = {denied: True, "deny": log.item[:9].tolist(), "in_session": True}
    lists = model.top_items(log, **filters).groupby("user")
    for record, (user, own) in zip(model.recommend_log(log, **filters), lists, strict=True):
        assert (user, list(zip(own.item, own.score, strict=True))) == (
            record["user"],
            pairs(record),
        )


def test_a_record_can_be_a_list_alone(model, histories):
    history = next(iter(histories.values()))
    whole, alone = model.recommend(history), model.recommend(history, lists_only=True)
    assert alone["candidates"] == [{"item": item, "score": score} for item, score in pairs(whole)]
    assert alone | {"candidates": []} == whole | {"candidates": [], "trajectories": []}


def test_the_parts_add_up_to_the_table_in_any_format(finished_run, model, shop, tmp_path):
    files = [tmp_path / f"lists.{suffix}" for suffix in ("parquet", "jsonl", "csv")]
    for part, out in enumerate(files, 1):
        write(finished_run, shop.log, out, f"--part={part}/3")
    parts = [
        duckdb.sql(f"FROM '{files[0]}'").df(),
        pd.read_json(files[1], lines=True, dtype=IDS),
        pd.read_csv(files[2], dtype=IDS),
    ]
    whole = pd.concat(parts).sort_values("user", kind="stable", ignore_index=True)
    expected = model.top_items(shop.log)
    pd.testing.assert_frame_equal(whole, expected, check_dtype=False, atol=2e-4)
    assert min(map(len, parts)) > 100
    assert write(finished_run, shop.log, files[0], "--part=1/999999").empty


def test_it_counts_what_it_could_not_read_and_keeps_ids_text(
    finished_run, tmp_path, capsys, caplog
):
    log = tmp_path / "log.csv"
    log.write_text("user,item,action,time\n=1+1,new,click,1511544070\n-7,new,cart,1511544070\n")
    log.write_text(f"{log.read_text()}u,0105,click,1511544070\n")
    assert set(write(finished_run, log, tmp_path / "out.csv").user) == {"'=1+1", "-7", "u"}
    assert "Unknown items: 1, in 2 events" in (said := capsys.readouterr().out)
    assert "new visitors: 2" in said and "apostrophe: 1" in caplog.text


def test_what_lists_alone_cannot_do_is_refused(finished_run, shop, tmp_path):
    flags = f"--model={finished_run}/export", f"--data={shop.log}", "--lists_only"
    assert "must end in .parquet" in refusal(infer, *flags, f"--out={tmp_path}/lists.xlsx")
    with_reports = f"--out={tmp_path}/lists.csv", "--report_url=http://127.0.0.1:1"
    assert "needs sessions" in refusal(infer, *flags, *with_reports)


@pytest.mark.slow
def test_an_accelerator_builds_programs_in_bfloat16(finished_run, model, histories, monkeypatch):
    history = next(iter(histories.values()))
    exact = {c["item"]: c["score"] for c in model.recommend(history, k=30)["candidates"]}
    monkeypatch.setattr(programs, "_platform", lambda: "gpu")
    assert programs.batch_sizes(PolicyConfig()) == [1, 4, 16, 128]
    assert programs.batch_sizes(PolicyConfig(width=1024, history_length=4096)) == [1, 4, 16]
    loaded = recpilot_jax.load(finished_run / "export")
    for lists_only in (False, True):
        found = loaded.recommend(history, k=3, lists_only=lists_only)["candidates"]
        assert 1e-4 < max(abs(c["score"] - exact[c["item"]]) for c in found) < 0.3
