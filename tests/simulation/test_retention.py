import dataclasses
import shutil

import jax
import numpy as np
import pytest

import recpilot_jax
from recpilot_jax import simulate
from recpilot_jax.cli.simulate_flags import parse
from recpilot_jax.model.bundle import read_model
from recpilot_jax.simulation.create import fitted_shoppers
from recpilot_jax.simulation.environment import Layout, Shop
from recpilot_jax.simulation.retention import training
from recpilot_jax.simulation.world import Part
from tests.fixtures import refusal
from tests.simulation import grocer
from tests.simulation.cinema import results


@pytest.mark.parametrize("name", ["world", "grocery"])
def test_a_compiled_visit_earns_what_the_environments_does(request, name):
    world, layout, lucks = request.getfixturevalue(name), Layout(4, 3), 40
    shoppers = fitted_shoppers(world, members := world.members(None), knows_whole_past=False)
    own = [world.parts[Part.SHOPPER].of(user).item for user in members]
    lists = [list(dict.fromkeys([*x.tolist(), *range(30)]))[:12] for x in own]
    plans = np.reshape(lists, (len(members), 3, 4))
    shop, earned = Shop(world, shoppers, world.pairs.only(slice(0)), layout), []
    for seed in range(lucks):
        shop.reset(seed=seed)
        steps = (shop.step(plans[:, page]) for page in range(3))
        earned.append(next(reward for _, reward, is_over, *_ in steps if is_over))
    play, rows = jax.jit(shoppers.play), np.arange(len(members))
    played = [play(shoppers.people, rows, plans[:, None], jax.random.key(n)) for n in range(lucks)]
    assert np.mean([own.reward for own in played]) == pytest.approx(np.mean(earned), rel=0.025)


@pytest.mark.parametrize("name", ["world", "grocery"])
def test_the_judges_are_fitted_to_other_rows_than_the_trainers(request, name):
    world = request.getfixturevalue(name)
    trainers, judges = (own.parts[Part.SHOPPER] for own in (world.mirrored(), world))
    np.testing.assert_array_equal(trainers, world.parts[Part.RECOMMENDER])
    rows = [set(zip(own.user, own.item, own.time, strict=True)) for own in (trainers, judges)]
    assert rows[0].isdisjoint(rows[1])


@pytest.mark.slow
@pytest.mark.longest
def test_training_finds_the_dear_items_that_pay_and_gives_an_ordinary_export(
    finished_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "ALLOWED_LOSS", 1)
    monkeypatch.setattr("recpilot_jax.simulation.studies.retention.MOST_REPLAYS", 2)
    monkeypatch.setattr(
        training, "RECIPE", dataclasses.replace(training.RECIPE, learning_rate=0.003)
    )
    items = read_model(finished_run / "export").item_ids[:40]
    log = grocer.write_with_dear_items(tmp_path, items, seed=0)
    given = f"--data={log}", f"--model={finished_run / 'export'}", "--shopper=shop"
    found = results("retention", *given, "--steps=40", "--pages=1", "--visits=2")
    assert found["step"] > 0 and found["relative_gains"]["in_training"] > 0.05
    assert found["gain"]["low"] > 0 and found["relative_gains"]["reward"] > 0.03
    assert found["gains"]["spend"]["low"] > 0 and found["gains"]["ndcg@10"]["users"] > 0
    assert found["replays"] == 2 and len(set(found["logs"])) == 4
    assert len(recpilot_jax.load("out/export").top_items(log, k=3)) == 3 * grocer.USERS
    assert parse(["--study=retention", *given, "--out=out"]).study == "retention"


@pytest.mark.slow
def test_a_policy_that_trained_on_the_shoppers_data_gets_no_verdict(finished_run, shop, tmp_path):
    given = f"--data={shop.log}", f"--model={finished_run / 'export'}", "--shopper=shop"
    found = results("compare", *given, "--recommender=policy", "--visits=1", out=tmp_path)
    assert "was trained on" in found["leak"] and found["made_up_data"]
    assert found["finding"][0] == "This study gives no verdict."


def test_the_study_replaces_no_export_that_it_did_not_write(flags, stand_in_run):
    shutil.copytree(stand_in_run / "export", "out/export")
    assert "not from a simulation" in refusal(simulate, "--study=retention", *flags)
    assert "overwrite --model" in refusal(
        simulate, "--study=retention", *flags, "--model=out/export"
    )
