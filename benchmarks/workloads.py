"""The sizes that are timed, and the made-up weights and batches that every side starts from."""

import dataclasses

import jax
import numpy as np

from recpilot_jax.batch import Batch, History
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.network import Params, PolicySpec
from recpilot_jax.tokens import EOS, FIRST_ACTION, Tokens

PAPER_NETWORK = PolicyConfig(
    mlp_width=256,
    head_width=64,
    encoder_layers=2,
    decoder_layers=2,
    history_length=128,
    copy_head=False,
    grammar=False,
)
PAPER_GRPO = GrpoConfig(
    steps=10**6, learning_rate=1e-4, warmup_share=0.0, table_epsilon=1e-8, intent_weight=0.0
)


@dataclasses.dataclass(frozen=True)
class Workload:
    items: int
    histories: int
    histories_on_cpu: int
    policy: PolicyConfig = PAPER_NETWORK
    top_p: float = 0.95

    @property
    def spec(self) -> PolicySpec:
        return PolicySpec(self.policy, Tokens(self.items), False, may_end=self.policy.grammar)

    @property
    def grpo(self) -> GrpoConfig:
        rows = self.histories_on_cpu if jax.default_backend() == "cpu" else self.histories
        recipe = GrpoConfig(10**6) if self.policy.copy_head else PAPER_GRPO
        return dataclasses.replace(recipe, batch_size=rows, top_p=self.top_p)

    def weights(self) -> tuple[Params, Params]:
        """Random, and a reference that differs from them in every weight."""
        init = jax.jit(self.spec.init)
        params, other = init(jax.random.key(0)), init(jax.random.key(1))
        return params, jax.tree.map(lambda a, b: 0.95 * a + 0.05 * b, params, other)

    def batch(self, seed: int = 0) -> Batch:
        """Full histories. The true sessions are 1 to 12 clicks, 3 on average, and a purchase."""
        random, tokens = np.random.default_rng(seed), self.spec.tokens
        rows, length = self.grpo.batch_size, self.policy.session_length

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
        return Batch(history, target, items, np.tile(np.arange(length) == 0, (rows, 1)))


WORKLOADS = {
    "tiny": Workload(1000, 2, 2),
    "medium": Workload(65_536, 16, 16),
    "paper": Workload(556_233, 32, 4),
    "huge": Workload(10_000_000, 256, 256),
}
