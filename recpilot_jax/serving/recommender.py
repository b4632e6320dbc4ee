"""Raw histories in, trajectory records out."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from recpilot_jax.batch import History
from recpilot_jax.data.formats import named_format
from recpilot_jax.data.local_tokens import LocalTokens
from recpilot_jax.data.log import read_log, read_rows
from recpilot_jax.data.sessions import event_order, make_steps
from recpilot_jax.data.tables import Connection, connect
from recpilot_jax.data.timeline import Timeline, histories
from recpilot_jax.errors import require
from recpilot_jax.serving.bundle import read_bundle
from recpilot_jax.serving.records import Record, make_record

Event = Mapping[str, Any]
"""With the keys `action`, `item` and `time`, whose values are as in a log."""


class Recommender:
    """An exported policy. The same history always gets the same answer."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._bundle = read_bundle(Path(folder))
        self._numbers = {item: number for number, item in enumerate(self._bundle.item_ids)}

    def recommend(self, history: Iterable[Event], user: str = "") -> Record:
        """The trajectory record for one history, which may be empty and in any order."""
        return self.recommend_many({user: history})[0]

    def recommend_many(self, histories: Mapping[str, Iterable[Event]]) -> list[Record]:
        """A record for each user, in the order given."""
        rows = []
        for number, history in enumerate(histories.values()):
            for event in history:
                require(
                    isinstance(event, Mapping),
                    f"An event is a mapping with an action, an item and a time, not {event!r}.",
                )
                rows.append([number, *map(event.get, ("item", "action", "time"))])
        with connect() as connection:
            read_rows(connection, rows)
            connection.execute(
                'CREATE TABLE users AS SELECT range::VARCHAR AS "user", range AS number '
                f"FROM range({len(histories)})"
            )
            records = zip(histories, self._answer(connection), strict=True)
            return [record | {"user": str(user)} for user, record in records]

    def recommend_log(
        self, log: str | os.PathLike[str], format: str | None = None
    ) -> Iterator[Record]:
        """A record for each user of a log, by id, from all of that user's events.

        With no `format`, the log has the columns of the training log or the default ones.
        """
        names = [format] if format else [self._bundle.card.format, "default"]
        with connect() as connection:
            read_log(connection, Path(log), *map(named_format, names))
            connection.execute("""CREATE TABLE users AS
                SELECT "user", row_number() OVER (ORDER BY "user") - 1 AS number
                FROM events GROUP BY 1""")
            yield from self._answer(connection)

    def _answer(self, connection: Connection) -> Iterator[Record]:
        """For the table `users`, from the table `events`."""
        bundle, card = self._bundle, self._bundle.card
        order = event_order(card.data, for_training=False)
        owner, timeline = self._timeline(connection, order)
        users = connection.execute(f"""SELECT "user",
                list((action, item, time) ORDER BY {order}) FILTER (item NOTNULL)
            FROM users LEFT JOIN events USING ("user") GROUP BY "user", number ORDER BY number""")
        first = 0
        while rows := users.fetchmany(bundle.batch):
            starts = np.searchsorted(owner, first + np.arange(bundle.batch + 1))
            found = self._explore(
                histories(timeline, starts[:-1], starts[1:], card.tokens, card.policy)
            )
            for row, (user, events) in enumerate(rows):
                own = {name: values[row] for name, values in found.items()}
                unknown = {item for _, item, _ in events or () if item not in self._numbers}
                yield make_record(user, events or [], unknown, own, card.tokens, bundle.item_ids)
            first += len(rows)

    def _explore(self, history: History) -> dict[str, np.ndarray]:
        """Takes and gives global tokens."""
        bundle, card = self._bundle, self._bundle.card
        local = LocalTokens(np.asarray(history.tokens), card.tokens)
        inputs = (local.history(), *history[1:])
        found = jax.device_get(bundle.program(bundle.weights, inputs, np.uint32(card.seed)))
        return found | {name: local.to_global(found[name]) for name in ("tokens", "items")}

    def _timeline(self, connection: Connection, order: str) -> tuple[np.ndarray, Timeline]:
        """The steps whose items the model knows, and the number of each one's user."""
        make_steps(connection, order)
        named = connection.execute("SELECT DISTINCT item FROM steps").fetchall()
        known = [{"item": i, "token": self._numbers[i]} for (i,) in named if i in self._numbers]
        steps = connection.execute(
            """SELECT number, token, action, count, day FROM steps JOIN users USING ("user")
            JOIN (SELECT unnest(
                $known::JSON::STRUCT(item VARCHAR, token INTEGER)[], recursive := true
            )) USING (item)
            ORDER BY number, place""",
            {"known": json.dumps(known)},
        )
        owner, item, action, count, day = map(np.asarray, steps.fetchnumpy().values())
        in_vocabulary = np.flatnonzero(item < self._bundle.card.num_items)
        return owner, Timeline(item, action, count, day, in_vocabulary)
