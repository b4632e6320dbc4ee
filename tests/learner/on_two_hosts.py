"""Run as each process of a cluster, by `test_cluster.py`."""

import argparse

from recpilot_jax.cli.cluster_flags import add_cluster_flags, membership_of
from recpilot_jax.learner.cluster import joined
from recpilot_jax.learner.mesh import make_mesh
from tests.learner.meshes import assert_like_one_device

if __name__ == "__main__":
    add_cluster_flags(parser := argparse.ArgumentParser())
    with joined(membership_of(parser.parse_args())):
        for shards in (1, 2, 4):
            assert_like_one_device(make_mesh(item_shards=shards))
            print(f"{shards} shards are like one device")
