"""The programs of a run, traced from shapes alone, and what each needs of a device."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding

from recpilot_jax.data.batches import SESSION_ITEMS
from recpilot_jax.learner.config import GrpoConfig, StageConfig, SupervisedConfig
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.mesh import SPLIT, TABLE, placed_shapes
from recpilot_jax.learner.optimiser import initial_state
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.policy.batch import Batch, History
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.network import PolicySpec
from recpilot_jax.run.initial_weights import FOLDS
from recpilot_jax.run.ranker import ranking_programs, rows_in_a_call
from recpilot_jax.sizing.traffic import Collective, collectives


class Program(NamedTuple):
    """A traced program of a run, which is a training step or ranking."""

    traced: jax.stages.Traced
    idle_bytes: int
    """The bytes that `train` keeps on each device besides this program's own."""


class Needs(NamedTuple):
    """The memory and the collectives that a program needs on each device."""

    memory_bytes: int | None
    """The peak memory, or None if the compiler gave up for lack of it."""
    collectives: list[Collective]

    @property
    def sent_bytes(self) -> float:
        return sum(x.sent_bytes * x.times for x in self.collectives)

    def fits(self, memory: int | None) -> bool:
        return self.memory_bytes is not None and self.memory_bytes <= (memory or math.inf)


class Plan:
    """A policy laid out on a mesh, from which a run's programs can be traced and measured."""

    def __init__(self, spec: PolicySpec, mesh: Mesh) -> None:
        self.spec, self.mesh = spec, mesh
        self._params = placed_shapes(spec.shapes(), mesh)
        table = self._params[TABLE]["embedding"]
        self._offset = table.update(dtype=jnp.float16) if spec.config.copy_head else None

    def table_bytes(self) -> tuple[int, float]:
        """Returns the bytes of the table and its Adam moments on one device, with and without
        padding.
        """
        adam = self._state(StageConfig())
        tables = [x for path, x in jax.tree.leaves_with_path(adam) if TABLE in str(path)]
        whole = len(tables) * self.spec.tokens.size * self.spec.config.width * 4
        return _bytes(tables), whole / self.spec.item_shards

    def step(self, config: StageConfig) -> Program:
        rows = config.batch_size + -config.batch_size % (self.mesh.size * config.microbatches)
        batch = Batch(
            self._history(rows),
            self._split(rows, self.spec.config.session_length),
            self._split(rows, SESSION_ITEMS),
            self._split(rows, SESSION_ITEMS, jnp.bool),
        )
        inputs = [self._state(config), batch, self._offset]
        if isinstance(config, GrpoConfig):
            step: Any = make_grpo_step(self.spec, config, self.mesh)
            inputs.append(self._params)
        elif isinstance(config, SupervisedConfig):
            step = make_supervised_step(self.spec, config, self.mesh)
        # Also on the device: the stage's best weights, and the other folds' offsets.
        return Program(step.trace(*inputs), _bytes([self._params, [self._offset] * (FOLDS - 1)]))

    def ranking(self, config: CandidateConfig) -> Program:
        sampled, _ = ranking_programs(self.spec, config, self.mesh, 0)
        traced = sampled.trace(self._params, self._history(rows_in_a_call(self.mesh)))
        # Also on the device: Adam's two moments, both stages' best weights, and the folds' offsets.
        return Program(traced, _bytes([[self._params] * 4, [self._offset] * FOLDS]))

    def needs(self, program: Program) -> Needs:
        """Compiles a program, and returns what it needs on each device."""
        sent = collectives(program.traced, self.mesh, self.spec.config.session_length)
        try:
            memory: Any = program.traced.lower().compile().memory_analysis()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            return Needs(None, sent)
        at_once = memory.argument_size_in_bytes + memory.temp_size_in_bytes
        return Needs(max(memory.peak_memory_in_bytes, at_once) + program.idle_bytes, sent)

    def _state(self, config: StageConfig) -> Any:
        state = jax.eval_shape(
            lambda params: initial_state(params, config, jax.random.key(0)), self.spec.shapes()
        )
        return placed_shapes(state, self.mesh)

    def _history(self, rows: int) -> History:
        return History._make([self._split(rows, self.spec.config.history_length)] * 4)

    def _split(self, rows: int, width: int, dtype: Any = jnp.int32) -> Any:
        return jax.ShapeDtypeStruct((rows, width), dtype, sharding=NamedSharding(self.mesh, SPLIT))


def _bytes(tree: Any) -> int:
    """Returns the bytes that a tree of sharded arrays takes on one device."""
    return sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree)
    )
