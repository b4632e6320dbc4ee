import jax
import numpy as np
import pytest

from recpilot_jax.errors import RecPilotError
from recpilot_jax.kernels.backends.native import Native
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.learner.mesh import make_mesh, on_host, on_mesh
from tests.fixtures import assert_trees_close, tiny_policy
from tests.kernels.backends import needs_compiler
from tests.learner.meshes import assert_like_one_device


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shards", "options"),
    [
        pytest.param(2, {"backend": Native(), "microbatches": 2}, marks=needs_compiler),
        (4, {"network": "paper"}),
    ],
    ids=["native, with microbatches", "the paper's network"],
)
@pytest.mark.longest
def test_a_sharded_table_samples_ranks_and_learns_as_a_whole_one_does(shards, options):
    assert_like_one_device(make_mesh(item_shards=shards), **options)


def test_a_device_holds_only_its_rows_and_they_come_back_whole():
    spec, params = tiny_policy(items=900)
    mesh = make_mesh(item_shards=2)
    placed = on_mesh(params, mesh)
    parts = [np.asarray(x.data) for x in placed["token_embedder"]["embedding"].addressable_shards]
    assert [len(part) for part in parts] == [512] * 4
    assert not parts[1][spec.tokens.size - 512 :].any()
    assert_trees_close(on_host(placed, Shards(2, spec.tokens.size), mesh), params, atol=0)


def test_shards_that_do_not_divide_the_devices_are_refused():
    with pytest.raises(RecPilotError, match="item_shards is 3, and must divide the 4 devices"):
        make_mesh(jax.devices(), 3)
