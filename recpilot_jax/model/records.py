"""Turns the model's outputs for a user into a recommendation record (see `records/schema.py`)."""

import dataclasses
from typing import NamedTuple

import numpy as np

from recpilot_jax.model.api_types import Json
from recpilot_jax.model.bundle import VALUES, Bundle
from recpilot_jax.model.queries import Query
from recpilot_jax.model.reasons import Reasons
from recpilot_jax.model.runner import Outputs, Runner
from recpilot_jax.policy.baskets import suggested_basket
from recpilot_jax.records.schema import VERSION

RecordDict = Json
"""A recommendation record (`FullRecord`) as plain JSON values, which is how callers receive it.

It is built without pydantic, which would slow every request and apply size limits that are meant
only for reading records.
"""


class _Session(NamedTuple):
    log_prob: float
    tokens: list[int]


@dataclasses.dataclass(frozen=True)
class RecordBuilder:
    """Builds recommendation records: a user's history, ranked items and simulated sessions."""

    bundle: Bundle
    runner: Runner
    reasons: Reasons

    def record(self, query: Query, outputs: Outputs) -> RecordDict:
        card, filters = self.bundle.card, query.filters
        ranked = self.runner.ranked(outputs, filters)
        candidates = ranked.as_candidates(self.bundle.item_ids)
        actions, unknown = card.actions, (query.past.items < 0).nonzero()[0].tolist()
        record = {
            "version": VERSION,
            "user": query.user,
            "history": [
                {
                    "action": actions[action],
                    "item": item,
                    "time": time / 10**6 if time % 10**6 else time // 10**6,
                }
                for action, item, time in query.events
            ],
            "unknown_items": sorted({query.events[place][1] for place in unknown}),
            "candidates": candidates,
            "trajectories": [],
        }
        # If the filters leave the sampler no item, its sessions mean nothing and are dropped.
        if "tokens" in outputs and (outputs["items"] >= 0).any():
            tokens = (ranked.items + card.tokens.first_item).tolist()
            sessions, indices = self._sessions(query, outputs, tokens)
            record["trajectories"] = list(map(self._trajectory, sessions))
            for candidate, index in zip(candidates, indices, strict=True):
                candidate["trajectory"] = index
            if card.suggests_baskets:
                record["basket"] = self._basket(outputs)
        if filters.reasons:
            reasons = self.reasons.of(ranked.items, query.past, filters.context.now)
            for candidate, reason in zip(candidates, reasons, strict=True):
                candidate |= reason
        return record

    def path_to(self, query: Query, item: int) -> Json:
        """Returns a simulated session that ends in buying `item`: its steps and log-probability."""
        policy, token = self.bundle.card.policy, item + self.bundle.card.tokens.first_item
        policy.require(policy.traits.paths, "path_to", "can end a session in a given item")
        return self._trajectory(self.paths(query, self.runner.run(query), [token])[token])

    def paths(self, query: Query, outputs: Outputs, tokens: list[int]) -> dict[int, _Session]:
        """Maps item tokens to simulated sessions that end in them, if endings can be forced."""
        if "paths" not in outputs:
            return {}
        paths = _paths_in(outputs)
        for more in self.runner.paths_to(query, [token for token in tokens if token not in paths]):
            paths |= _paths_in(more)
        return paths

    def _sessions(
        self, query: Query, outputs: Outputs, tokens: list[int]
    ) -> tuple[list[_Session], list[int]]:
        """Returns simulated sessions, and the index of one for each recommended item in `tokens`.

        Freely sampled sessions come first, and then those forced to end in an item. If the network
        cannot force an ending, an item gets the free sample that adds most to its score.
        """
        sessions = list(map(_Session, outputs["log_prob"].tolist(), outputs["tokens"].tolist()))
        if not (paths := self.paths(query, outputs, tokens)):
            best = dict(zip(outputs["items"].tolist(), outputs["trajectory"].tolist(), strict=True))
            likeliest = int(outputs["log_prob"].argmax())
            return sessions, [best.get(token, likeliest) for token in tokens]
        indices = {tuple(session.tokens): index for index, session in enumerate(sessions)}
        for path in map(paths.__getitem__, tokens):
            if indices.setdefault(tuple(path.tokens), len(sessions)) == len(sessions):
                sessions.append(path)
        return sessions, [indices[tuple(paths[token].tokens)] for token in tokens]

    def _trajectory(self, session: _Session) -> Json:
        card, ids = self.bundle.card, self.bundle.item_ids
        steps = card.tokens.steps(session.tokens)
        named = [{"action": card.actions[action], "item": ids[item]} for action, item in steps]
        return {"log_prob": round(session.log_prob, 4), "steps": named}

    def _basket(self, outputs: Outputs) -> list[str]:
        card, values = self.bundle.card, np.asarray(self.bundle.weights[VALUES])
        sessions = outputs["tokens"].tolist(), outputs["log_prob"].tolist()
        items = suggested_basket(*sessions, card.tokens, card.rewards, values)
        return [self.bundle.item_ids[item] for item in items]


def _paths_in(outputs: Outputs) -> dict[int, _Session]:
    paths = map(_Session, outputs["path_log_prob"].tolist(), outputs["paths"].tolist())
    return dict(zip(outputs["path_ends"].tolist(), paths, strict=True))
