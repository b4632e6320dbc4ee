"""The training state, the optimiser, and the update that supervised training and GRPO share."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, Key, UInt32

from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.learner.config import StageConfig
from recpilot_jax.learner.mesh import (
    ATTRIBUTES,
    BY_ITEM,
    SPLIT,
    TABLE,
    WHOLE,
    gradient_norm,
    layout,
    on_each_device,
    platform_of,
    summed,
    whole_gradient,
)
from recpilot_jax.learner.rates import Rates
from recpilot_jax.policy.networks.traits import Traits
from recpilot_jax.policy.sampled_softmax import Chances
from recpilot_jax.policy.spec import Params

Metrics = dict[str, Array]
ADAM_EPSILON = 1e-8
ADAM_STATE = "ScaleByAdamState"
BRIEF_STAGE = 800
"""With no more steps than this, a stage gains more from compiling sooner than its steps lose."""


class ItemInputs(NamedTuple):
    """The per-item arrays that a training step reads besides the item embedding table."""

    offsets: Float[Array, "V folds E"] | None = None
    """Offsets that turn the item table into one initialised without each fold of users."""
    bags: Float[Array, "V 2K"] | None = None
    """For each token, the indices of its K attribute embeddings, and then their K weights."""
    chances: Chances | None = None
    """The distribution of a sampled softmax's negative items. With None the softmax is exact."""

    def offset(self, step: Int[Array, ""], rows: Any = slice(None)) -> Float[Array, "U E"] | None:
        """Returns some `rows` of the offset of a step's fold. Batches take the folds in turn."""
        if self.offsets is None:
            return None
        return self.offsets.at[rows, step % self.offsets.shape[1]].get(mode="fill", fill_value=0)


class SeveralBatches(NamedTuple):
    """The batches of one dispatch, stacked along the second axis. Only the first `used` count."""

    batches: Any
    used: Int[ArrayLike, ""]


class TrainState(NamedTuple):
    """The arrays that a training step reads and updates."""

    params: Params
    opt_state: optax.OptState
    step: Int[Array, ""]
    """The number of steps done in the current stage: supervised training or GRPO."""
    key_data: UInt32[Array, "2"]
    rows: Params | None = None
    """Each item embedding's mean squared gradient, and the last step that updated it.

    Training on packed sequences keeps these in place of Adam's moments for the item table.
    """

    def step_key(self) -> Key[Array, ""]:
        return jax.random.fold_in(jax.random.wrap_key_data(self.key_data), self.step)


def make_optimiser(
    rates: Rates, traits: Traits | None = None, norm: Callable[[Params], Array] = gradient_norm
) -> optax.GradientTransformation:
    """Builds AdamW with clipping, warm-up, cosine decay and its own epsilon for item embeddings."""

    def clipped(grads: Params, _: object) -> Params:
        return optax.tree.scale(jnp.minimum(1, rates.max_grad_norm / norm(grads)), grads)

    # Shrinking a gradient is the same to Adam as raising its epsilon, and needs no second state.
    shrink = optax.scale(ADAM_EPSILON / rates.table_epsilon)
    return optax.chain(
        optax.stateless(clipped),
        optax.masked(shrink, lambda params: {name: name == TABLE for name in params}),
        optax.scale_by_adam(b2=rates.adam_b2, eps=ADAM_EPSILON),
        optax.stateless(functools.partial(_with_weight_decay, rates, traits)),
        optax.scale_by_learning_rate(rates.at),
    )


def _with_weight_decay(
    rates: Rates, traits: Traits | None, updates: Params, params: Params
) -> Params:
    """Adds weight decay to Adam's updates.

    In a network that trains on packed sequences, item embeddings have their own learning rate and
    decay, and their columns of statistics from the event log stay fixed.
    """
    columns = traits.direction if traits and traits.packed else None

    def of_rows(update: Array, rows: Array) -> Array:
        factors = jnp.zeros(rows.shape[1]).at[columns].set(rates.table_rate)
        return factors * (update + rates.table_decay * rows)

    def of_others(update: Array, weights: Array) -> Array:
        return update + rates.weight_decay * weights

    rows = (TABLE, ATTRIBUTES) if columns else ()
    return {
        name: jax.tree.map(of_rows if name in rows else of_others, updates[name], params[name])
        for name in params
    }


def initial_state(
    params: Params, config: StageConfig, key: Key[Array, ""], *, by_row: bool = False
) -> TrainState:
    """Builds the first training state from a copy of `params`, since steps donate their buffers.

    With `by_row`, the item table gets row-wise optimiser state in place of Adam's moments.
    """
    params, rows = jax.tree.map(jnp.copy, params), None
    if by_row:
        count = len(params[TABLE]["embedding"])
        rows = {TABLE: {"square": jnp.zeros(count), "step": jnp.zeros(count, jnp.int32)}}
    opt_state = make_optimiser(Rates.of(config)).init(without_table(params) if by_row else params)
    return TrainState(params, opt_state, jnp.int32(0), jax.random.key_data(key), rows)


def without_table(params: Params) -> Params:
    return {name: weights for name, weights in params.items() if name != TABLE}


def with_offset(params: Params, offset: Float[Array, "V E"] | None) -> Params:
    if offset is None:
        return params
    return params | {TABLE: {"embedding": params[TABLE]["embedding"] + offset}}


def descend(
    state: TrainState,
    loss: Callable[[Params], tuple[Array, Metrics]],
    optimiser: optax.GradientTransformation,
    frozen: Collection[str] = (),
) -> tuple[TrainState, Metrics]:
    """Applies one optimiser update. `loss` gives this device's part of the loss over all devices.

    The weights named in `frozen` get no gradient and no decay, and their moments are not read.
    """

    def trained(params: Params) -> Params:
        return {name: weights for name, weights in params.items() if name not in frozen}

    params, adam = trained(state.params), optax.tree.get(state.opt_state, ADAM_STATE)
    of_trained = jax.value_and_grad(lambda own: loss(state.params | own), has_aux=True)
    (value, metrics), grads = of_trained(params)
    grads, metrics = whole_gradient(grads), summed({"loss": value, **metrics})
    with jax.named_scope("optimiser"):
        opt_state = optax.tree.set(state.opt_state, mu=trained(adam.mu), nu=trained(adam.nu))
        updates, opt_state = optimiser.update(grads, opt_state, params)
        params, new = optax.apply_updates(params, updates), optax.tree.get(opt_state, ADAM_STATE)
        opt_state = optax.tree.set(opt_state, mu=adam.mu | new.mu, nu=adam.nu | new.nu)
    state = state._replace(params=state.params | params, opt_state=opt_state)
    return state, metrics | {"grad_norm": gradient_norm(grads)}


def _in_turn(
    step: Callable[..., Any], state: TrainState, several: SeveralBatches, *rest: Any
) -> tuple[TrainState, Metrics]:
    def on_batch(place: Int[Array, ""] | int, state: TrainState) -> tuple[TrainState, Metrics]:
        return step(state, jax.tree.map(lambda x: x[:, place], several.batches), *rest)

    def advance(place: Array, so_far: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
        state, metrics = on_batch(place, so_far[0])
        return state, jax.tree.map(lambda rows, x: rows.at[place].set(x), so_far[1], metrics)

    most = jax.tree.leaves(several.batches)[0].shape[1]
    rows = {name: jnp.zeros(most) for name in jax.eval_shape(on_batch, 0, state)[1]}
    return jax.lax.fori_loop(0, several.used, advance, (state, rows))


class CompiledStep(NamedTuple):
    """A jitted step with its `Rates` bound. It takes the state, a batch and the `ItemInputs`."""

    jitted: Any
    rates: Float[np.ndarray, "settings"]

    def __call__(self, *inputs: Any) -> tuple[TrainState, Metrics]:
        return self.jitted(self.rates, *inputs)

    def with_rates(self, rates: Rates) -> "CompiledStep":
        return CompiledStep(self.jitted, np.array(rates, np.float32))

    def trace(self, *inputs: Any) -> jax.stages.Traced:
        return self.jitted.trace(self.rates, *inputs)

    def lower(self, *inputs: Any) -> jax.stages.Lowered:
        return self.trace(*inputs).lower()


def compiled_step(step: Callable[..., Any], mesh: Mesh, config: StageConfig) -> CompiledStep:
    """Jits `step(rates, state, batch, items, *weights)`, written for one device, over the mesh.

    The state's buffers are donated. Given `SeveralBatches`, it takes a step on each, and returns
    the steps' metrics in rows.
    """
    of_items = ItemInputs(BY_ITEM, BY_ITEM, WHOLE)  # type: ignore[arg-type]

    def whole_step(rates: Array, state: TrainState, batch: Any, *rest: Any) -> Any:
        is_several = isinstance(batch, SeveralBatches)

        def on_a_device(rates: Any, *inputs: Any) -> tuple[TrainState, Metrics]:
            own = functools.partial(step, Rates._make(rates))
            return _in_turn(jax.jit(own), *inputs) if is_several else own(*inputs)

        of_batch = SeveralBatches(SPLIT, WHOLE) if is_several else SPLIT  # type: ignore[arg-type]
        inputs = WHOLE, layout(state), of_batch, of_items, *layout(rest[1:])
        mapped = on_each_device(on_a_device, mesh, inputs, (layout(state), WHOLE))
        return mapped(rates, state, batch, *rest)

    is_brief = config.length <= BRIEF_STAGE
    jitted = quick_jit(whole_step, platform_of(mesh), is_brief=is_brief, donate_argnums=1)
    return CompiledStep(jitted, np.array(Rates.of(config), np.float32))
