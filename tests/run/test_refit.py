"""The refit on all sessions, and the record of what an export learnt from."""

import json

import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import RecPilotError, train
from recpilot_jax.evaluation.stored_ranks import StoredRanks
from recpilot_jax.model.bundle import read_model
from tests.fixtures import DAY, contents, held_out, visitors
from tests.run.sameness import assert_same_run
from tests.run.test_resuming import terminate_after

pytestmark = pytest.mark.slow

REFIT = "--gin.RunConfig.refit=True"


def card_of(folder):
    return read_model(folder).card


@pytest.fixture
def refitted(tiny_flags, stand_in_copy):
    train.main([*tiny_flags, f"--run_dir={stand_in_copy}", REFIT])
    return stand_in_copy


def test_the_refit_learns_from_every_session_and_changes_nothing_that_was_tested(
    tiny_flags, refitted, stand_in_run, capsys
):
    tested, final = card_of(refitted / "export"), card_of(refitted / "final")
    sessions = json.loads((refitted / "data/summary.json").read_text())["sessions"]
    assert (tested.learnt_from.all_sessions, tested.learnt_from.sessions) == (
        False,
        sessions["train"],
    )
    assert (final.learnt_from.all_sessions, final.learnt_from.sessions) == (
        True,
        sum(sessions.values()),
    )
    assert final.described_items < tested.described_items and final.validation_ndcg is None
    assert final.stage == tested.stage and final.step <= 12
    assert_same_run(refitted, stand_in_run)
    assert contents(refitted / "export").keys() == contents(stand_in_run / "export").keys()

    before = contents(refitted)
    train.main([*tiny_flags, f"--run_dir={refitted}", REFIT])
    assert "Nothing is left to do" in capsys.readouterr().out and contents(refitted) == before
    train.main([*tiny_flags, f"--run_dir={refitted}", REFIT, "--gin.CandidateConfig.k=7"])
    assert card_of(refitted / "final").candidates.k == 7
    train.main([*tiny_flags, f"--run_dir={refitted}"])
    assert "final is from an earlier command" in capsys.readouterr().out


def test_a_stopped_refit_resumes_to_the_same_model(tiny_flags, refitted, monkeypatch):
    expected = read_model(refitted / "final").weights
    flags = [*tiny_flags, f"--run_dir={refitted}", REFIT]
    (refitted / "refit/plan.json").unlink()
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        terminate_after(patch, 2)
        train.main(flags)
    train.main(flags)
    for name, weights in read_model(refitted / "final").weights.items():
        np.testing.assert_array_equal(weights, expected[name])


def test_a_test_of_what_a_model_learnt_is_refused(refitted, shop):
    log = pd.read_csv(shop.log, dtype={"item": str})
    past, test = held_out(log, refitted)
    test, users = test[test.action == "purchase"], test.user.nunique()
    tested, final = (recpilot_jax.load(refitted / name) for name in ("export", "final"))
    assert tested.evaluate(past, test)["users"] == users
    assert final.evaluate(log, test.assign(time=test.time + 400 * DAY))["users"] == users
    one_learnt = pd.concat([test[:1], test[1:].assign(item="0100")])
    for rows in (test, test[["user", "item"]], one_learnt, one_learnt[["user", "item"]]):
        with pytest.raises(RecPilotError, match="The model was trained on"):
            final.evaluate(past, rows)


def test_anonymous_visitors_are_tested_within_their_sessions(
    tiny_flags, shop, stand_in_network, tmp_path
):
    files, settings = [tiny_flags[0].partition("=")[2]], {"RunConfig.refit": True}
    run = recpilot_jax.fit(visitors(shop), tmp_path / "run", gin_files=files, settings=settings)
    assert run.results["protocol"]["in_session"] and run.results["test"]["latest"]["ndcg@10"] == 1
    assert len(run.final.top_items(visitors(shop)[:1], k=3, in_session=True)) == 3
    with pytest.raises(RecPilotError, match="needs a network that reads events in order"):
        recpilot_jax.fit(visitors(shop), tmp_path / "copy", gin_files=[*files, "models/copy.gin"])


def test_a_log_with_its_own_split_is_not_refitted(tiny_flags, shop, stand_in_network, tmp_path):
    log = pd.read_csv(shop.log, dtype={"item": str})
    log["part"] = np.where(log.time < log.time.quantile(0.8), "train", "test")
    run = recpilot_jax.fit(
        log,
        tmp_path,
        gin_files=[tiny_flags[0].partition("=")[2]],
        settings={"RunConfig.refit": True, "GRPO_STEPS": 0},
        columns={"split": "part"},
    )
    with pytest.raises(RecPilotError, match="no refit, since the log has a split of its own"):
        _ = run.final


def test_a_refit_that_is_clearly_worse_gives_way_to_the_tested_model(
    tiny_flags, stand_in_copy, monkeypatch, capsys
):
    monkeypatch.setattr(
        StoredRanks, "score", lambda own, stage, k: {"ndcg@10": np.ones(own.user.max() + 1)}
    )
    train.main([*tiny_flags, f"--run_dir={stand_in_copy}", REFIT])
    assert "`final` is the tested model itself" in capsys.readouterr().out
    assert card_of(stand_in_copy / "final") == card_of(stand_in_copy / "export")


def test_a_model_that_a_baseline_clearly_beats_is_not_called_the_one_to_serve(
    tiny_flags, refitted, capsys
):
    results = json.loads((refitted / "results.json").read_text())
    for high, is_served in ((0.01, True), (-0.01, False)):
        results["leads"]["ndcg@10"] |= {"low": -0.1, "high": high}
        (refitted / "results.json").write_text(json.dumps(results))
        train.main([*tiny_flags, f"--run_dir={refitted}", REFIT])
        printed = capsys.readouterr().out
        assert ("Model to serve" in printed) == is_served != ("Do not serve" in printed)
