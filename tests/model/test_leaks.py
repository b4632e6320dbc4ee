"""An export holds nothing about a user, and a test that it learnt is still refused."""

import shutil

import numpy as np
import pandas as pd
import pytest

import recpilot_jax
from recpilot_jax import RecPilotError, train
from recpilot_jax.model.bundle import read_model
from recpilot_jax.model.learnt import read_learnt
from tests.fixtures import DAY, contents


@pytest.fixture
def log(shop):
    return pd.read_csv(shop.log, dtype={"item": str})


@pytest.fixture(params=["in its run", "moved"])
def loaded(request, model, finished_run, tmp_path):
    if request.param == "moved":
        return recpilot_jax.load(shutil.copytree(finished_run / "export", tmp_path / "model"))
    return model


def test_an_export_holds_no_users_id_and_no_record_of_purchases(
    tiny_flags, stand_in_network, tmp_path
):
    flags = "--keep=user!=made-up-0007", "--gin.GRPO_STEPS=0", "--gin.RunConfig.refit=True"
    train.main([*tiny_flags, *flags, f"--run_dir={tmp_path}"])
    for name in ("export", "final"):
        keys = read_learnt(tmp_path / name, read_model(tmp_path / name).card).purchases
        stored = b"".join(contents(tmp_path / name).values())
        assert len(keys) > 100 and b"made-up-0" not in stored
        assert not any(key.tobytes() in stored for key in keys)


@pytest.mark.parametrize(
    "shifted",
    [lambda t: t, lambda t: t // DAY * DAY, lambda t: t + 3600, lambda t: t - 8 * 3600, None],
)
def test_a_learnt_test_is_refused_however_its_times_are_written(loaded, log, shifted):
    day = log.time.median() // DAY * DAY
    past, test = log[log.time < day - DAY], log[log.time.between(day, day + 20 * DAY)]
    test = test.assign(time=shifted(test.time)) if shifted else test.drop(columns="time")
    with pytest.raises(RecPilotError, match="The model was trained on"):
        loaded.evaluate(past, test)


def test_a_test_with_no_times_that_was_taken_from_the_past_is_refused(loaded, log):
    early = log[(log.action == "purchase") & (log.time < log.time.median())]
    test = pd.concat([early, early[:1].assign(item="new")])[["user", "item"]]
    with pytest.raises(RecPilotError, match="The model was trained on"):
        loaded.evaluate(log, test)


@pytest.mark.parametrize("has_times", [True, False])
def test_a_later_test_passes_though_users_buy_the_same_items_again(loaded, log, has_times):
    bought = log[log.action == "purchase"].groupby("user").tail(1)
    again = bought.assign(
        time=log.time.max() + DAY, item=np.where(bought.index % 2, bought.item, "0105")
    )
    assert loaded.evaluate(log, again if has_times else again.drop(columns="time"))["users"] == len(
        again
    )
