"""Small inputs and checks that several test files share."""

import contextlib
import dataclasses
import resource

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.kernels.head import MASKED, Head, whole_logits
from recpilot_jax.learner.checkpoint_writer import CheckpointWriter
from recpilot_jax.policy.batch import Batch, History, OrderedHistory
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.grammar import Allowed
from recpilot_jax.policy.item_rows import POPULARITY
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import BOS, EOS, UNKNOWN, Tokens
from recpilot_jax.run.setup.gin_config import GinSettings

DAY = 86_400
CLICK, FAVORITE, CART, BUY = range(4, 8)
FIRST_ITEM = 8
SMALL_TILES = Xla(rows=8, items=128)
TINY = PolicyConfig(
    width=16,
    mlp_width=32,
    head_width=8,
    encoder_layers=1,
    decoder_layers=1,
    dropout=0.0,
    dtype="float32",
    history_length=12,
    memory_slots=8,
    encoder_slots=6,
    session_length=8,
)
FULL = {"attention": "full", "item_width": 12, "head_width": 16, "encoder_layers": 2}
COPY = dataclasses.replace(TINY, network="copy")
WHOLE_NETWORK = GinSettings(["rewards/whole_network.gin"]).config().grpo
TINY_GIN = """
include 'grpo.gin'
SL_STEPS = 12
GRPO_STEPS = 6
BATCH_SIZE = 6
MIN_ITEM_EVENTS = 2
RunConfig.kernels = 'xla'
RunConfig.log_every = 2
RunConfig.checkpoint_seconds = 0
RunConfig.refit = False
RunConfig.validation_users = 20
SupervisedConfig.validate_every = 4
GrpoConfig.validate_every = 3
GrpoConfig.group_size = 4
CandidateConfig.samples = 4
PolicyConfig.width = 16
PolicyConfig.mlp_width = 32
PolicyConfig.head_width = 8
PolicyConfig.encoder_layers = 1
PolicyConfig.decoder_layers = 1
PolicyConfig.history_length = 24
PolicyConfig.memory_slots = 12
PolicyConfig.encoder_slots = 8
PolicyConfig.session_length = 8
"""


def tiny_policy(items=50, seed=0, opens_with_purchase=False, **settings):
    config = dataclasses.replace(TINY, **settings)
    spec = PolicySpec(config, Tokens(items), opens_with_purchase, Kernels.of(SMALL_TILES))
    return spec, random_weights(spec, seed)


def random_weights(spec, seed):
    """Norm scales are random too, so that a test notices one that is misplaced."""
    random = np.random.default_rng(seed)

    def draw(path, leaf):
        noise = random.normal(size=leaf.shape).astype(np.float32)
        scale = {"kernel": 0.7 * leaf.shape[0] ** -0.5, "scale": 0.2, "embedding": 0.4}.get(
            path[-1].key, 1.0
        )
        return noise * np.float32(scale) + (path[-1].key == "scale")

    return jax.tree.map_with_path(draw, spec.shapes())


def ending_early(params):
    """Evens the odds of items and endings, so that sessions have uneven lengths."""
    table = params["token_embedder"]["embedding"].copy()
    if "copy_head" in params:  # Its actions start as likely as all of a real table's items.
        table[:, POPULARITY] += 2.5
        table[UNKNOWN, POPULARITY] += 3
    else:
        table[:, 0] += 4
        table[[EOS, BUY], 0] += 3
    return params | {"token_embedder": {"embedding": table}}


def random_batch(spec, rows, seed=0, rare=False):
    """Histories of uneven length with repeated items, and `click a b, buy a` as each session."""
    random, length = np.random.default_rng(seed), spec.config.history_length
    present = np.arange(length) < random.integers(3, length + 1, (rows, 1))

    def column(low, high):
        return random.integers(low, high, (rows, length), np.int32) * present

    history = History(
        column(FIRST_ITEM, spec.tokens.size), column(0, 4), column(1, 9), column(0, 9)
    )
    if rare:
        history.tokens[:, 0] = spec.tokens.size + 1
    history.tokens[:, 2] = history.tokens[:, 0]
    items = history.tokens[:, :2]
    target = np.zeros((rows, spec.config.session_length), np.int32)
    target[:, :6] = [[CLICK, a, b, BUY, a, EOS] for a, b in items]
    batch = Batch(history, target, items.copy(), np.tile([True, False], (rows, 1)))
    return in_order(batch, spec.features) if spec.traits.packed else batch


def in_order(batch, features=0, in_session=0):
    """The batch as the causal network reads it: a marker first, and a session for each day."""
    tokens, action, repeats, age = (np.roll(column, 1, 1) for column in batch.history)
    present = tokens > 0
    tokens[:, 0], present[:, 0] = BOS, False
    age = -np.sort(-age * present - 99 * (tokens == BOS), 1) * present
    opens = np.diff(age, prepend=-1) != 0
    opens[:, 1] = True
    empty = OrderedHistory.empty(*tokens.shape, features)
    history = empty._replace(
        tokens=tokens,
        action=action * present,
        repeats=repeats * present,
        age=age,
        opens=opens.astype(np.int32),
        hour=(tokens % 24 + 1) * present,
        weekday=(age % 7 + 1) * present,
        in_session=empty.in_session + in_session,
    )
    return batch._replace(history=history)


def random_head(seed, histories, rows, items, extras, closed_share=0.3, width=8):
    """Every history's first extra is usable, so that a closed row still has a choice."""
    random = np.random.default_rng(seed)
    ids = np.array(
        [random.choice(items, extras, replace=False) for _ in range(histories)], np.int32
    )
    ids[:, 1:][random.random((histories, extras - 1)) < 0.3] = -1
    logits = np.where(ids[:, None] >= 0, random.normal(0, 2, (histories, rows, extras)), MASKED)
    return jax.device_put(
        Head(
            hidden=random.normal(0, 0.7, (histories, rows, width)).astype(np.float32),
            table=random.normal(size=(items, width)).astype(np.float32),
            table_open=random.random((histories, rows)) >= closed_share,
            extra_ids=ids,
            extra_logits=logits.astype(np.float32),
        )
    )


def with_rows_repeated(head, count):
    """The head with `count` copies of each row, for drawing many tokens in one call."""
    rows = ("hidden", "table_open", "extra_logits")
    return head._replace(
        **{name: np.asarray(getattr(head, name)).repeat(count, 1) for name in rows}
    )


def all_logits(spec, params, history, sessions):
    def run(params, history, sessions):
        policy = spec.bind(params)
        encoding = policy.encode(history)
        states = policy.decode(encoding, sessions[:, None])[:, 0]
        anything = Allowed(
            jnp.ones((*sessions.shape, FIRST_ITEM), bool), jnp.ones(sessions.shape, bool)
        )
        return whole_logits(policy.head(encoding, states, anything, 1.0))

    return np.asarray(jax.jit(run)(params, history, sessions))


def assert_trees_close(found, expected, atol=1e-5):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=atol, rtol=atol), found, expected
    )


def assert_frequencies(draws, probabilities):
    """No count is in a tail as far out as 4.5 standard errors, and no token is impossible."""
    counts = np.bincount(np.ravel(draws), minlength=len(probabilities))
    expected = np.asarray(probabilities, np.float64) * counts.sum()
    assert not counts[expected == 0].any()
    tails = np.minimum(stats.poisson.cdf(counts, expected), stats.poisson.sf(counts - 1, expected))
    assert (tails > stats.norm.sf(4.5)).all(), (counts, expected)


@contextlib.contextmanager
def no_room():
    """Has a write past a file's first 150 bytes fail, as on a full disk but with another number."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # JAX's cache, which all the tests share, would be left with programs that are cut off.
    least = jax.config.values[setting := "jax_persistent_cache_min_compile_time_secs"]
    jax.config.update(setting, float("inf"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (150, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        jax.config.update(setting, least)


def refusal(command, *flags):
    """The message with which a command exits."""
    with pytest.raises(SystemExit) as stop:
        command.main([str(flag) for flag in flags])
    assert str(stop.value.code).startswith("error: ")
    return stop.value.code


def save(checkpoints, checkpoint):
    """As a run that has resumed from the step before would, and to the end."""
    writer = CheckpointWriter(checkpoints, checkpoint.progress.total_steps - 1)
    with contextlib.closing(writer):
        writer.save(checkpoint)


def visitors(shop):
    """The shop's log with a new id for each day of each user."""
    log = pd.read_csv(shop.log, dtype={"item": str})
    return log.assign(user=log.user + "/" + (log.time // DAY).astype(str))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def held_out(log, run):
    """The past and the test of a run's own split, as parts of its log."""
    dataset = Dataset(run / "data")
    sessions, day = dataset.sessions(Role.TEST), log.time // DAY
    users = np.array(dataset.user_ids)[dataset.user[sessions]]
    own = log.user.map(
        dict(zip(users, dataset.timeline.day[dataset.span(sessions)[0]], strict=True))
    )
    return log[~(day >= own)], log[day == own]
