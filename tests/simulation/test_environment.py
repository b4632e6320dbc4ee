import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import recpilot_jax
from recpilot_jax.simulation.shoppers.base import CLICKED, WATCHED
from tests.simulation import cinema


def shop_of(files, **settings):
    return recpilot_jax.simulated_shop(files[0], items=files[1], **settings)


def visit(shop, page_for, seed=None):
    """Each step's results."""
    shop.reset(seed=seed)
    steps = [shop.step(page_for(0))]
    while not steps[-1][2]:
        steps.append(shop.step(page_for(len(steps))))
    return steps


def of_genre(shift):
    """The user's own genre, or the one so many further on."""
    return lambda page: (np.arange(80)[:, None] + shift) % 4 + 4 * (np.arange(4) + 4 * page)


@pytest.mark.parametrize("users", [1, 7])
def test_it_passes_gymnasiums_check(files, users):
    check_env(shop_of(files, users=users), skip_render_check=True)


def test_it_passes_with_llm_shoppers_too(files, llm_server, tmp_path):
    llm_server.answer = cinema.horror_fan
    llm = {"llm_url": llm_server.url, "llm_model": "fan", "memory": tmp_path / "memory"}
    with shop_of(files, users=2, **llm) as shop:
        check_env(shop, skip_render_check=True)


def test_the_reward_is_for_the_whole_visit_and_favours_what_shoppers_like(files):
    shop = shop_of(files)
    liked, disliked = (visit(shop, of_genre(shift), seed=1) for shift in (0, 1))
    assert [step[1] for step in liked[:-1]] == [0] * (len(liked) - 1)
    (*_, reward, _, _, info), worse = liked[-1], disliked[-1][-1]
    assert reward == pytest.approx(
        (0.1 * info["minutes"] + 0.2 * info["turns"] + info["comes_back"]).mean()
    )
    for name in ("minutes", "turns", "comes_back", "satisfaction"):
        assert info[name].mean() > worse[name].mean()
    did = np.array([step[0]["did"] for step in liked], bool)
    assert did.any((0, 1, 2)).all() and (did[..., CLICKED] >= did[..., WATCHED]).all()
    assert (did[..., [WATCHED]] >= did[..., WATCHED:]).all()


def test_an_instruction_earns_one_more_turn_once(files):
    steps = visit(shop_of(files), of_genre(1), seed=1)
    instructed = np.array([step[0]["instructed"] for step in steps])
    assert instructed.sum(0).max() == 1
    for observation, *_, info in steps:
        assert list(observation["instructed"].nonzero()[0]) == list(info["instructions"])
        assert observation["present"][list(info["instructions"])].all()


def test_only_some_come_back_and_they_ignore_what_they_have_seen(files):
    shop = shop_of(files)
    back = visit(shop, of_genre(0), seed=1)[-1][-1]["comes_back"]
    assert 0 < back.sum() < 80 and list(
        shop.reset(options={"next_visit": True})[0]["present"]
    ) == list(back)
    assert not shop.step(of_genre(0)(0))[0]["did"].any()
    assert shop.reset(seed=2)[0]["present"].all()


def test_every_plain_reset_starts_everyone_afresh(files):
    shop = shop_of(files)
    rewards = [visit(shop, of_genre(0), seed)[-1][1] for seed in (0, None, None, None, None)]
    assert min(rewards) > 0.8 * rewards[0] > 0 and len(set(rewards)) == 5
    for bad in ({"options": {"next": True}}, {"seed": 1, "options": {"next_visit": True}}):
        with pytest.raises(recpilot_jax.RecPilotError, match=r"next.visit"):
            shop.reset(**bad)


def test_a_bad_action_is_named(files):
    shop = shop_of(files, users=1)
    with pytest.raises(recpilot_jax.RecPilotError, match="Call reset"):
        shop.step(np.zeros((1, 4), int))
    shop.reset()
    with pytest.raises(recpilot_jax.RecPilotError, match="from -1 to 199"):
        shop.step(np.full((1, 4), 200))
