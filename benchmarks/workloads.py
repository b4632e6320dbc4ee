"""The workloads that are timed: sizes, and made-up weights and batches for all implementations."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from implementations import Call

from recpilot_jax.kernels import autotune
from recpilot_jax.kernels.backends.interface import KERNELS
from recpilot_jax.kernels.checks import Sizes
from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.learner.config import GrpoConfig, SupervisedConfig
from recpilot_jax.policy.batch import (
    Batch,
    History,
    OrderedHistory,
    PackedBatch,
    PackedShape,
    Pairs,
)
from recpilot_jax.policy.config import CandidateConfig, PolicyConfig
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.policy.tokens import BOS, EOS, FIRST_ACTION, Tokens

PAPER_NETWORK = PolicyConfig(
    width=64,
    mlp_width=256,
    head_width=64,
    encoder_layers=2,
    decoder_layers=2,
    dropout=0.0,
    history_length=128,
    memory_slots=128,
    grammar=False,
    network="paper",
)
_PAPER_STAGE: dict[str, Any] = {
    "steps": 10**6,
    "learning_rate": 1e-4,
    "warmup_share": 0.0,
    "table_epsilon": 1e-8,
}
PAPER_GRPO = GrpoConfig(
    **_PAPER_STAGE,
    kl_weight=0.04,
    process_weight=1.0,
    length_weight=1.0,
    distinct_weight=0.0,
    mean_length_weight=0.0,
    scales_advantages=True,
    decoder_only=False,
    own_weight=1.0,
    basket_weight=0.0,
    intent_weight=0.0,
)
PAPER_SUPERVISED = SupervisedConfig(**_PAPER_STAGE, weight_decay=0.01, adam_b2=0.999)
# These three are what `grpo.gin` gives a large log. A test holds them to it.
DEFAULT_NETWORK, DEFAULT_GRPO = PolicyConfig(), GrpoConfig(10**6)
DEFAULT_SUPERVISED = SupervisedConfig(10**6, table_rate=5.0, table_decay=0.0)
NETWORKS = {"default": DEFAULT_NETWORK, "paper": PAPER_NETWORK}
LARGE_NETWORK = PolicyConfig(
    width=1024,
    item_width=128,
    mlp_width=4096,
    heads=8,
    head_width=128,
    encoder_layers=8,
    attention="full",
    history_length=4096,
    dropout=0.2,
)
"""What `models/large.gin` gives. A test holds it to that."""
STEPS = 128
"""The steps of a history of the default network, whose rows have room for more."""
STEPS_IN_A_SESSION = 8
INFERENCE = CandidateConfig(scoring="trajectory")


@dataclasses.dataclass(frozen=True)
class Workload:
    items: int
    histories: int
    histories_on_cpu: int
    policy: PolicyConfig = PAPER_NETWORK
    top_p: float = 0.95
    group: int = 8
    backends: dict[str, str] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(KERNELS, "xla")
    )

    def with_network(self, name: str) -> "Workload":
        """Returns the workload for another network, at the top-p with which that is trained."""
        top_p = self.top_p if name == "paper" else 1.0
        return dataclasses.replace(self, policy=NETWORKS[name], top_p=top_p)

    def of_size(self, policy: PolicyConfig) -> "Workload":
        """Returns the workload for a larger size: 16,384 events a step, or 4,096 on a CPU."""
        return dataclasses.replace(self, policy=policy, histories=256, histories_on_cpu=64)

    @property
    def spec(self) -> PolicySpec:
        kernels = Kernels.named(self.backends)
        return PolicySpec(self.policy, Tokens(self.items), False, kernels, self.policy.grammar)

    @property
    def grpo(self) -> GrpoConfig:
        rows = self.histories_on_cpu if jax.default_backend() == "cpu" else self.histories
        recipe = {"causal": DEFAULT_GRPO, "paper": PAPER_GRPO}[self.policy.network]
        return dataclasses.replace(recipe, batch_size=rows, top_p=self.top_p, group_size=self.group)

    @property
    def _dimensions(self) -> tuple[int, int, int, int, int]:
        policy = self.policy
        return self.items, policy.width, self.grpo.histories, self.group, policy.session_length

    @property
    def sizes(self) -> Sizes:
        """The sizes at which a kernel is timed on its own, with every row open to the table."""
        return Sizes(*self._dimensions, self.spec.dtype.name, closed_share=0)

    @property
    def trial_sizes(self) -> Sizes:
        return autotune.trial_sizes(*self._dimensions, self.spec.dtype)

    def rows(self, case: str) -> int:
        """Returns a kernel's rows: one for each sample in a draw or top-k, and else one for each
        token.
        """
        length = 1 if case.startswith(("draw", "top_k")) else self.policy.session_length
        return self.grpo.histories * self.group * length

    def weights(self) -> tuple[Params, Params]:
        """Returns random weights, and a reference that differs from them in every weight."""
        init = jax.jit(self.spec.init)
        params, other = init(jax.random.key(0)), init(jax.random.key(1))
        mix = jax.jit(
            lambda *both: jax.tree.map(lambda a, b: 0.95 * a + 0.05 * b, *both), donate_argnums=1
        )
        return params, mix(params, other)

    def repeating(self, function: Callable[..., Any]) -> Call:
        """Jits `function(params, history, key)`, whose first result is the sampled tokens."""
        params, history = self.weights()[0], jax.device_put(self.batch().history)
        program, keys = jax.jit(function), map(jax.random.key, itertools.count())
        return lambda: (
            jax.tree.leaves(jax.block_until_ready(program(params, history, next(keys))))[0].size
        )

    def full_batch(self) -> Batch:
        """Returns a batch whose targets are all items, so that there is no padding to skip."""
        batch, tokens = self.batch(), self.spec.tokens
        items = np.random.default_rng(1).integers(
            tokens.first_item, tokens.size, batch.target.shape, np.int32
        )
        return batch._replace(target=items)

    def batch(self, seed: int = 0) -> Batch:
        """Returns a batch of full histories.

        Each session is 1 to 12 clicks (3 on average) and a purchase.
        """
        random, tokens = np.random.default_rng(seed), self.spec.tokens
        rows, length = self.grpo.histories, self.policy.session_length

        def numbers(low: int, high: int, width: int = self.policy.history_length) -> np.ndarray:
            return random.integers(low, high, (rows, width), np.int32)

        items = numbers(tokens.first_item, tokens.size, length)
        target = np.zeros_like(items)
        for row, clicks in enumerate(np.minimum(random.geometric(1 / 3, rows), length - 4)):
            items[row, clicks:] = 0
            clicked = [FIRST_ACTION, *items[row, :clicks]]
            target[row, : clicks + 4] = [*clicked, tokens.purchase, items[row, 0], EOS]
        history = History(
            numbers(tokens.first_item, tokens.size), numbers(0, 4), numbers(1, 9), numbers(0, 90)
        )
        if self.policy.traits.packed:
            history = _in_order(history, users=1)
        return Batch(history, target, items, np.tile(np.arange(length) == 0, (rows, 1)))

    def packed_batch(self, seed: int = 0) -> PackedBatch:
        """Returns rows full of users, in which each step is asked about the next two.

        With full attention, one user fills a row.
        """
        shape = PackedShape.of(self.grpo.histories, self.policy.history_length)
        rows = shape.rows * shape.sessions
        events = shape.length if self.policy.attention == "full" else STEPS
        each = dataclasses.replace(self, histories=rows, histories_on_cpu=rows).batch(seed)
        steps = (column[:, :STEPS].reshape(shape.rows, -1) for column in each.history[:4])
        place = np.tile(np.arange(shape.length, dtype=np.int32), (shape.rows, 1))
        asker, target = np.hstack([place, place]), np.hstack([place + 1, place + 2])
        is_asked = asker // events == target // events
        return PackedBatch(
            _in_order(History(*steps), shape.length // events, events),
            Pairs(asker, target * is_asked, is_asked.astype(np.float32)),
            place[:, STEPS - 1 :: STEPS],
            each.target.reshape(shape.rows, shape.sessions, -1),
        )


def _in_order(history: History, users: int, steps: int = STEPS) -> OrderedHistory:
    """Makes each row that many users, each a marker and then a session a day."""
    place = np.arange(history.tokens.shape[1], dtype=np.int32)
    own, empty = place % steps, OrderedHistory.empty(*history.tokens.shape, 0)
    is_used = place < users * steps
    is_step, day = is_used & (own > 0), (own - 1) // STEPS_IN_A_SESSION
    return empty._replace(
        tokens=np.where(is_step, history.tokens, empty.tokens + BOS * is_used).astype(np.int32),
        action=history.action * is_step,
        repeats=history.repeats * is_step,
        age=empty.age + (day.max() - day) * is_step,
        opens=empty.opens + (is_used & ((own == 0) | (own % STEPS_IN_A_SESSION == 1))),
        hour=empty.hour + (own % 24 + 1) * is_step,
        weekday=empty.weekday + (day % 7 + 1) * is_step,
    )


def with_kernels(workload: Workload, setting: str) -> Workload:
    """Returns the workload with the back ends that `train` would choose."""
    chosen, large = autotune.choose(setting, workload.trial_sizes)[0], LARGE_NETWORK
    if setting != "xla" and jax.default_backend() != "cpu":
        sizes = large.heads, large.head_width, large.arithmetic
        chosen["attention"] = autotune.choose_attention(*sizes)[0]
    return dataclasses.replace(workload, backends=chosen)


WORKLOADS = {
    "tiny": Workload(1000, 2, 2),
    "medium": Workload(65_536, 16, 16),
    "paper": Workload(556_233, 32, 4),
    "huge": Workload(10_000_000, 256, 256),
}
