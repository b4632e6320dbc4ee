import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest

from recpilot_jax.kernels.backends.native import FEWEST_ROUNDED_ITEMS, Native
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.kernels.head import whole_logits
from recpilot_jax.kernels.log_probs import log_normaliser
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.grpo import grpo_loss, make_grpo_step, roll_out
from recpilot_jax.learner.mesh import (
    AXES,
    SPLIT,
    WHOLE,
    make_mesh,
    on_each_device,
    on_host,
    on_mesh,
    row_keys,
    split_rows,
)
from recpilot_jax.learner.optimiser import ItemInputs, initial_state
from recpilot_jax.learner.own_rewards import OwnRewards, UserReward
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.policy.candidates import by_purchase_head, list_head
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.sampled_softmax import Negatives, chances
from recpilot_jax.policy.sampled_table import SampledTable
from recpilot_jax.policy.sampling import score_sessions
from recpilot_jax.policy.steering import STEERING
from recpilot_jax.policy.tokens import EOS
from recpilot_jax.run.rewards.user_rewards import first_steering
from tests.fixtures import (
    BUY,
    CLICK,
    WHOLE_NETWORK,
    assert_trees_close,
    ending_early,
    random_batch,
    random_head,
    random_weights,
    tiny_policy,
)
from tests.kernels.backends import needs_bfloat16

CONFIG = dataclasses.replace(WHOLE_NETWORK, temperature=0.7, top_p=0.9, group_size=4)
SPEC, _ = tiny_policy(items=20)
PARAMS, REFERENCE = (ending_early(random_weights(SPEC, seed)) for seed in (0, 1))


@functools.cache
def first_update_on(devices, fresh=True):
    """Returns the rollout, and the metrics and gradient of the first update on it."""
    mesh = make_mesh(jax.devices()[:devices])

    def run(batch, params, reference):
        keys = row_keys(jax.random.key(0), len(batch.target))
        rollout, sampled = roll_out(SPEC, CONFIG, params, reference, batch, keys)
        loss = functools.partial(grpo_loss, SPEC, CONFIG, fresh=fresh)
        (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(params, rollout)
        return rollout, jax.lax.psum((sampled | metrics | {"loss": value}, grads), AXES)

    jitted = jax.jit(on_each_device(run, mesh, (SPLIT, WHOLE, WHOLE), (SPLIT, WHOLE)))
    return lambda batch, reference: jax.device_get(
        jitted(split_rows(batch, mesh), PARAMS, reference)
    )


def test_on_the_first_update_every_ratio_is_one_and_the_loss_but_not_its_gradient_is_zero():
    rollout, (metrics, grads) = first_update_on(1)(random_batch(SPEC, 6), PARAMS)

    @jax.jit
    def new_log_probs(params):
        policy, allowed = SPEC.bind(params), SPEC.grammar.along(rollout.sessions)
        encoding = policy.encode(rollout.history)
        return score_sessions(policy, encoding, rollout.sessions, allowed, 0.7)[0]

    np.testing.assert_allclose(
        np.exp(new_log_probs(PARAMS) - rollout.samples.log_probs), 1, atol=1e-4
    )
    np.testing.assert_allclose(rollout.reference_log_probs, rollout.samples.log_probs, atol=1e-4)
    assert abs(metrics["loss"]) < 1e-5 and metrics["kl"] < 1e-8 and metrics["clipped_share"] == 0
    assert optax.tree.norm(grads) > 0.05


@pytest.mark.slow
def test_the_samplers_sums_give_the_loss_and_gradient_of_a_pass_of_their_own():
    batch = random_batch(SPEC, 6)
    assert_trees_close(
        first_update_on(1)(batch, REFERENCE), first_update_on(1, False)(batch, REFERENCE)
    )


@pytest.mark.slow
def test_four_devices_with_two_padded_rows_give_the_samples_and_gradient_of_one():
    batch = random_batch(SPEC, 6)
    (one, expected), (four, found) = (first_update_on(n)(batch, REFERENCE) for n in (1, 4))
    np.testing.assert_array_equal(four.sessions[:6], one.sessions)
    assert not four.sessions[6:].any()
    assert_trees_close(found, expected)


def test_one_history_gets_different_samples_on_each_device():
    batch = jax.tree.map(lambda x: x.repeat(6, 0), random_batch(SPEC, 1))
    rollout, _ = first_update_on(4)(batch, REFERENCE)
    assert len(np.unique(rollout.sessions[:6], axis=0)) == 6


def test_forced_tokens_and_padding_have_no_part_in_the_loss_or_in_kl():
    rollout, (metrics, _) = first_update_on(1)(random_batch(SPEC, 6), REFERENCE)
    counted = np.asarray(SPEC.grammar.along(rollout.sessions).is_choice())
    assert (counted < (rollout.sessions > 0)).any() and (rollout.sessions == 0).any()
    gap = rollout.reference_log_probs - rollout.samples.log_probs
    kl = np.ma.masked_array(np.exp(gap) - gap - 1, ~counted)
    assert metrics["kl"] == pytest.approx(kl.mean(), rel=1e-4)
    expected = (CONFIG.kl_weight * kl.mean(-1) - rollout.advantages).mean()
    assert metrics["loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_it_finds_the_best_policy_of_a_small_task_with_several_updates_a_batch():
    # The best policy clicks the one true item and buys it: a reward of 3.
    spec, params = tiny_policy(items=10, session_length=7, network="paper")
    params = ending_early(params)
    config = dataclasses.replace(
        WHOLE_NETWORK,
        steps=150,
        learning_rate=2e-2,
        table_epsilon=1e-8,
        kl_weight=0.0,
        updates_per_batch=2,
    )
    batch, mesh = random_batch(spec, 8), make_mesh(jax.devices()[:1])
    batch.session_items[:], batch.target[:] = 9, [CLICK, 9, BUY, 9, EOS, 0, 0]
    step, batch = make_grpo_step(spec, config, mesh), split_rows(batch, mesh)
    state = on_mesh(initial_state(params, config, jax.random.key(0)), mesh)
    history = []
    for _ in range(config.steps):
        state, metrics = step(state, batch, ItemInputs(), params)
        history.append(jax.device_get(metrics))
    assert history[0]["reward"] < 2 and history[-1]["reward"] > 2.9
    assert max(metrics["clipped_share"] for metrics in history) > 0
    assert optax.tree.get(state.opt_state, "ScaleByAdamState").count == 2 * state.step == 300


@pytest.mark.slow
@pytest.mark.longest
def test_on_a_sharded_table_steering_learns_and_all_but_the_decoder_stays_as_it_was():
    spec = dataclasses.replace(SPEC, item_shards=2)
    config = GrpoConfig(20, learning_rate=1e-2, group_size=4, own_weight=1.0, microbatches=2)
    values = np.float32(np.arange(20) % 2)
    odd = UserReward(SteeredBy("odd", 4.0, "item"), lambda s: s.last_item % 2, values)
    own, mesh = OwnRewards((odd,), spec.grammar), make_mesh(item_shards=2)
    params = PARAMS | first_steering(own, spec)
    state = on_mesh(initial_state(params, config, jax.random.key(0)), mesh)
    step, reference = make_grpo_step(spec, config, mesh, own), on_mesh(PARAMS, mesh)
    batch, earned = split_rows(random_batch(SPEC, 8), mesh, 2), []
    for _ in range(config.steps):
        state, metrics = step(state, batch, ItemInputs(), reference)
        earned.append(float(metrics["reward/own/odd"]))
    found = on_host(state.params, spec.shards, mesh)
    is_same = jax.tree.map(np.array_equal, found, params)
    assert {name for name in params if not jax.tree.all(is_same[name])} == {
        *spec.network.decoder_weights,
        STEERING,
    }
    assert 1 >= earned[-1] > earned[0] + 0.2 and found[STEERING]["list"][0] > 0


@pytest.mark.slow
def test_a_reward_moves_both_the_sessions_and_the_list_of_a_network_without_steering():
    spec, params = tiny_policy(items=10, network="copy")
    config = dataclasses.replace(
        WHOLE_NETWORK, steps=40, learning_rate=1e-2, table_epsilon=1e-8, group_size=4
    )
    batch, mesh, params = random_batch(spec, 8), make_mesh(jax.devices()[:1]), ending_early(params)
    first = UserReward(SteeredBy("first", 10.0, "item"), lambda s: s.last_item == 0)
    step = make_grpo_step(spec, config, mesh, OwnRewards((first,), spec.grammar))
    state, earned = on_mesh(initial_state(params, config, jax.random.key(0)), mesh), []
    for _ in range(config.steps):
        state, metrics = step(state, split_rows(batch, mesh), ItemInputs(), params)
        earned.append(float(metrics["reward/own"]))

    @jax.jit
    def share_led_by_it(params):
        head = list_head(spec.bind(params), batch.history)
        return (by_purchase_head(spec, head, 1)[1] == 8).mean()

    assert earned[-1] > earned[0] + 0.2
    assert share_led_by_it(state.params) > share_led_by_it(params) + 0.2


def on_a_sample(spec, key, count, popularity):
    """Returns a rollout among sampled items, and its sessions' log-probs by teacher forcing."""
    negatives = Negatives.draw(key, spec.tokens, count, chances(popularity, count))
    batch, mesh = random_batch(spec, 4), make_mesh(jax.devices()[:1])

    def run(batch, params):
        keys = row_keys(key, len(batch.target))
        return roll_out(spec, CONFIG, params, params, batch, keys, None, negatives)[0]

    run = jax.jit(on_each_device(run, mesh, (SPLIT, WHOLE), SPLIT))
    return negatives, run(batch, ending_early(random_weights(spec, 0)))


def test_among_sampled_items_every_ratio_is_one_and_new_items_come_from_the_sample():
    spec, _ = tiny_policy(items=200, hyper=Hyperparameters(first_copy_logit=-9))
    negatives, rollout = on_a_sample(spec, jax.random.key(1), 24, np.linspace(0, 4, 200))
    np.testing.assert_allclose(rollout.reference_log_probs, rollout.samples.log_probs, atol=1e-4)
    new = np.hstack(list(map(np.setdiff1d, rollout.sessions, rollout.history.tokens)))
    new = new[new >= spec.tokens.first_item]
    assert len(new) > 5 and np.isin(new, negatives.tokens).all()


def test_a_sampled_table_holds_the_whole_tables_mass_on_average():
    head, vocabulary = random_head(0, 2, 3, 208, 4, closed_share=0), tiny_policy(200)[0].tokens
    head = head._replace(hidden=head.hidden / 3, table=head.table.at[:8].set(0))
    of_items = chances(np.linspace(0, 2, 200), 40)

    def mass(key):
        negatives = Negatives.draw(key, vocabulary, 40, of_items)
        sample = SampledTable.of(negatives, head.table, head.shards, np.float32)
        return jax.numpy.exp(log_normaliser(sample.in_head(head), Xla()))

    found = jax.lax.map(mass, jax.random.split(jax.random.key(0), 400)).mean(0)
    specials = np.array([8 - np.isin(range(8), ids).sum() for ids in head.extra_ids])[:, None]
    np.testing.assert_allclose(found, np.exp(whole_logits(head)).sum(-1) - specials, rtol=0.03)


@needs_bfloat16
def test_with_the_table_multiplied_in_bfloat16_the_first_ratio_is_still_one():
    spec, params = tiny_policy(FEWEST_ROUNDED_ITEMS, network="paper", dtype="auto")
    spec, mesh = (
        dataclasses.replace(spec, kernels=Kernels.of(Native())),
        make_mesh(jax.devices()[:1]),
    )
    config = dataclasses.replace(CONFIG, steps=1, clip=1e-4)
    state = on_mesh(initial_state(params, config, jax.random.key(0)), mesh)
    batch, step = split_rows(random_batch(spec, 4), mesh), make_grpo_step(spec, config, mesh)
    metrics = step(state, batch, ItemInputs(), params)[1]
    assert spec.product_dtype == "bfloat16"
    assert metrics["clipped_share"] == 0 and metrics["kl"] < 1e-6 < metrics["grad_norm"]
