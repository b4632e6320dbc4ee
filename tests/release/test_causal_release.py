"""What commit 6567021 stored opens whole. `freeze.py` wrote the files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import compare_shown, evaluate, export, feedback, infer, memory, report, train
from recpilot_jax.data import prepare as preparing
from recpilot_jax.data.store import Dataset
from recpilot_jax.reports import rendering
from recpilot_jax.reports.memory import Memory
from tests import stand_ins
from tests.fixtures import contents, refusal
from tests.release.freeze import MODELS, REFIT, SPLITS, TRAIN, printed_by
from tests.release.sameness import assert_holds, assert_same_results, assert_same_weights, lines

FROZEN = "6567021"
RESUMED_AT = {
    "stopped_in_sl": "supervised stage after step 6",
    "stopped_in_grpo": "GRPO stage after step 4",
    "stopped_in_refit": "supervised stage after step 3",
}


def stored(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_an_export_gives_its_stored_records(released, model):
    infer.main([f"--model={model}", "--data=asked.csv", "--reasons", "--out=again.jsonl"])
    assert_holds(lines("again.jsonl"), lines(MODELS[model]), 1e-3)


def test_the_refit_gives_its_stored_lists(released):
    found = recpilot_jax.load("finished/final").top_items("asked.csv")
    expected = pd.read_csv("lists.csv", dtype={"item": str})
    assert_holds(found.to_dict("records"), expected.to_dict("records"), 1e-3)


def test_a_moved_export_still_refuses_a_test_that_it_learnt(released):
    shutil.move("finished/final", "elsewhere")
    log = pd.read_csv("asked.csv", dtype={"item": str})
    is_late = log.time > log.time.median()
    with pytest.raises(recpilot_jax.RecPilotError, match="was trained on"):
        recpilot_jax.load("elsewhere").evaluate(log[~is_late], log[is_late])


@pytest.mark.parametrize("folder", RESUMED_AT)
@pytest.mark.slow
def test_a_stopped_run_resumes_under_the_same_command(released, folder):
    printed = printed_by(train, [*TRAIN, REFIT, f"--run_dir={folder}"])
    assert f"Resuming the {RESUMED_AT[folder]}." in printed
    assert "Since the last command" not in printed
    assert_same_results(folder, stored("finished/results.json"))
    for model in ("export", "final"):
        assert_same_weights(f"{folder}/{model}", f"finished/{model}")


def test_a_finished_run_is_left_alone_under_its_command_and_under_its_own_config(released):
    before = contents(released / "finished")
    for flags in ([TRAIN[0], REFIT], ["--gin_file=finished/config.gin"]):
        assert "Nothing is left" in printed_by(train, [*flags, *TRAIN[1:], "--run_dir=finished"])
    assert contents(released / "finished") == before


def test_a_finished_run_reads_and_splits_a_dataframe_as_it_did(released):
    log, items = (
        pd.read_csv(name, dtype=str, keep_default_na=False) for name in ("log.csv", "items.csv")
    )
    before, settings = contents(released / "finished"), {"RunConfig.refit": True}
    recpilot_jax.fit(log, "finished", items=items, gin_files=["tiny.gin"], settings=settings)
    assert contents(released / "finished") == before


@pytest.mark.slow
def test_a_finished_run_is_tested_and_exported_again(released):
    results = stored("finished/results.json")
    evaluate.main(["--run_dir=finished"])
    assert_same_results("finished", results)
    export.main(["--run_dir=finished", "--out=again"])
    assert_same_weights("again", "finished/export")
    assert "new" in stored("again/items.json")


@pytest.mark.parametrize("folder", SPLITS)
def test_prepared_data_keeps_its_split_in_a_new_run(released, folder, stand_in_network):
    train.main([TRAIN[0], f"--data={folder}", "--run_dir=new", "--gin.GRPO_STEPS=0"])
    sessions = Dataset(Path(folder)).summary["sessions"]
    assert stored("new/results.json")["test_users"] == sessions["test"] > 0


def test_a_run_refuses_another_log(released):
    assert "other data" in refusal(train, TRAIN[0], "--data=asked.csv", "--run_dir=stopped_in_sl")


def test_a_shown_log_gives_its_stored_comparison(released):
    printed = printed_by(compare_shown, ["--shown=shown.jsonl", "--data=log.csv", "--json"])
    assert_holds(json.loads(printed), stored("compared.json"), 1e-9)


@pytest.mark.parametrize("records", ["records.jsonl", "records.parquet"])
def test_stored_records_give_a_report_each(released, records):
    report.main([f"--trajectories={records}", "--items=items.csv", "--out=again"])
    written = {stored(path)["user"] for path in Path("again").glob("*.json")}
    assert written == {record["user"] for record in lines("records.jsonl")}


def test_a_stored_report_opens_whole_and_as_a_page(released):
    reports = list(map(stored, Path("reports").glob("*.json")))
    assert len(reports) == 2
    for expected in reports:
        opened = Memory(Path("reports/memory.sqlite")).report(expected["id"])
        assert_holds(opened.model_dump(), expected, 1e-9)
        assert expected["items"][expected["top_pick"]["item"]]["title"] in rendering.as_html(opened)


def test_memory_keeps_its_rubric_experiences_reports_and_feedback(released):
    flag, expected = "--memory=reports/memory.sqlite", stored("remembered.json")
    assert expected["rubric"] and expected["experiences"]
    assert_holds(json.loads(printed_by(memory, [flag, "--show=made-up-0000"])), expected, 1e-9)
    bought = ["--user=made-up-0000", "--bought=0100", "--id=order-0100"]
    assert json.loads(printed_by(feedback, [flag, "--items=items.csv", *bought]))["repeated"]


def test_a_memory_among_the_pages_is_moved_out_and_still_used(released):
    flags = ["--trajectories=records.jsonl", "--items=items.csv", "--out=reports"]
    assert "would be published" in refusal(report, *flags, "--memory=reports/memory.sqlite")
    assert "Moved reports/memory.sqlite" in printed_by(report, flags)
    moved, expected, user = Path("reports.memory.sqlite"), stored("remembered.json"), "made-up-0000"
    assert not list(Path("reports").glob("memory*")) and moved.stat().st_mode & 0o777 == 0o600
    assert Memory(moved).show(user).rubric == expected["rubric"]
    assert any("have learnt" in page.read_text() for page in Path("reports").glob("*.html"))
    printed_by(memory, [f"--memory={moved}", f"--delete={user}"])
    assert {stored(path)["user"] for path in Path("reports").glob("*.json")} == {
        f"made-up-000{n}" for n in (1, 2, 3)
    }
    assert not list(Path("reports").glob(f"{user}*"))


@pytest.mark.parametrize("folder", SPLITS)
def test_a_stored_split_is_made_again_from_its_own_settings(released, folder):
    kept = Dataset(Path(folder))
    again = preparing.prepare(preparing.Source("log.csv", kept.format), Path("again"), kept.config)
    assert again.fingerprint == kept.fingerprint


def test_a_stored_export_is_served(released):
    flags = "serve", "--model=finished/final", "--port=0", "--lists_only", "--batch_sizes=1"
    record = lines("final_records.jsonl")[0]
    with subprocess.Popen(
        [sys.executable, "-m", "recpilot_jax", *flags], stdout=-1, text=True
    ) as service:
        try:
            url = next(line for line in service.stdout if "Listening" in line).split()[2][:-1]
            body = {"history": record["history"], "reasons": True}
            found = httpx.post(f"{url}/v1/recommend", json=body, timeout=60, trust_env=False).json()
        finally:
            service.kill()
    assert [x["item"] for x in found["candidates"]] == [x["item"] for x in record["candidates"]]


@pytest.mark.slow
def test_an_export_is_updated_by_counting_its_log_again(released):
    old = recpilot_jax.load("finished/export")
    with stand_ins.artefacts(real_rows=(0,)):
        found = recpilot_jax.update_model("finished/export", "log.csv", "updated")
    assert found["replaced"] and found["new_events"] and found["new_embeddings"] >= 0
    before, after = (model.top_items("asked.csv") for model in (old, recpilot_jax.load("updated")))
    assert 0.5 < len(before.merge(after, on=["user", "item"])) / len(before) < 1


def test_a_user_is_forgotten_in_every_stored_file(released):
    user = "made-up-0000"
    found = recpilot_jax.forget_user(user, ["."])
    holders = {x.name for x in Path().rglob("*") if x.is_file() and user.encode() in x.read_bytes()}
    printed = "remembered.json"  # A shell saved it, from `memory --show`.
    assert holders == {*found["left"]} == {"log.csv", "asked.csv", printed}
    assert "hashed purchases" in {erased["what"] for erased in found["erased"]}
