import argparse
import dataclasses

import pytest
from workloads import PAPER_GRPO, PAPER_NETWORK

from recpilot_jax import RecPilotError
from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import Tokens
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.setup.gin_config import GinSettings
from recpilot_jax.run.setup.gin_files import BUILT_IN


def configured(*flags):
    settings = gin_settings(parse_with_gin_flags(argparse.ArgumentParser(), flags), "grpo.gin")
    return (config := settings.config()), settings.as_file(config)


def test_the_built_in_files():
    assert configured()[0] == RunConfig()
    assert configured("--gin_file=gin_configs/sl.gin")[0].grpo.steps == 0
    paper = configured("--gin_file=grpo.gin", "--gin_file=models/paper.gin")[0].policy
    assert paper.network == "paper" and not paper.grammar
    assert configured("--gin_file=sl.gin", "--gin_file=data/global_time.gin")[0].data.holdout_days


@pytest.mark.parametrize("path", sorted(BUILT_IN.rglob("*.gin")), ids=lambda path: path.name)
def test_every_built_in_file_follows_the_run_file(path):
    config, _ = configured("--gin_file=grpo.gin", f"--gin_file={path.relative_to(BUILT_IN)}")
    defaults = ("grpo.gin", "causal.gin", "small.gin", "default.gin", "no_process.gin")
    assert (config == configured()[0]) == (path.name in defaults)
    if path.parent != BUILT_IN:
        assert configured(f"--gin_file={path.relative_to(BUILT_IN)}")[0] == config


def test_the_benchmarks_time_the_papers_own_files():
    paper, _ = configured("--gin_file=grpo.gin", "--gin_file=models/paper.gin")
    as_t5 = dataclasses.replace(paper.policy.hyper, copy_scale=0.0)  # The workloads are random.
    assert dataclasses.replace(paper.policy, dropout=0.0, hyper=as_t5) == PAPER_NETWORK
    assert dataclasses.replace(paper.grpo, steps=10**6, warmup_share=0.0) == PAPER_GRPO


def test_a_folder_named_data_in_the_working_folder_is_harmless(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert configured()[0].policy.network == "causal"


def test_bindings_apply_after_files_and_the_later_wins(tmp_path):
    (tmp_path / "mine.gin").write_text("\ufeffinclude 'grpo.gin'\r\nSEED = 3\r\nSL_STEPS = 4\r\n")
    config, _ = configured(
        "--gin.SL_STEPS=5",
        "--gin_bindings=BATCH_SIZE = 6",
        "--gin.BATCH_SIZE=7",
        "--gin_file=mine.gin",
        f"--gin_search_paths=nowhere,{tmp_path}",
    )
    assert (config.seed, config.sl.steps, config.sl.batch_size, config.grpo.batch_size) == (
        3,
        5,
        7,
        7,
    )


@pytest.mark.parametrize("network", ["copy", "paper", "sasrec"])
def test_a_network_that_is_only_named_or_stored_gets_the_settings_of_its_file(network):
    expected = configured(f"--gin_file=models/{network}.gin")[0]
    assert configured(f"--gin.PolicyConfig.network='{network}'")[0] == expected
    assert GinSettings(["grpo.gin"]).config({"PolicyConfig.network": network}) == expected


def test_hyperparameters_reach_the_network_and_stored_ones_stay_unless_they_are_set(tmp_path):
    settings = GinSettings(["grpo.gin"], ["Hyperparameters.pooling_decays = (1,)"])
    config = settings.config(
        {"Hyperparameters.pooling_decays": (2,), "Hyperparameters.now_share": 1}
    )
    assert config.policy.hyper == Hyperparameters(pooling_decays=(1,), now_share=1)
    shapes = PolicySpec(config.policy, Tokens(9), False).shapes()
    assert shapes["causal"]["taste_gate"]["kernel"].shape[1] == 1
    (tmp_path / "saved.gin").write_text(settings.as_file(config))
    assert configured(f"--gin_file={tmp_path}/saved.gin")[0] == config
    with pytest.raises(RecPilotError, match="pooling_decays should be one or more numbers above 0"):
        configured("--gin.Hyperparameters.pooling_decays=()")


def test_a_networks_own_defaults_override_no_earlier_file(tmp_path):
    (tmp_path / "own.gin").write_text("include 'grpo.gin'\nSupervisedConfig.weight_decay = 0.3\n")
    config, _ = configured(f"--gin_file={tmp_path}/own.gin", "--gin_file=models/paper.gin")
    assert (config.sl.weight_decay, config.sl.adam_b2) == (0.3, 0.999)


@pytest.mark.parametrize(
    ("binding", "message"),
    [("GRPO_STEPS=5", "GRPO needs"), ("CandidateConfig.scoring='mean'", "'mean' needs")],
)
def test_a_network_with_no_decoder_refuses_what_needs_sessions(binding, message):
    with pytest.raises(RecPilotError, match=f"{message} a network that generates sessions"):
        configured("--gin_file=models/sasrec.gin", f"--gin.{binding}")


def test_a_file_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "own.gin").write_text("include 'own.gin'\n")
    with pytest.raises(RecPilotError, match="includes itself"):
        configured(f"--gin_file={tmp_path}/own.gin")


def test_a_macro_that_nothing_reads_is_refused(tmp_path):
    (tmp_path / "own.gin").write_text("include 'models/paper.gin'\n")
    with pytest.raises(RecPilotError, match="SL_STEPS would change nothing"):
        configured(f"--gin_file={tmp_path}/own.gin", "--gin.SL_STEPS=4")
    assert configured("--gin.SupervisedConfig.steps=4")[0].sl.steps == 4


def test_the_resolved_config_stands_alone(tmp_path):
    config, resolved = configured("--gin.PolicyConfig.dtype='bfloat16'", "--gin.GRPO_STEPS=9")
    (tmp_path / "config.gin").write_text(resolved)
    assert "include" not in resolved and "GrpoConfig.top_p = 1.0" in resolved
    assert configured(f"--gin_file={tmp_path}/config.gin")[0] == config
    assert configured(f"--gin_file={tmp_path}/config.gin", "--gin.SEED=4")[0].seed == 4


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gin_file=grop.gin", "no gin file grop.gin.*grpo.gin"),
        ("--gin.SL_STEP=5", "Unknown gin binding SL_STEP. Did you mean SL_STEPS"),
        ("--gin.PolicyConfig.widht=5", "widht.*Did you mean PolicyConfig.width"),
        ("--gin.Policy.width=5", "Did you mean PolicyConfig.width"),
        ("--gin.train/PolicyConfig.width=5", "Unknown gin binding train/PolicyConfig.width"),
        ("--gin.SL_STEPS='many'", "SL_STEPS .* integer, not 'many'"),
        ("--gin.SL_STEPS=2.5", "SL_STEPS .* integer"),
        ("--gin.SL_STEPS=True", "SL_STEPS .* integer"),
        ("--gin.BATCH_SIZE=[1]", "BATCH_SIZE .* integer"),
        ("--gin.BATCH_SIZE=0", "BATCH_SIZE .* above 0"),
        ("--gin.GrpoConfig.top_p=1.5", "top_p must be between"),
        ("--gin.GrpoConfig.clip=1e999", "clip should be a finite number"),
        ("--gin.PolicyConfig.dtype='half'", "dtype should be 'auto'"),
        ("--gin.PolicyConfig.dtype=bfloat16", "text needs quotes"),
        ("--gin.PolicyConfig.network='gru'", "no network 'gru'.*causal, copy, paper, sasrec"),
        ("--gin.PolicyConfig.network=@nowhere.Gru", "nowhere.Gru.*PYTHONPATH.*ModuleNotFound"),
        ("--gin.PolicyConfig.network='json.JSONDecoder'", "must be a subclass"),
        ("--gin.PolicyConfig.network=3", "should be a name"),
        ("--gin.PolicyConfig.options={'depth': (1, 2)}", "boolean or integer or number or string"),
        ("--gin.PolicyConfig.copy_head=True", "Unknown gin binding"),
        ("--gin.PolicyConfig.traits=None", "Unknown gin binding"),
        ("--gin.SEED=@random.random()", "cannot call"),
        ("--gin.GrpoConfig.own_rewards=['a.b']", "own_rewards should be a valid dictionary"),
        ("--gin.SEED='1", "Cannot parse"),
        ("--gin.SEED", "Cannot parse"),
        ("--gin.SEED=%OTHER", "%OTHER is used but never set"),
        ("--gin.SEED=%SEED", "refers to itself"),
    ],
)
def test_a_bad_binding_names_its_cause(flag, message):
    with pytest.raises(RecPilotError, match=message):
        configured(flag)
