"""The policy's settings. An export reads them without importing Flax."""

import dataclasses
from typing import Literal

from recpilot_jax.errors import require_positive, require_range
from recpilot_jax.kernels.top_p import MIN_TOP_P


@dataclasses.dataclass(frozen=True)
class PolicyConfig:
    """The network and the shape of what it reads and writes. Sizes are the paper's."""

    width: int = 64
    mlp_width: int = 256
    heads: int = 2
    head_width: int = 64
    encoder_layers: int = 2
    decoder_layers: int = 2
    dropout: float = 0.1
    item_dropout: float = 0.2
    """The share of a history's items that training shows as rare ones. It needs the copy head."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the arithmetic; weights stay float32. `auto` is float32 on a CPU, bfloat16 elsewhere."""
    history_length: int = 128
    session_length: int = 16
    copy_head: bool = True
    history_features: bool = True
    grammar: bool = True

    def __post_init__(self) -> None:
        require_positive(self, "width", "mlp_width", "heads", "head_width")
        require_positive(self, "encoder_layers", "decoder_layers")
        require_range(self, "dropout", 0, 0.9)
        require_range(self, "item_dropout", 0, 1)
        require_range(self, "history_length", 4, 4096)
        require_range(self, "session_length", 5, 256)


@dataclasses.dataclass(frozen=True)
class CandidateConfig:
    """How trajectories become a ranked list, in validation, in the test and in the export."""

    samples: int = 16
    top_p: float = 0.95
    temperature: float = 1.0
    k: int = 10
    scoring: Literal["mean", "trajectory"] = "mean"

    def __post_init__(self) -> None:
        require_positive(self, "samples", "temperature", "k")
        require_range(self, "top_p", MIN_TOP_P, 1)
