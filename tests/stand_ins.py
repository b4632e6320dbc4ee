"""Stand-ins for the neural network, for tests of the machinery around it.

Tracing and compiling the real network takes most of a minute for each new vocabulary or config.
The stand-in is a bag of embeddings, trained by the real optimiser on the real mesh. Its update
depends on the batch, the fold's offset, the random key and GRPO's reference, so a run that resumes
with any of them wrong ends with other weights.

`python -m tests.stand_ins FLAGS` is `train` with the stand-in network.
"""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax import lax

from recpilot_jax.evaluation.metrics import DEPTH
from recpilot_jax.kernels.head import MASKED, WORD
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.learner.means import shares
from recpilot_jax.learner.mesh import (
    ATTRIBUTES,
    AXES,
    SPLIT,
    TABLE,
    WHOLE,
    gradient_norm,
    layout,
    on_each_device,
    row_keys,
    summed,
    whole_gradient,
)
from recpilot_jax.learner.optimiser import (
    compiled_step,
    descend,
    make_optimiser,
    with_offset,
    without_table,
)
from recpilot_jax.learner.touched_rows import SparseTable, TouchedRows
from recpilot_jax.model import artefact
from recpilot_jax.model.card import PATHS
from recpilot_jax.model.runner import BATCH
from recpilot_jax.policy.batch import PackedBatch
from recpilot_jax.policy.count_tables import COUNTS
from recpilot_jax.policy.covisitation import COVISIT_WEIGHT, COVISITS
from recpilot_jax.policy.losses import Mean
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import EOS, FIRST_ACTION, PAD
from recpilot_jax.run.results import evaluator, ranker
from recpilot_jax.run.training import trainer
from tests.programs import remembering

TRAIN = "-m", __spec__.name
"""Python's arguments for a process of `train` with the stand-in network."""
_STEPS = "supervised", "grpo"
REWARDS = "outcome", "process", "length", "format"


def _shapes(spec):
    def of(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    width = spec.config.width
    shapes = {
        TABLE: {"embedding": of(spec.tokens.size, width)},
        "mix": {"kernel": of(width, width)},
    }
    if spec.attribute_values:
        shapes[ATTRIBUTES] = {"embedding": of(spec.attribute_values, width)}
    return shapes


def _init(spec, key):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: random.normal(0, 0.2, x.shape).astype(x.dtype), spec.shapes())


def _bag(spec, params, tokens):
    """The mean of each row's embeddings, scaled by a number that depends on all other weights."""
    rows = spec.shards.take(params[TABLE]["embedding"], tokens, jnp.float32)
    others = jax.tree.leaves(
        {name: params[name] for name in params if name not in (TABLE, COUNTS, COVISITS)}
    )
    return rows.mean(1) * (1 + sum(leaf.mean() for leaf in others))


@remembering
def _make_step(spec, config, mesh, own_rewards=None):
    """For either stage: GRPO's step also takes the reference."""
    assert own_rewards is None, "only the real network samples sessions to reward"

    def step(rates, state, batch, items, *reference):
        if is_packed := isinstance(batch, PackedBatch):
            batch = batch._replace(target=batch.target[:, 0])
        noise = jax.vmap(jax.random.uniform)(row_keys(state.step_key(), len(batch.target)))

        def loss(params):
            params = with_offset(params, items.offset(state.step))
            wanted = _bag(spec, reference[0] if reference else params, batch.target)
            errors = (_bag(spec, params, batch.history.tokens) - wanted - noise[:, None]) ** 2
            value = shares({"loss": Mean.of(errors.mean(-1), batch.target[:, 0] != PAD)})["loss"]
            metrics = {"tokens": jnp.count_nonzero(batch.target), "flops": jnp.float32(1)}
            if reference:
                metrics |= {f"reward/{part}": -value / len(REWARDS) for part in REWARDS}
                metrics |= {"reward": -value, "kl": value, "entropy": value}
                metrics |= {"clipped_share": 0 * value, "tied_groups": 0 * value}
                metrics |= {"distinct_endings": 0 * value}
            return value, metrics

        if is_packed:
            state, metrics = _descend_by_row(spec, rates, state, loss)
        else:
            state, metrics = descend(state, loss, make_optimiser(rates, spec.traits))
        return state._replace(step=state.step + 1), metrics

    return compiled_step(step, mesh, config)


def _descend_by_row(spec, rates, state, loss):
    """Every row counts as touched."""
    (value, metrics), gradient = jax.value_and_grad(loss, has_aux=True)(state.params)
    gradient, network = whole_gradient(gradient), without_table(state.params)
    touched = TouchedRows.of(spec, state.params, jnp.zeros(0, int), jnp.arange(spec.tokens.size))
    sparse, of_rows = SparseTable(rates, spec.traits), touched.read(gradient[TABLE]["embedding"])
    table, records = sparse.updated(state, touched, sparse.current_rows(state, touched), of_rows)
    norm = gradient_norm(gradient)
    optimiser = make_optimiser(rates, spec.traits, norm=lambda _: norm)
    updates, opt_state = optimiser.update(without_table(gradient), state.opt_state, network)
    params = optax.apply_updates(network, updates) | {TABLE: {"embedding": table}}
    state = state._replace(params=params, opt_state=opt_state, rows=records)
    return state, summed({"loss": value, **metrics}) | {"grad_norm": norm}


def _buying(spec, ends):
    session = np.zeros(spec.config.session_length, np.int32)
    session[:5] = FIRST_ACTION, -1, spec.tokens.purchase, -1, EOS
    return jnp.where(session < 0, ends[..., None], session)


def _explore(spec, samples, k, params, tokens):
    """The items nearest to the history, and trajectories that click and buy the first few."""
    table, first = params[TABLE]["embedding"], spec.tokens.first_item
    table = spec.shards.gathered(table)[first : spec.tokens.size]
    scores, items = lax.top_k(_bag(spec, params, tokens) @ table.T, min(k, len(table)))
    items += first
    sessions = _buying(spec, items[:, np.arange(samples) % items.shape[1]])
    ranking = {"items": items, "scores": scores, "trajectory": jnp.zeros_like(items)}
    return ranking, {"tokens": sessions, "log_prob": jnp.zeros(sessions.shape[:2])}


@remembering
def _ranking_programs(spec, config, mesh, seed, every_scoring):
    """They ignore barred items and counts."""

    def program(params, history):
        ranking, sampled = _explore(spec, config.samples, DEPTH, params, history.tokens)
        scorings = "mean", "trajectory", *["intent"] * spec.traits.purchase_head
        ranked = {f"{scoring}/{name}": ranking[name] for scoring in scorings for name in ranking}
        return lax.all_gather(ranked | sampled, AXES, tiled=True)

    jitted = jax.jit(on_each_device(program, mesh, (layout(spec.shapes()), SPLIT), WHOLE))

    @jax.jit
    def ranking(params, history, barred=None):
        own = {name: params[name] for name in params.keys() - {COUNTS, COVISITS, COVISIT_WEIGHT}}
        return jitted(own, history)

    return ranking, ranking


def _artefact(card, items, rows):
    """It ignores the filters."""
    spec = artefact.spec_of(card)

    def program(weights, history, seed, barred, *ends):
        params = traverse_util.unflatten_dict(weights, sep="/")
        ranking, sampled = _explore(spec, card.candidates.samples, card.most_k, params, history[0])
        for given in ends:
            wanted = jnp.where(given == PAD, ranking["items"][:, :PATHS], given)
            paths = _buying(spec, wanted)
            ranking |= {"path_ends": wanted, "paths": paths, "path_log_prob": 0.0 * wanted}
        return ranking | sampled

    weights = artefact.weight_shapes(spec, artefact.Additions.of(card, items))
    history = tuple(card.empty_history(rows))
    barred = np.zeros((ceil_div(rows, WORD), card.tokens.first_item + items), np.int32)
    ends = [np.zeros((rows, PATHS), np.int32)] * card.policy.traits.paths
    return jax.export.export(jax.jit(program))(weights, history, np.uint32(0), barred, *ends)


def _head_artefact(card, items, network=None):
    """Its query is the bag of the history, and it copies nothing."""
    spec = artefact.spec_of(card)

    def program(weights, history):
        hidden = _bag(spec, traverse_util.unflatten_dict(weights, sep="/"), history[0])[:, None]
        specials = jnp.tile(jnp.arange(card.tokens.first_item), (hidden.shape[0], 1))
        return hidden, specials, jnp.full(specials.shape, MASKED)[:, None]

    weights = artefact.weight_shapes(spec, artefact.Additions.of(card, items))
    return jax.export.export(jax.jit(program))(weights, artefact.any_history(spec))


@contextlib.contextmanager
def artefacts(real_rows=()):
    """Exports get stand-in programs, except those for these numbers of rows."""
    real, head = artefact.build, artefact.build_head if real_rows else _head_artefact

    def build(card, items, rows, network=None):
        return (real if rows in real_rows else _artefact)(card, items, rows)

    with mock.patch.multiple(artefact, build=build, build_head=head):
        yield


@contextlib.contextmanager
def training():
    """Stand-in steps and rankings over the real network's weights, which `load` can then serve."""
    with (
        mock.patch.multiple(trainer, **{f"make_{step}_step": _make_step for step in _STEPS}),
        mock.patch.object(ranker, "ranking_programs", _ranking_programs),
        mock.patch.object(evaluator, "fitting_sets", lambda dataset: ()),
        mock.patch.object(PolicySpec, "init", _init),
        artefacts(real_rows=[1, BATCH]),
    ):
        yield


@contextlib.contextmanager
def network():
    """No real network at all. With two arrays of weights, checkpoints are quick too."""
    with training(), artefacts(), mock.patch.object(PolicySpec, "shapes", _shapes):
        yield


if __name__ == "__main__":
    from recpilot_jax import train

    with network():
        train.main()
