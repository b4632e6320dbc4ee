import functools
import json

import gin
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import RecPilotError, evaluate
from recpilot_jax.learner.own_rewards import Items
from recpilot_jax.learner.reward_trials import reward_fingerprint
from recpilot_jax.run.fit import _named
from recpilot_jax.run.setup.gin_config import GinSettings, as_bindings
from tests.fixtures import contents, tiny_policy
from tests.run.sameness import assert_same_run


@pytest.fixture
def tiny(tiny_flags):
    return [tiny_flags[0].removeprefix("--gin_file=")]


@pytest.fixture(scope="module")
def log(shop):
    return pd.read_csv(shop.log, dtype={"item": str})


@pytest.mark.slow
def test_a_dataframe_trains_the_run_that_the_command_does(
    log, shop, tiny, finished_run, histories, model, tmp_path, capsys
):
    arguments = {"items": pd.read_csv(shop.catalogue, dtype=str), "gin_files": tiny}
    run = recpilot_jax.fit(log, tmp_path / "run", **arguments)
    assert "validation NDCG@10" in capsys.readouterr().out
    assert_same_run(run.folder, finished_run)
    assert run.results == json.loads((run.folder / "results.json").read_text())
    history = next(iter(histories.values()))
    assert run.model.recommend(history) == model.recommend(history)

    before = contents(run.folder)
    again = recpilot_jax.fit(log, tmp_path / "run", progress=False, **arguments)
    assert again.results == run.results and contents(run.folder) == before
    assert capsys.readouterr().out == ""


def test_configs_share_no_state_with_each_other_or_with_the_callers_gin(tmp_path):
    @gin.configurable
    def callers_own(size=0):
        return size

    (tmp_path / "own.gin").write_text("callers_own.size = 7\nSEED = 9\n")
    gin.parse_config_file(str(tmp_path / "own.gin"))
    try:
        first = GinSettings(
            ["grpo.gin"], as_bindings({"SEED": 3, "PolicyConfig.width": 8})
        ).config()
        second = (settings := GinSettings(["sl.gin"])).config()
        text = settings.as_file(second)
        assert (first.seed, first.policy.width, second.seed, second.policy.width) == (3, 8, 0, 96)
        assert callers_own() == 7 and gin.query_parameter("%SEED") == 9
        assert "callers_own" not in text
    finally:
        gin.clear_config()


def test_settings_take_python_values_and_text_stays_text():
    settings = {
        "SL_STEPS": np.int64(7),
        "DataConfig.actions": ["it's", "%SEED"],
        "PolicyConfig.dtype": "bfloat16",
        "GrpoConfig.kl_weight": 1e-7,
    }
    config = GinSettings(["grpo.gin"], as_bindings(settings)).config()
    assert (config.sl.steps, config.data.actions) == (7, ("it's", "%SEED"))
    assert (config.policy.dtype, config.grpo.kl_weight) == ("bfloat16", 1e-7)


def margin(items, share=1.0):
    prices = items.numbers("price")
    return lambda sessions: share * prices[sessions.last_item] * sessions.hit


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"SL_STEP": 5}}, "SL_STEP. Did you mean SL_STEPS"),
        ({"settings": {"PolicyConfig.widht": 5}}, "Unknown setting.*mean PolicyConfig.width"),
        ({"settings": {"SL_STEPS": "many"}}, "SL_STEPS .* integer"),
        ({"settings": {"SEED": object()}}, "The setting SEED cannot be"),
        ({"settings": ["SEED=1"]}, "settings is a dict"),
        ({"settings": {"MIN_ITEM_EVENTS": 2}, "min_item_events": 3}, "given both"),
        ({"gin_files": "grpo.gin"}, "gin_files is a list"),
        ({"colums": {}}, "The option colums"),
        ({"columns": "user=id"}, "The option columns"),
        ({"format": "tmall"}, "Unknown format"),
        ({"log": None}, "needs a log"),
        ({"log": [("u", "a", "click", 0)]}, "pandas, Polars or Arrow table, not list"),
        ({"log": pd.Series([1])}, "pandas, Polars or Arrow table, not Series"),
        ({"items": 5}, "pandas, Polars or Arrow table, not int"),
        ({"run_dir": None}, "run_dir is a path"),
        ({"rewards": [margin]}, "rewards maps each function"),
        ({"rewards": {"margin": 1}}, "Name a function as module.function"),
        ({"rewards": {margin: 1}}, "margin cannot be used. It needs a catalogue"),
        ({"rewards": {lambda items: 1 / 0: 1}}, "lambda failed with ZeroDivisionError"),
        ({"rewards": {margin: 1}, "gin_files": ["sl.gin"]}, "no GRPO steps"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(log, tiny, tmp_path, arguments, message):
    usual = {"log": log, "run_dir": tmp_path / "run", "gin_files": tiny}
    with pytest.raises(RecPilotError, match=message):
        recpilot_jax.fit(**usual | arguments)
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"holdout_days": 1}, "DataConfig.holdout_days"),
        ({"min_item_events": 5}, "DataConfig.min_item_events"),
        ({"gin_files": ["grpo.gin", "data/global_time.gin"]}, "DataConfig.holdout_days"),
        ({"items": "items.csv"}, "items"),
    ],
)
def test_what_comes_too_late_for_prepared_data_is_refused(shop_data, tmp_path, arguments, name):
    with pytest.raises(RecPilotError, match=f"already prepared. Give {name} to prepare_log"):
        recpilot_jax.fit(shop_data.folder, tmp_path, **arguments)


def test_a_reward_that_changes_for_any_one_item_has_another_fingerprint():
    grammar, items = tiny_policy()[0].grammar, Items(list(map(str, range(3000))), ["buy"], {})

    def fingerprint(values):
        return reward_fingerprint(
            lambda _: lambda s: jnp.asarray(values)[s.last_item], items, grammar
        )

    before = fingerprint(np.ones(3000))
    for item in (0, 1234, 2999):
        assert not np.allclose(before, fingerprint(1.0 + (np.arange(3000) == item)), rtol=1e-4)


def test_rewards_are_named_as_a_gin_file_would_name_them():
    rewards = {margin: 1, functools.partial(margin, share=0.5): 1, lambda items: 0: 1}
    assert list(_named(rewards)) == [f"{__name__}.{n}" for n in ("margin", "margin_2", "lambda")]


@pytest.mark.slow
@pytest.mark.longest
def test_a_local_function_is_a_reward_and_an_edit_of_it_is_noticed(log, shop, tiny, tmp_path):
    def odd(items):
        return lambda sessions: sessions.last_item % 2 + value

    def fit():
        arguments = {"items": shop.catalogue, "gin_files": tiny, "rewards": {odd: 0.5}}
        return recpilot_jax.fit(log, tmp_path, **arguments)

    value = 3
    results = fit().results
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    logged = [(row["reward/own"], row["reward/own/odd"]) for row in rows if "reward" in row]
    assert logged and all(3 <= total == own <= 4 for total, own in logged)  # Before weighting.
    assert results["best"] == "grpo" and 3 <= results["rewards"]["odd"]["grpo"] <= 4
    assert fit().results == results
    evaluate.main([f"--run_dir={tmp_path}"])  # It cannot import the function.
    assert json.loads((tmp_path / "results.json").read_text())["rewards"] == results["rewards"]
    value = 4
    with pytest.raises(RecPilotError, match="odd gave other values"):
        fit()
