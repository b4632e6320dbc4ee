import random

import numpy as np
import pytest

from recpilot_jax import RecPilotError
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.simulation.negatives import NegativeSampler
from recpilot_jax.simulation.shoppers.tastes import fit_tastes, traits_of
from recpilot_jax.simulation.world import Part, World
from recpilot_jax.simulation.world_reading import read_world


def read(tmp_path, *lines, **settings):
    (tmp_path / "log.csv").write_text("\n".join(lines))
    return read_world(tmp_path / "log.csv", LogFormat(), None, 0, **settings)


def test_the_parts_share_nothing_and_do_not_depend_on_the_rows_order(world, files, tmp_path):
    pairs = [set(zip(part.user, part.item, strict=True)) for part in world.parts.values()]
    assert [len(own) / 80 for own in pairs] == [12, 12, 3, 3] and len(set().union(*pairs)) == 2400
    header, *rows = files[0].read_text().splitlines()
    shuffled = read(tmp_path, header, *random.Random(0).sample(rows, len(rows)))
    np.testing.assert_array_equal(shuffled.parts[Part.TEST], world.parts[Part.TEST])


def test_a_rating_is_the_latest_or_the_users_mean_or_implied_by_the_action(tmp_path):
    rows = "u,a,click,1700000000,1", 'u,a,cart,1700000001,"3,5"', "u,b,click,1700000000,"
    pairs = read(tmp_path, "user,item,action,time,Rating", *rows).pairs
    assert (list(pairs.rating), list(pairs.is_rated)) == ([4, 4], [True, False])
    assert list(
        read(tmp_path, "user,item,action,time", "u,a,purchase,1700000000").pairs.rating
    ) == [5]


@pytest.mark.parametrize("rating", ["good", "7", "nan"])
def test_a_bad_rating_is_named(tmp_path, rating):
    lines = (
        "user,item,action,time,rating",
        "u,a,click,1700000000,1",
        f"u,b,click,1700000000,{rating}",
    )
    with pytest.raises(RecPilotError, match=f"line 3: the rating '{rating}'"):
        read(tmp_path, *lines)
    assert len(read(tmp_path, *lines, options=ReadOptions(skip_bad_rows=True)).pairs.user) == 1


def test_tastes_owe_nothing_to_the_recommenders_part_or_the_test(world):
    changed = World(**{name: getattr(world, name) for name in World.__dataclass_fields__})
    for part in (Part.RECOMMENDER, Part.TEST):
        pairs = changed.parts[part]
        changed.parts[part] = pairs._replace(item=pairs.item[::-1], rating=6 - pairs.rating)
    for ours, theirs in zip(fit_tastes(world).rating, fit_tastes(changed).rating, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_other_items_are_unmet_and_matched_ones_as_popular(world):
    others, own = NegativeSampler(world, np.random.default_rng(0)), world.pairs.of(5).item
    matched, counts = others.as_popular(5, own), world.counts(world.parts[Part.SHOPPER])
    assert not np.isin([*matched, *others.at_random(5, 1000)], own).any()
    assert abs(counts[matched] - counts[own]).mean() < 0.5


def test_traits_are_cut_at_the_papers_percentiles(world):
    assert list(np.bincount(traits_of(world).conformity)) == [16, 44, 20]
