"""The name under which the simulation's adapter imports a reader, which `Served` does not use."""

from recpilot_jax.model.card import Card


class HistoryReader:
    def __init__(self, card: Card) -> None:
        self.card = card
