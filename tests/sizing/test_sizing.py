import dataclasses
import importlib.util
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh
from workloads import NETWORKS, WORKLOADS

from recpilot_jax import size
from recpilot_jax.learner.mesh import AXES, SPLIT, WHOLE, make_mesh, on_each_device
from recpilot_jax.sizing.programs import Needs, Plan
from recpilot_jax.sizing.traffic import Collective, collectives
from tests.fixtures import refusal


def plan_of(name, chips, shards, **changes):
    workload = WORKLOADS[name]
    workload = dataclasses.replace(workload, histories_on_cpu=workload.histories, **changes)
    spec = dataclasses.replace(workload.spec, item_shards=shards)
    return Plan(spec, AbstractMesh((chips // shards, shards), AXES)), workload.grpo


def sent_by(plan, config):
    return collectives(plan.step(config).traced, plan.mesh, plan.spec.config.session_length)


def test_traffic_is_a_rings_and_a_loop_multiplies_it():
    mesh = make_mesh(item_shards=2)

    def program(x):
        lax.all_gather(x, "items")  # Nothing reads it.
        x = lax.scan(lambda x, _: (lax.psum(x, AXES), None), x, length=3)[0]
        return lax.while_loop(lambda x: x.sum() < 9, lambda x: lax.all_gather(x, "data").sum(0), x)

    traced = jax.jit(on_each_device(program, mesh, SPLIT, WHOLE)).trace(np.ones(40, np.float32))
    assert collectives(traced, mesh, 16) == [
        Collective("psum", 40 * 2 * 3 / 4, 3, 4),
        Collective("all_gather", 40, 16, 2),
    ]


@pytest.mark.parametrize(
    ("name", "chips"), [("paper", 4), ("paper", 64), ("huge", 64), ("huge", 256)]
)
def test_a_chip_holds_little_more_than_its_share_of_the_table_and_its_optimiser_state(name, chips):
    held, _ = plan_of(name, chips, chips)[0].table_bytes()
    assert 1 <= held / (3 * WORKLOADS[name].items * 64 * 4 / chips) <= 1.1


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["paper"])
def test_no_collective_grows_with_a_catalogue_that_is_split_over_all_chips(policy):
    small, large, copied = (
        sent_by(*plan_of("huge", 64, shards, items=items, policy=NETWORKS[policy]))
        for items, shards in ((10**5, 64), (10**7, 64), (10**7, 32))
    )
    assert small == large
    assert (
        max(x.sent_bytes for x in copied) >= 10**7 * 64 * 4 / 32 > max(x.sent_bytes for x in large)
    )


def test_what_the_compiler_gave_up_on_does_not_fit():
    assert [Needs(memory, []).fits(10) for memory in (10, 11, None)] == [True, False, False]


def sized(*flags):
    command = [sys.executable, "-m", "recpilot_jax.size", *flags]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
def test_the_command_gives_each_programs_memory_and_traffic(tiny_flags):
    done = sized(
        tiny_flags[0], "--topology=cpu:2x4", "--num_items=800000", "--gin.RunConfig.item_shards=8"
    )
    assert done.returncode == 0, done.stderr
    assert "8 chips" in done.stdout and "19.2 MB of the table" in done.stdout
    rows = re.findall(r"^(\w[a-zA-Z ]+?) +([\d.]+) +([\d.]+) +([\d,]+)$", done.stdout, re.MULTILINE)
    assert [row[0] for row in rows] == ["Supervised step", "GRPO step", "Sampling to rank"]
    assert all(0.02 < float(row[1]) < 0.3 for row in rows)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--topology=v5e-64", "--num_items=9"], "as in v5e:8x8"),
        (["--topology=v9:2x2", "--num_items=9"], "Give one of v4, v5e"),
        (["--topology=v5e:999x999", "--num_items=9"], "more than 1024 chips"),
        (["--topology=v5e:2x2", "--num_items=0"], "--num_items must be from 1"),
    ],
)
def test_bad_flags_are_refused(flags, cause):
    assert cause in refusal(size, *flags)


@pytest.mark.skipif(importlib.util.find_spec("libtpu") is not None, reason="libtpu is installed")
def test_a_missing_compiler_is_named():
    assert "the package libtpu" in refusal(size, "--topology=v5e:8x8", "--num_items=9")
