"""The settings of the network and of ranking. An export reads them without importing Flax."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp

from recpilot_jax.errors import require, require_positive, require_range
from recpilot_jax.kernels.attention import USER_COLUMNS
from recpilot_jax.kernels.top_p import MIN_TOP_P
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.networks.traits import BUILT_IN, Traits

MOST_STATES = 2**27
"""A batch for ranking holds at most this many values of the encoder's state, which need 16 GB."""


@dataclasses.dataclass(frozen=True)
class PolicyConfig:
    """The choice of network, its sizes, and the lengths of histories and generated sessions."""

    width: int = 96
    mlp_width: int = 128
    heads: int = 2
    head_width: int = 32
    encoder_layers: int = 1
    decoder_layers: int = 1
    dropout: float = 0.35
    item_dropout: float = 0.1
    """The share of a history's items that training hides as unknown, to teach copying those."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The dtype of the arithmetic: `auto` is float32 on a CPU, and bfloat16 elsewhere."""
    history_length: int = 512
    memory_slots: int = 64
    """How many of a history's distinct items the decoder's pointer (copy) head scores."""
    encoder_slots: int = 32
    """The encoder's attention window, and the number of its last states that the decoder reads."""
    session_length: int = 16
    grammar: bool = True
    """Whether decoding is constrained to well-formed sessions that end in a purchase."""
    network: str = "causal"
    """The name of a built-in network, or a `Network` subclass as `module.Class`."""
    options: dict[str, bool | int | float | str | None] = dataclasses.field(
        default_factory=dict, hash=False
    )
    """Further settings for a network of the user's own. No built-in network has any."""
    item_width: int | None = None
    """The width of the default network's item embeddings. None makes it `width`."""
    attention: Literal["window", "full"] = "window"
    """Whether the default network attends to `encoder_slots` events, or to all of a history."""
    remat: bool = False
    """Whether the backward pass computes each layer of full attention again, to save memory."""
    hyper: Hyperparameters = dataclasses.field(default_factory=Hyperparameters, repr=False)
    """The default network's hand-set weights and scales, which gin sets by their class's name."""
    traits: Traits = dataclasses.field(default_factory=Traits, repr=False)
    """The network's capabilities, copied so that reading them imports no code. Not set by gin."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "traits", BUILT_IN.get(self.network, self.traits))
        require_positive(self, "mlp_width", "heads", "head_width", "memory_slots", "encoder_slots")
        require_range(self, "width", 4)
        require_positive(self, "encoder_layers", "decoder_layers")
        require_range(self, "dropout", 0, 0.9)
        require_range(self, "item_dropout", 0, 1)
        require_range(self, "history_length", 4, 4096)
        require_range(self, "session_length", 5, 256)
        if self.item_width is not None:
            require_range(self, "item_width", 4)
            self.require(self.traits.counts, "PolicyConfig.item_width", "comes in several sizes")
        if is_full := self.attention == "full":
            self.require(self.traits.counts, "PolicyConfig.attention", "comes in several sizes")
            require(
                self.head_width % USER_COLUMNS == 0 and self.head_width > USER_COLUMNS,
                "Full attention needs a PolicyConfig.head_width of 16, 24, 32 or so on.",
            )
        require(is_full or not self.remat, "PolicyConfig.remat needs attention = 'full'.")

    def require(self, trait: bool, what: str, needs: str) -> None:
        """Refuses the setting `what` unless `trait` is true. `needs` words the missing ability."""
        require(
            trait, f"{what} needs a network that {needs}, which the {self.network} one does not."
        )

    @property
    def table_width(self) -> int:
        return self.item_width or self.width

    def fits_a_batch(self, users: int) -> bool:
        """Says whether an accelerator has room to rank this many full histories at once."""
        return users * self.history_length * self.width <= MOST_STATES

    @property
    def arithmetic(self) -> jnp.dtype:
        """The dtype of the arithmetic, with `auto` resolved for this machine."""
        if self.dtype == "auto":
            return jnp.dtype("float32" if jax.default_backend() == "cpu" else "bfloat16")
        return jnp.dtype(self.dtype)


@dataclasses.dataclass(frozen=True)
class CandidateConfig:
    """How items are ranked and sessions sampled, in validation, the test and the exported model."""

    samples: int = 16
    top_p: float = 0.95
    temperature: float = 1.0
    k: int = 10
    scoring: Literal["intent", "mean", "trajectory"] = "intent"
    """`intent` ranks by predicted purchase probability, and the others by sampled sessions."""
    follower_weight: float | None = None
    """The weight of a co-visitation bonus in lists. None fits the counts' weights on validation."""

    def __post_init__(self) -> None:
        require_positive(self, "samples", "temperature", "k")
        require_range(self, "top_p", MIN_TOP_P, 1)
        if self.follower_weight is not None:
            require_range(self, "follower_weight", 0, 10)
