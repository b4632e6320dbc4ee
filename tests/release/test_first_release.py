"""What version 1 of each format holds opens whole. The first release wrote the files in `v1`."""

import json
from pathlib import Path

import pytest
from flax import traverse_util

import recpilot_jax
from recpilot_jax import evaluate, export, feedback, infer, memory, prepare, report, train
from recpilot_jax.data.store import CLICKSTREAM_ARRAYS
from recpilot_jax.reports import rendering
from recpilot_jax.reports.memory import Memory
from tests import stand_ins
from tests.fixtures import contents, refusal
from tests.release.freeze import TRAIN, printed_by
from tests.release.sameness import assert_holds, assert_same_results, assert_same_weights, lines

FROZEN = "v1"
EXPORTS = {"finished/export": "records.jsonl", "paper_export": "paper_records.jsonl"}


@pytest.fixture
def results(released):
    return json.loads(Path("finished/results.json").read_text())


def test_the_same_log_is_prepared_to_the_same_bytes_under_the_papers_split(released):
    prepare.main([*TRAIN, "--gin_file=data/last_purchase.gin", "--out=again"])
    found, stored = contents(released / "again"), contents(released / "prepared")
    assert {str(name) for name in found.keys() - stored.keys()} == {
        f"{name}.npy" for name in CLICKSTREAM_ARRAYS
    }
    # The catalogue names the DuckDB that wrote it, and the other two have further fields.
    differing = {str(name) for name in stored if found[name] != stored[name]}
    assert differing <= {"catalogue.parquet", "summary.json", "dataset.json"}
    for name, changed in (("summary", [("title_lines", "why")]), ("dataset", [("source",)])):
        now, then = (
            traverse_util.flatten_dict(json.loads(Path(folder, f"{name}.json").read_text()))
            for folder in ("again", "prepared")
        )
        assert [path[-2:] for path in then if now[path] != then[path]] == changed


@pytest.mark.slow
def test_prepared_data_trains_to_the_stored_model(results):
    train.main(
        [TRAIN[0], "--data=prepared", "--run_dir=again", "--gin.PolicyConfig.network='copy'"]
    )
    assert_same_weights("again/export", "finished/export")
    assert_same_results("again", results)


@pytest.mark.parametrize(
    ("model", "network"), [("finished/export", "copy"), ("paper_export", "paper")]
)
@pytest.mark.slow
def test_a_run_from_an_export_takes_its_network_and_sizes(released, model, network):
    flags = ["--gin_file=grpo.gin", "--gin.MIN_ITEM_EVENTS=2", *TRAIN[1:], f"--init_from={model}"]
    flags += [
        "--run_dir=next",
        "--gin.SL_STEPS=1",
        "--gin.GRPO_STEPS=0",
        "--gin.RunConfig.kernels='xla'",
    ]
    with stand_ins.training(), stand_ins.artefacts():
        train.main(flags)
        assert "Nothing is left to do" in printed_by(train, flags)
    policy = json.loads(Path("next/export/config.json").read_text())["policy"]
    assert (policy["network"], policy["width"]) == (network, 16)
    assert not Path("next/final").exists()
    explicit = "--run_dir=other", "--gin_file=models/causal.gin"
    assert "cannot warm-start" in refusal(train, *flags, *explicit)


@pytest.mark.slow
def test_prepared_data_trains_the_causal_network_without_a_clickstream(released, stand_in_network):
    train.main([TRAIN[0], "--data=prepared", "--run_dir=new", "--gin.GRPO_STEPS=0"])
    assert json.loads(Path("new/final/config.json").read_text())["policy"]["network"] == "causal"


@pytest.mark.parametrize("flag", ["--in_session", "--now=2026-01-01"])
def test_an_export_says_that_it_cannot_follow_a_live_session(released, flag):
    message = refusal(infer, "--model=finished/export", "--data=asked.csv", "--out=a.jsonl", flag)
    assert "needs a network that" in message and "the copy one does not" in message


@pytest.mark.parametrize("folder", ["stopped_in_sl", "stopped_in_grpo"])
@pytest.mark.slow
def test_a_stopped_run_resumes_under_the_same_command(results, folder, capsys):
    train.main([*TRAIN, f"--run_dir={folder}"])
    stage, step = ("supervised", 6) if folder == "stopped_in_sl" else ("GRPO", 4)
    printed = capsys.readouterr().out
    assert f"Resuming the {stage} stage after step {step}." in printed
    assert "Since the last command" not in printed
    assert_same_weights(f"{folder}/export", "finished/export")
    assert_same_results(folder, results)
    stored = [
        {name: value for name, value in row.items() if "second" not in name}
        for row in lines("finished/metrics.jsonl")
    ]
    assert_holds(lines(f"{folder}/metrics.jsonl"), stored, 2e-3)


def test_a_finished_run_is_left_alone_under_its_command_and_under_its_own_config(released, capsys):
    before = contents(released / "finished")
    for gin_file in (TRAIN[0], "--gin_file=finished/config.gin"):
        train.main([gin_file, *TRAIN[1:], "--run_dir=finished"])
        printed = capsys.readouterr().out
        assert "Nothing is left to do" in printed and "item-kNN" in printed
    assert contents(released / "finished") == before


@pytest.mark.slow
def test_a_finished_run_is_tested_and_exported_again(results):
    evaluate.main(["--run_dir=finished"])
    assert_same_results("finished", results)
    export.main(["--run_dir=finished", "--out=again"])
    assert_same_weights("again", "finished/export")
    assert "new" in json.loads(Path("again/items.json").read_text())


@pytest.mark.parametrize("model", EXPORTS)
def test_an_export_gives_its_stored_answers(released, model):
    infer.main([f"--model={model}", "--data=asked.csv", "--out=again.jsonl"])
    assert_holds(lines("again.jsonl"), lines(EXPORTS[model]), 1e-3)


@pytest.mark.parametrize("model", EXPORTS)
@pytest.mark.slow
def test_an_export_gives_its_stored_answers_without_its_artefacts(released, model, caplog):
    for artefact in list(Path(model).glob("*.jaxexport")):
        artefact.unlink()
    records = list(recpilot_jax.load(model).recommend_log("asked.csv"))
    assert "being rebuilt" in caplog.text
    assert_holds(records, lines(EXPORTS[model]), 1e-3)


@pytest.mark.parametrize("records", ["records.jsonl", "records.parquet"])
def test_stored_records_give_reports_with_the_stored_fields(released, records):
    report.main([f"--trajectories={records}", "--items=items.csv", "--out=again"])
    stored = list(Path("reports").glob("*.json"))
    assert len(stored) == 2
    for path in stored:
        expected = json.loads(path.read_text())
        found = json.loads(Path("again", f"{expected['record']}.json").read_text())
        assert (found["user"], found["record"]) == (expected["user"], expected["record"])
        assert found.keys() >= expected.keys()
        filled = {name: value for name, value in expected.items() if found[name] != []}
        assert fields(found) >= fields(filled)


def fields(value, path=""):
    """Returns the paths of a report's fields, but for those that are named by the catalogue."""
    if isinstance(value, list):
        return {own for part in value for own in fields(part, path)}
    is_table = isinstance(value, dict) and not path.endswith(("items", "ratings"))
    parts = value.items() if is_table and path not in ("/aspects", "/path") else ()
    return {path, *(own for name, part in parts for own in fields(part, f"{path}/{name}"))}


def test_a_stored_report_opens_whole_and_as_a_page(released):
    for path in Path("reports").glob("*.json"):
        stored = json.loads(path.read_text())
        opened = Memory(Path("reports/memory.sqlite")).report(stored["id"])
        assert_holds(opened.model_dump(), stored, 1e-9)
        for page in (rendering.as_html(opened), rendering.as_markdown(opened)):
            assert all(stored["items"][row["item"]]["title"] in page for row in stored["ranking"])


def test_memory_keeps_its_rubric_experiences_reports_and_feedback(released, capsys):
    stored, flag = json.loads(Path("remembered.json").read_text()), "--memory=reports/memory.sqlite"
    assert stored["rubric"] and stored["experiences"]
    memory.main([flag, "--show=made-up-0000"])
    assert_holds(json.loads(capsys.readouterr().out), stored, 1e-9)

    item = lines("records.jsonl")[0]["candidates"][0]["item"]
    bought = ["--user=made-up-0000", f"--bought={item}", f"--id=order-{item}"]
    feedback.main([flag, "--items=items.csv", *bought])
    assert json.loads(capsys.readouterr().out)["repeated"]
