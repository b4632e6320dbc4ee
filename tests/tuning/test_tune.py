import json
import subprocess
import sys

import optuna
import pytest
from optuna.trial import TrialState

from recpilot_jax import tune
from recpilot_jax.errors import Diverged
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.manifest import Manifest
from recpilot_jax.run.setup.gin_config import GinSettings
from recpilot_jax.tuning import search
from recpilot_jax.tuning.ledger import Ledger
from recpilot_jax.tuning.space import parse_space
from recpilot_jax.tuning.trials import Pruning
from tests.fixtures import refusal

RATE = "SupervisedConfig.learning_rate"
SEARCH = f"--search={RATE}=log(1e-3, 1)"
SPACE = parse_space([f"{RATE}=log(1e-3, 1)"], RunConfig())


def trials_of(folder):
    return optuna.load_study(study_name="recpilot", storage=f"sqlite:///{folder}/study.db").trials


def test_only_the_best_trial_is_tested_and_its_settings_are_written(
    tiny_flags, stand_in_network, tmp_path, capsys
):
    flags = [*tiny_flags, SEARCH, f"--out={tmp_path}", "--trials=3"]
    tune.main(flags)
    trials = trials_of(tmp_path)
    best = max(trials, key=lambda trial: trial.value)
    assert [list(trial.params) for trial in trials] == [[], [RATE], [RATE]]
    (run,) = (tmp_path / "trials").iterdir()
    results = json.loads((run / "results.json").read_text())
    assert run.name == str(best.number) and results["validation"]["sl"]["ndcg@10"] == best.value
    assert "grpo" in results["test"] and not (run / "data").exists()
    written = GinSettings([str(tmp_path / "best.gin")]).config().sl.learning_rate
    assert written == Manifest.read(run).config.sl.learning_rate == best.params.get(RATE, 3e-3)

    capsys.readouterr()
    tune.main(flags)
    assert len(trials_of(tmp_path)) == 3 and "Nothing is left to do" in capsys.readouterr().out
    assert "differs in SupervisedConfig.steps" in refusal(tune, *flags, "--gin.SL_STEPS=13")


@pytest.mark.slow
def test_a_search_of_grpo_shares_one_supervised_stage_and_goes_by_the_hit_rate(
    tiny_flags, stand_in_network, tmp_path, capsys
):
    own = "--search=GrpoConfig.learning_rate=[0.01, 0.1]", f"--out={tmp_path}", "--trials=2"
    tune.main([*tiny_flags, *own])
    assert "by validation hit rate" in capsys.readouterr().out
    assert [len(trial.intermediate_values) for trial in trials_of(tmp_path)] == [2, 2]


def test_a_trial_that_diverges_does_not_end_the_search(tiny_flags, tmp_path, monkeypatch, capsys):
    def score(folder, dataset, config, pruning):
        if pruning.trial.params:
            raise Diverged("The loss is non-finite")
        return 0.5

    monkeypatch.setattr(search, "score", score)
    monkeypatch.setattr(tune, "train_run", lambda *_: None)
    tune.main([*tiny_flags, SEARCH, f"--out={tmp_path}", "--trials=3"])
    assert capsys.readouterr().out.count("failed (The loss is non-finite)") == 2


def test_a_killed_trial_is_taken_again_and_a_live_one_is_left_alone(tmp_path):
    ledger = Ledger(tmp_path, {})
    with ledger.next_trial(SPACE, 2, 0) as first:
        ledger.study.tell(first, 0.1)
    holding = (
        "import sys, pathlib, optuna; from recpilot_jax.tuning.ledger import Ledger\n"
        f"space = {{{RATE!r}: optuna.distributions.FloatDistribution(1e-3, 1, log=True)}}\n"
        "with Ledger(pathlib.Path(sys.argv[1]), {}).next_trial(space, 2, 0):\n"
        "    print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holding, tmp_path], **pipes) as other:
        other.stdout.readline()
        with ledger.next_trial(SPACE, 2, 0) as none:
            assert none is None
        other.kill()
    with ledger.next_trial(SPACE, 2, 0) as again:
        (killed,) = ledger.in_state(TrialState.FAIL)
        assert again.params == killed.params and RATE in again.params


def test_a_trial_below_the_median_is_pruned_at_its_second_validation(tmp_path):
    ledger = Ledger(tmp_path, {})

    def validate(trial, score):
        pruning = Pruning(trial, "ndcg@10")
        for step in (10, 20):
            pruning.validated(step, {"ndcg@10": score}, False)

    for score in (0.2, 0.3, 0.4):
        validate(trial := ledger.study.ask(), score)
        ledger.study.tell(trial, score)
    validate(ledger.study.ask(), 0.35)
    with pytest.raises(optuna.TrialPruned):
        validate(ledger.study.ask(), 0.25)


@pytest.mark.parametrize(
    ("searches", "message"),
    [
        (["SupervisedConfig.learning_rat=log(1e-3, 1)"], f"Did you mean {RATE}?"),
        (["PolicyConfig.dropout=uniform(0, 2)"], "PolicyConfig.dropout"),
        (["PolicyConfig.width=uniform(8, 16)"], "valid integer"),
        ([f"{RATE}=log(0, 1)"], "LOW above 0"),
        ([f"{RATE}=open('x')"], "Cannot read the values"),
        ([f"{RATE}=[0.1, 0.1]"], "would change nothing"),
        ([RATE], "Cannot read the values"),
        (["MIN_ITEM_EVENTS=[1, 2]"], "all trials share it"),
        ([f"{RATE}=[0.1, 0.2]", "GRPO_STEPS=[3, 6]"], "scored apart"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(
    searches, message, tiny_flags, tmp_path
):
    flags = *(f"--search={x}" for x in searches), f"--out={tmp_path / 'search'}"
    assert message in refusal(tune, *tiny_flags, *flags)
    assert not (tmp_path / "search").exists()


def test_a_folder_of_other_files_is_left_alone(tiny_flags, tmp_path):
    (tmp_path / "best.gin").write_text("mine")
    assert "holds other files" in refusal(tune, *tiny_flags, f"--out={tmp_path}")
    assert [x.name for x in tmp_path.iterdir()] == ["best.gin"]
