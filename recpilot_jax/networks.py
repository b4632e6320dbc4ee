"""The public interface for writing a custom neural network. See docs/changing_the_model.md."""

from recpilot_jax.kernels.head import Head
from recpilot_jax.policy.batch import OrderedHistory, PackedBatch
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.losses import Losses, Mean
from recpilot_jax.policy.networks.base import LossInputs, Network
from recpilot_jax.policy.networks.traits import Traits
from recpilot_jax.policy.spec import PolicySpec

__all__ = [
    "Dropout",
    "Head",
    "LossInputs",
    "Losses",
    "Mean",
    "Network",
    "OrderedHistory",
    "PackedBatch",
    "PolicySpec",
    "Traits",
]
