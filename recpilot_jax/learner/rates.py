"""The optimiser's rates and their schedule, which a training step takes as an input."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from recpilot_jax.learner.config import StageConfig


class Rates(NamedTuple):
    """A stage's optimiser settings. Stages that differ only in these share a compiled step."""

    learning_rate: float
    warmup: float
    """The updates over which the learning rate rises."""
    cosine: float
    """The updates over which it then falls to 0."""
    weight_decay: float
    max_grad_norm: float
    adam_b2: float
    table_epsilon: float
    table_rate: float
    table_decay: float
    distinct_share: float
    """GRPO's target for varied endings, which may be unknown when its step is compiled."""

    @staticmethod
    def of(config: StageConfig) -> "Rates":
        updates = max(config.length, 1) * config.updates_per_step
        warmup = int(config.warmup_share * updates)
        settings = vars(config) | {"warmup": warmup, "cosine": updates - warmup}
        return Rates._make(float(settings.get(name) or 0) for name in Rates._fields)

    def at(self, update: Int[Array, "*U"]) -> Float[Array, "*U"]:
        """Returns the learning rate after a number of updates."""
        falling = (1 + jnp.cos(self._angle(update))) / 2
        return self.learning_rate * jnp.minimum((update + 1) / (self.warmup + 1), falling)

    def table_decay_so_far(self, step: Int[Array, "*U"] | int) -> Float[Array, "*U"]:
        """Returns d such that weight decay has shrunk item embeddings by exp(-d) by `step`.

        The offsets that remove a fold of users from the initial embeddings must shrink with them,
        or they would leak that fold's targets.
        """
        rising, angle = jnp.minimum(step, self.warmup), self._angle(step)
        area = rising**2 / (2 * jnp.maximum(self.warmup, 1))
        area += self.cosine * (angle + jnp.sin(angle)) / (2 * jnp.pi)
        return self.learning_rate * self.table_rate * self.table_decay * area

    def _angle(self, update: Int[Array, "*U"] | int) -> Float[Array, "*U"]:
        return jnp.pi * jnp.clip((update - self.warmup) / self.cosine, 0, 1)
