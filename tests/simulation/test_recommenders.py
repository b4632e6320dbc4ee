import numpy as np
import pytest

from recpilot_jax import simulate
from recpilot_jax.catalogue.items import read_attributes
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.model.ranking import highest
from recpilot_jax.simulation.recommenders.base import Request
from recpilot_jax.simulation.recommenders.baselines import popular
from recpilot_jax.simulation.recommenders.constraints import Constraints, Following
from recpilot_jax.simulation.world_reading import read_world
from tests.fixtures import refusal
from tests.scripted_llm import Raw
from tests.simulation import cinema


def facts(world, ids):
    items = world.catalogue.items(ids)
    return {i.values["genre"].text for i in items}, {i.values["price"].number for i in items}


@pytest.mark.parametrize(
    ("instruction", "genres", "prices"),
    [
        ("less horror", "Comedy Sci-Fi Drama", (5, 11)),
        ("More comedies or dramas, please!", "Comedy Drama", (5, 11)),
        ("No more Sci-Fi or drama.", "Horror Comedy", (5, 11)),
        ("I don't want more horror. Show me drama", "Drama", (5, 11)),
        ("comedy instead of horror", "Comedy", (5, 11)),
        ("I dont want any more horror", "Comedy Sci-Fi Drama", (5, 11)),
        ("anything but horror", "Comedy Sci-Fi Drama", (5, 11)),
        ("Horror and drama are boring", "Comedy Sci-Fi", (5, 11)),
        ("too much horror, give me comedy", "Comedy", (5, 11)),
        ("I do not like horror and I like comedy", "Comedy", (5, 11)),
        ("I'm tired, show me sci fi", "Sci-Fi", (5, 11)),
        ("not enough comedy", "Comedy", (5, 11)),
        ("less horror more drama", "Drama", (5, 11)),
        ("less horror, drama and comedy", "Sci-Fi", (5, 11)),
        ("drama for no more than $8 please", "Drama", (5, 8)),
        ("horror under $7.", "Horror", (5, 6)),
        ("something cheaper", " ".join(cinema.GENRES), (5, 7)),
        ("a price above 9", " ".join(cinema.GENRES), (10, 11)),
    ],
)
def test_an_instruction_becomes_a_constraint(world, instruction, genres, prices):
    mask = Constraints(world).read(instruction, [world.item_numbers[id] for id in ("002", "004")])
    found, costs = facts(world, np.array(world.item_ids)[mask])
    assert (found, (min(costs), max(costs))) == (set(genres.split()), prices)


def test_a_bound_is_of_the_attribute_that_it_names(shop):
    world = read_world(shop.log, LogFormat(), read_attributes(shop.catalogue, LogFormat()), 0)
    for said, holds in {
        "noise below 45": lambda values: values["noise_db"].number < 45,
        "over 300 litres": lambda values: values["litres"].number > 300,
        "under $500 and frost free": lambda v: v["price"].number < 500 and v["frost_free"].number,
    }.items():
        mask = Constraints(world).read(said, [])
        items = world.catalogue.items(np.array(world.item_ids)[mask])
        assert items and all(holds(item.values) for item in items)


@pytest.mark.parametrize(
    "inner", [popular, lambda world, _: cinema.Backwards({"item": i} for i in world.item_ids)]
)
def test_any_recommender_can_be_made_to_follow(world, inner):
    plain = inner(world, world.pairs)
    said = "only drama", "surprise me", "under 1", None
    requests = [Request(world, 0, 4, world.pairs, [3], instruction=text) for text in said]
    first, *others = Following(plain, Constraints(world)).recommend(requests)
    assert facts(world, first)[0] == {"Drama"} and "003" not in first
    assert others == plain.recommend(requests[1:])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (
            "tests.simulation.cinema:Inventing",
            "Inventing failed. It gave user 'u00' the item 'no such film'",
        ),
        ("tests.simulation.cinema:Crashing", "Crashing failed. KeyError: 'colour'"),
        ("tests.simulation.cinema:Absent", "Absent failed. AttributeError"),
        ("svd", "'svd' is none of"),
        ("policy", "needs --model"),
    ],
)
def test_a_recommender_that_fails_is_named(flags, name, cause):
    assert cause in refusal(simulate, "--study=compare", *flags, f"--recommender={name}")


def test_an_endpoint_is_asked_as_serve_is(flags, llm_server, monkeypatch):
    from recpilot_jax.serving.bodies import RecommendRequest

    def answer(call):
        asked = RecommendRequest(**call.body)
        items = [f"{n:03}" for n in range(cinema.FILMS) if f"{n:03}" not in asked.deny]
        return Raw(body={"candidates": [{"item": item} for item in items[: asked.k]]})

    monkeypatch.setenv("RECPILOT_ENDPOINT_TOKEN", "made-up")
    llm_server.answer, given = answer, [*flags, "--users=8", f"--recommender={llm_server.url}"]
    assert len(cinema.results("instructions", *given, "--visits=1")["recommenders"]) == 2
    assert any("?instruction=" in call.path and call.body["allow"] for call in llm_server.calls)
    assert "Bearer made-up" in llm_server.calls[0].headers.values()
    llm_server.answer = lambda _: Raw(503)
    assert f"{llm_server.url} failed. It answered 503" in refusal(
        simulate, "--study=compare", *given
    )


@pytest.mark.parametrize(("items", "k"), [(0, 4), (1, 4), (7, 7), (50, 4), (999, 4), (999, 100)])
def test_the_highest_scores_are_those_of_a_stable_sort(items, k):
    scores = np.random.default_rng(0).choice([-np.inf, *range(40)], items)
    np.testing.assert_array_equal(highest(scores, k), np.argsort(-scores, kind="stable")[:k])
