"""The export of a trained run, through `infer` and through Python."""

import importlib.resources
import json
import random
import subprocess
import sys

import jax
import jsonschema
import numpy as np
import pytest

import recpilot_jax
from recpilot_jax import infer
from recpilot_jax.data.split import Role
from recpilot_jax.run.folder import load_run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.training.selection import chosen_stage
from tests.fixtures import DAY, refusal
from tests.model.answers import but_for_rounding

SCHEMA = importlib.resources.files("recpilot_jax.serving") / "trajectory.schema.json"


def test_infer_writes_a_valid_record_for_each_user(finished_run, shop, histories, model, tmp_path):
    out = tmp_path / "records.jsonl"
    infer.main([f"--model={finished_run}/export", f"--data={shop.log}", f"--out={out}"])
    records = [json.loads(line) for line in out.read_text().splitlines()]
    assert records == model.recommend_many(dict(sorted(histories.items())))
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    for record in records:
        validator.validate(record)
        assert record["history"] == histories[record["user"]]
        scores = [candidate["score"] for candidate in record["candidates"]]
        assert (
            len({c["item"] for c in record["candidates"]}) == 10 and scores == sorted(scores)[::-1]
        )
        assert all(t["steps"][-1]["action"] == "purchase" for t in record["trajectories"])


def test_the_export_ranks_as_the_tested_checkpoint_did(finished_run, histories, tested_model):
    run = load_run(finished_run)
    data, (progress, _, best), sessions = (
        run.dataset,
        run.trained(),
        run.dataset.sessions(Role.TEST),
    )
    (evaluator := Evaluator(run)).rescore(progress, best)
    tested = evaluator.ranker.rank(best[chosen_stage(run, progress)], sessions)
    users, days = data.user[sessions], data.timeline.day[data.span(sessions)[0]]
    earlier = {
        user: [event for event in histories[data.user_ids[user]] if event["time"] < day * DAY]
        for user, day in zip(users, days.tolist(), strict=True)
    }
    served = [[c["item"] for c in r["candidates"]] for r in tested_model.recommend_many(earlier)]
    assert served == np.array(data.item_ids)[tested].tolist()


def test_an_answer_depends_on_the_history_alone(histories, model):
    together = model.recommend_many(histories)
    for record in together[::13]:
        shuffled = random.Random(0).sample(record["history"], len(record["history"]))
        assert model.recommend(shuffled, "never seen") == but_for_rounding(record) | {
            "user": "never seen"
        }


def test_unknown_items_are_reported_and_an_empty_history_is_answered(
    finished_run, model, tmp_path, capsys
):
    ids = ["007", "7", "NA", "12345678901234567890"]
    log, out = tmp_path / "log.csv", tmp_path / "out.jsonl"
    rows = [f"007,{item},click,{1511544070 + n}\n" for n, item in enumerate(ids * 2)]
    log.write_text("user,item,action,time\n" + "".join(rows) + "u,0105,click,1511544070\n")
    infer.main([f"--model={finished_run}/export", f"--data={log}", f"--out={out}"])
    assert "Unknown items: 4, in 8 events" in capsys.readouterr().out
    record, empty = json.loads(out.read_text().splitlines()[0]), model.recommend([])
    assert record["user"] == "007" and record["unknown_items"] == sorted(ids)
    assert [event["item"] for event in record["history"]] == ids * 2
    assert record["candidates"] == empty["candidates"] and len(empty["candidates"]) == 10
    assert model.recommend_many({}) == []


def test_bad_input_is_named_and_the_earlier_output_stays(finished_run, model, tmp_path):
    log, out = tmp_path / "log.csv", tmp_path / "out.jsonl"
    log.write_text("user,item,action,time\nu,a,wave,1\n")
    out.write_text(earlier := json.dumps(model.recommend([])))
    flags = [f"--model={finished_run}/export", f"--data={log}", f"--out={out}"]
    assert "unknown action 'wave'" in refusal(infer, *flags)
    assert "not an exported model" in refusal(infer, *flags, f"--model={finished_run}")
    assert "would overwrite the log" in refusal(infer, *flags, f"--out={log}")
    assert out.read_text() == earlier
    with pytest.raises(recpilot_jax.RecPilotError, match="event 1: the time is missing"):
        model.recommend([{"item": "a", "action": "click"}])


def test_it_loads_without_the_learner_flax_or_gin(finished_run):
    script = f"""
import sys, recpilot_jax
assert "jax" not in sys.modules
print(len(recpilot_jax.load({str(finished_run / "export")!r}).recommend([])["candidates"]))
print({{"flax", "gin", "optax", "orbax", "recpilot_jax.learner"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "10\nset()\n"


def test_the_artefact_is_for_three_platforms_and_can_be_rebuilt(run_copy, histories, model, caplog):
    artefact = run_copy / "export/explore.jaxexport"
    exported = jax.export.deserialize(bytearray(artefact.read_bytes()))
    assert exported.platforms == ("cpu", "cuda", "tpu")
    artefact.write_bytes(b"from a JAX of long ago")
    rebuilt = recpilot_jax.load(run_copy / "export")
    assert rebuilt.recommend_many(histories) == model.recommend_many(histories)
    assert "rebuilt" in caplog.text


@pytest.mark.parametrize("name", ["weights.safetensors", "items.json", "config.json"])
def test_a_damaged_export_is_an_error(run_copy, name):
    path = run_copy / "export" / name
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(recpilot_jax.RecPilotError, match="damaged"):
        recpilot_jax.load(run_copy / "export")
