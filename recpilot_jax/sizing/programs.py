"""Traces the training and ranking programs from shapes, and measures their memory and traffic."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding

from recpilot_jax.data.batches import SESSION_ITEMS
from recpilot_jax.learner.config import GrpoConfig, StageConfig, SupervisedConfig
from recpilot_jax.learner.grpo import make_grpo_step
from recpilot_jax.learner.memory import bytes_on_a_device, peak_bytes
from recpilot_jax.learner.mesh import SPLIT, TABLE, placed_shapes
from recpilot_jax.learner.optimiser import ItemInputs, initial_state
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.policy.batch import Batch, PackedBatch, PackedShape, Pairs
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.count_tables import NEIGHBOURS, STATISTICS
from recpilot_jax.policy.covisitation import KEPT
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.run.results.ranker import ranking_programs, rows_in_a_call
from recpilot_jax.run.setup.initial_weights import FOLDS
from recpilot_jax.sizing.traffic import Collective, collectives


class Program(NamedTuple):
    """A traced JAX program whose memory is to be estimated: a training step, or item ranking."""

    traced: jax.stages.Traced
    idle_bytes: int
    """The bytes of other arrays that training keeps on each device while this program runs."""


class Needs(NamedTuple):
    """The memory and the collectives that a program needs on each device."""

    memory_bytes: int | None
    """The peak bytes on each device, or None if compiling failed as the program does not fit."""
    collectives: list[Collective]

    @property
    def sent_bytes(self) -> float:
        return sum(x.sent_bytes * x.times for x in self.collectives)

    def fits(self, memory: int | None) -> bool:
        return self.memory_bytes is not None and self.memory_bytes <= (memory or math.inf)


class Plan:
    """A model's shapes sharded over a mesh, for tracing and measuring training and ranking."""

    def __init__(self, spec: PolicySpec, mesh: Mesh) -> None:
        self.spec, self.mesh = spec, mesh
        self._params = placed_shapes(spec.shapes(), mesh)
        table = self._params[TABLE]["embedding"]
        offsets = table.update(shape=(len(table), FOLDS, table.shape[1]), dtype=jnp.float16)
        self._offsets = offsets if spec.traits.item_statistics else None
        counted = 3 * NEIGHBOURS + len(STATISTICS) if spec.traits.counts else 2 * KEPT
        self._counts = [table.update(shape=(len(table), counted))] * spec.traits.covisitation

    def table_bytes(self) -> tuple[int, float]:
        """Returns a device's bytes of item embeddings and their Adam moments, padded and not."""
        adam = self._state(StageConfig())
        tables = [x for path, x in jax.tree.leaves_with_path(adam) if TABLE in str(path)]
        whole = len(tables) * self.spec.tokens.size * self.spec.config.table_width * 4
        return bytes_on_a_device(tables), whole / self.spec.item_shards

    def step(self, config: SupervisedConfig | GrpoConfig) -> Program:
        items, count = ItemInputs(self._offsets), self.spec.tokens.num_items
        if 0 < config.sampled_items(self.spec.traits) < count:
            chances = placed_shapes(jax.ShapeDtypeStruct((count,), jnp.int32), self.mesh)
            items = items._replace(chances=chances)
        inputs = [self._state(config), self._examples(config)]
        if isinstance(config, GrpoConfig):
            step: Any = make_grpo_step(self.spec, config, self.mesh)
            inputs += [items, self._params]
        else:
            step = make_supervised_step(self.spec, config, self.mesh)
            if self.spec.traits.packed:
                inputs = [self._state(config, by_row=True), self._packed(config)]
            inputs.append(items)
        # Also on the device: the stage's best weights and the counts.
        idle = [self._params, self._counts]
        return Program(step.trace(*inputs), bytes_on_a_device(idle))

    def ranking(self, config: CandidateConfig) -> Program:
        sampled, direct = ranking_programs(self.spec, config, self.mesh, 0)
        largest = sampled if self.spec.traits.decoder else direct
        traced = largest.trace(
            self._params, self._history(rows_in_a_call(self.mesh, self.spec.config))
        )
        # Also on the device: Adam's two moments, both stages' best weights, offsets and counts.
        return Program(traced, bytes_on_a_device([[self._params] * 4, self._offsets, self._counts]))

    def needs(self, program: Program) -> Needs:
        """Compiles a traced program, and returns its peak memory and collectives on each device."""
        sent = collectives(program.traced, self.mesh, self.spec.config.session_length)
        peak = peak_bytes(program.traced.lower())
        return Needs(peak and peak + program.idle_bytes, sent)

    def _state(self, config: StageConfig, by_row: bool = False) -> Any:
        state = jax.eval_shape(
            lambda params: initial_state(params, config, jax.random.key(0), by_row=by_row),
            self.spec.shapes(),
        )
        return placed_shapes(state, self.mesh)

    def _examples(self, config: StageConfig) -> Batch:
        rows = self._padded(config.histories, config)
        return Batch(
            self._history(rows),
            self._split((rows, self.spec.config.session_length)),
            self._split((rows, SESSION_ITEMS)),
            self._split((rows, SESSION_ITEMS), jnp.bool),
        )

    def _packed(self, config: StageConfig) -> PackedBatch:
        shape = PackedShape.of(config.histories, self.spec.config.history_length)
        rows = self._padded(shape.rows, config)
        pairs, asked = self._split((rows, 2 * shape.length)), (rows, shape.sessions)
        return PackedBatch(
            self._history(rows),
            Pairs(pairs, pairs, pairs.update(dtype=jnp.float32)),
            self._split(asked),
            self._split((*asked, self.spec.config.session_length)),
        )

    def _padded(self, rows: int, config: StageConfig) -> int:
        return rows + -rows % (self.mesh.size * config.microbatches)

    def _history(self, rows: int) -> Any:
        one = self.spec.empty_history(1)
        return jax.tree.map(lambda x: self._split((rows, *x.shape[1:]), x.dtype), one)

    def _split(self, shape: tuple[int, ...], dtype: Any = jnp.int32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(self.mesh, SPLIT))
