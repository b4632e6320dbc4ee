"""The causal encoder: what a step may see, and that training and inference see the same."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from recpilot_jax.kernels.head import MASKED, whole_logits
from recpilot_jax.policy.batch import OrderedHistory
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.networks.causal.purchase_head import Queries
from recpilot_jax.policy.networks.causal.step_features import step_features
from recpilot_jax.policy.tokens import BOS
from tests.fixtures import FIRST_ITEM, FULL, random_weights, tiny_policy

LENGTH, SECOND_USER = 30, 9
SPEC = dataclasses.replace(tiny_policy(6, encoder_layers=2, encoder_slots=4)[0], features=2)
WHOLE = dataclasses.replace(tiny_policy(6, **FULL)[0], features=2)
PARAMS = {spec: jax.device_put(random_weights(spec, 0)) for spec in (SPEC, WHOLE)}
each_attention = pytest.mark.parametrize("spec", PARAMS, ids=["window", "full"])
STEP_FIELDS = OrderedHistory._fields[:-2]


def two_users(seed):
    """One packed row. Its items are few, so that they come again, and one of them is rare."""
    random = np.random.default_rng(seed)

    def column(low, high):
        return random.integers(low, high, (1, LENGTH), np.int32)

    tokens, opens = column(FIRST_ITEM, SPEC.tokens.size + 1), column(0, 2)
    tokens[0, [0, SECOND_USER]] = BOS
    opens[0, [0, 1, SECOND_USER, SECOND_USER + 1]] = 1
    return OrderedHistory.empty(1, LENGTH, 2)._replace(
        tokens=tokens,
        action=column(0, 4),
        repeats=column(1, 4),
        age=200 - (opens * column(0, 5)).cumsum(1, np.int32),
        opens=opens,
        hour=column(1, 25),
        weekday=column(1, 8),
        features=random.uniform(1, 9, (1, LENGTH, 2)).astype(np.float32),
    )


@functools.partial(jax.jit, static_argnums=0)
def after_every_step(spec, history):
    policy, drop = spec.bind(PARAMS[spec]), Dropout()
    steps = policy.read_steps(history, drop)
    question = Queries(np.arange(LENGTH)[None], np.ones((1, LENGTH)), np.zeros((1, LENGTH, 3), int))
    reach = question.place - steps.counts.user_start
    states = policy.causal.stack(policy.causal.inputs(steps), reach, drop)
    answer = policy.causal.predict(steps, states, question, drop)
    return answer.hidden[0], answer.copy_logits[0]


@functools.partial(jax.jit, static_argnums=0)
def at_the_end(spec, history):
    policy = spec.bind(PARAMS[spec])
    return whole_logits(policy.purchase_head(policy.encode(history)))[0, 0]


@each_attention
@pytest.mark.parametrize("field", STEP_FIELDS)
def test_an_answer_reads_each_field_of_its_past_and_none_of_its_future_or_of_another_user(
    spec, field
):
    history, other, last = two_users(0), two_users(1), 20

    def answer_with_changed(places):
        values = getattr(history, field).copy()
        values[0, places] = getattr(other, field)[0, places]
        return np.concatenate(
            [x[last] for x in after_every_step(spec, history._replace(**{field: values}))]
        )

    plain = answer_with_changed([])
    for hidden_from_it in (slice(last + 1, None), slice(SECOND_USER)):
        np.testing.assert_allclose(answer_with_changed(hidden_from_it), plain, atol=1e-5)
    assert np.abs(answer_with_changed(slice(last - 3, last + 1)) - plain).max() > 1e-3


@each_attention
@pytest.mark.parametrize("last", [SECOND_USER, SECOND_USER + 2, LENGTH - 1])
def test_a_history_alone_and_padded_gets_the_answer_that_its_last_step_got_in_training(spec, last):
    packed = two_users(0)
    hidden, copy_logits = (np.asarray(x[last]) for x in after_every_step(spec, packed))
    expected = np.array(PARAMS[spec]["token_embedder"]["embedding"]) @ hidden
    copied = (copy_logits > MASKED) & (packed.tokens[0] < SPEC.tokens.size)
    expected[packed.tokens[0, copied]] = copy_logits[copied]

    alone = OrderedHistory.empty(1, LENGTH, 2)._replace(in_session=np.ones(1, np.int32))
    for field in STEP_FIELDS:
        own = getattr(packed, field)[0, SECOND_USER : last + 1]
        getattr(alone, field)[0, : len(own)] = own
    found = at_the_end(spec, alone)[FIRST_ITEM:]
    limit = 1e-3 if spec is WHOLE else 1e-4  # Full attention's mask between users rounds scores.
    np.testing.assert_allclose(found, expected[FIRST_ITEM:], atol=limit)


def test_running_counts_equal_sums_over_the_users_earlier_steps():
    history = two_users(2)
    hyper = SPEC.config.hyper
    found = jax.jit(lambda rows: step_features(rows, SPEC.tokens, hyper))(history)
    tokens, age, visit = history.tokens[0], history.age[0], history.opens[0].cumsum()
    for step in np.flatnonzero(tokens != BOS):
        own = np.arange(SECOND_USER * (step > SECOND_USER), step + 1)
        own = own[tokens[own] == tokens[step]]
        by_visit = [
            (0.5 ** ((visit[step] - visit[own]) / life)).sum() for life in hyper.visit_half_lives
        ]
        by_day = [
            (0.5 ** ((age[own] - age[step]) / life)).sum()
            for life in (*hyper.day_half_lives, np.inf)
        ]
        counts = np.exp(found.features[0, step, : len(by_visit + by_day)]) - 0.1
        np.testing.assert_allclose(counts, by_visit + by_day, rtol=1e-4)
        assert found.is_new[0, step] == (len(own) == 1)
