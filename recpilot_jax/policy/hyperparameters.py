"""The built-in networks' hand-set weights and scales. `docs/results/quality.md` ablates them."""

import dataclasses

from recpilot_jax.errors import require, require_positive, require_range


@dataclasses.dataclass(frozen=True)
class Hyperparameters:
    """The hand-set weights and scales of the initial embeddings, encoder, loss and counts."""

    cooccurrence_reach: int = 16
    """Initial embeddings count pairs of a user's events that are at most this far apart."""
    weakest_axis: float = 0.1
    """The floor on the item similarities' eigenvalues, as a share of the largest one kept."""
    pseudo_count: float = 5.0
    """In an initial embedding, the counts of this many users weigh as much as the prior."""

    day_half_lives: tuple[float, ...] = (0.5, 3.0, 10.0, 30.0, 90.0)
    """The half-lives, in days, of the encoder's decayed counts of a user's events on an item."""
    action_half_lives: tuple[float, ...] = (3.0, 90.0)
    """The half-lives, in days, of those counts for each action on its own."""
    visit_half_lives: tuple[float, ...] = (0.1, 2.0, 8.0, 32.0)
    """The half-lives, in sessions, of those counts. The shortest counts within a session."""
    pooling_decays: tuple[float, ...] = (1.5, 0.3)
    """A history's embeddings are pooled once per value d here, weighted (1 + steps ago) ** -d."""
    pooling_scale: float = 6.0
    """Before training, an item aligned with the history's mean embedding gains about this logit."""
    first_copy_logit: float = 5.0
    """A seen item's initial logit. At 5, 20 seen items are about as likely as all unseen ones."""
    copy_scale: float = 0.0
    """The paper's network's cross-attention starts as this times the identity. 0 starts as T5."""

    missing_share: float = 0.15
    """Training hides the hour, the weekday and each context feature in this share of sequences."""
    now_share: float = 0.2
    """The share of training predictions that are told the current time. A request may lack it."""
    new_item_weight: float = 0.15
    """The loss weight of an item new to its user, whose gradient is noise to repeat scores."""
    new_item_odds: float = 0.5
    """The network gives new items this share of their true odds, as their logits are too sure."""

    pair_reach: int = 10
    """The counts pair a user's steps that are at most this far apart. A huge log has less."""
    pair_shrinkage: float = 10.0
    """This is added to an item's total of pairs in a cosine, so that a chance pair counts less."""
    mean_decays: tuple[float, float] = (0.7, 0.97)
    """The factors by which an item's weight falls in turn, in a history's fast and slow means."""
    cosine_gain: float = 100.0
    """The cosines of pair counts are scaled by this before a logarithm."""
    own_gain: float = 10.0
    """A user's own decayed events are scaled by this before a logarithm."""
    category_steps: int = 3
    """A purchase is counted as following the categories of this many steps before its session."""
    category_pseudo_count: float = 3.0
    """This is added to a category lift's real and expected counts, to pull rare cases to 0."""

    network_share: float = 0.5
    """The network's weight in a list's logit until validation fits it. Counting has the rest."""
    added_item_bonus: float = 1.75
    """A candidate that was added with no events gains this logit, for the pairs that it lacks."""
    counting_spread: float = 0.3
    """The prior standard deviation of each count feature's own weight, before training."""
    blended_spread: float = 0.1
    """The prior standard deviation of each weight's move when it is refitted beside the network."""

    def __post_init__(self) -> None:
        require_positive(self, "cooccurrence_reach", "pseudo_count", "pair_reach", "pair_shrinkage")
        require_positive(self, "new_item_weight", "new_item_odds", "cosine_gain", "own_gain")
        require_positive(self, "category_steps", "category_pseudo_count")
        for name in ("weakest_axis", "missing_share", "now_share", "network_share"):
            require_range(self, name, 0, 1)
        for name in ("pooling_scale", "added_item_bonus", "counting_spread", "blended_spread"):
            require_range(self, name, 0)
        require_range(self, "copy_scale", 0)
        for name, values in vars(self).items():
            require(
                not isinstance(values, tuple) or min(values, default=0) > 0,
                f"Hyperparameters.{name} should be one or more numbers above 0, not {values}.",
            )
