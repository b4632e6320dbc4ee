"""Adapters for the recommenders that a user brings: an export, an HTTP endpoint, or a class."""

import pkgutil
import re
import ssl
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import numpy as np
import pydantic

from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.reading.clock import Clock
from recpilot_jax.errors import RecPilotError, first_fault, require
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.learnt import count_near, id_hashes, purchase_keys, read_learnt
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.queries import Query
from recpilot_jax.model.records import RecordDict
from recpilot_jax.model.runner import BATCH, Outputs
from recpilot_jax.records.schema import Ranking
from recpilot_jax.simulation.recommenders.base import PageRecommender, Request, events_of
from recpilot_jax.simulation.world import PURCHASE, Interactions, World
from recpilot_jax.storage.paths import Location

CLIENTS, SECONDS_FOR_AN_ANSWER, MOST_EVENTS = 16, 60, 10_000


class ExportedPolicy:
    """Recommends with an exported model, among the items of the simulation's log and catalogue."""

    def __init__(self, folder: Location, world: World) -> None:
        self._predictor = predictor = Predictor(folder, [BATCH])
        self._known = set(predictor.bundle.item_ids)
        predictor.index.known.check(dict.fromkeys(world.item_ids, 1), "the log", least_known=0)
        unknown = Filters(deny=self._known - world.item_numbers.keys())
        self._filters = predictor.resolver.resolve(unknown)
        self.card = predictor.card

    def _queries(self, requests: Sequence[Request], lists_only: bool) -> list[Query]:
        predictor, queries, bought = self._predictor, [], ACTIONS[PURCHASE]
        is_of_purchases = tuple(self.card.actions) == (bought,)
        for request in requests:
            allow = None if self._known.isdisjoint(request.allow or ()) else request.allow
            asked = Filters(request.k, allow, request.deny, lists_only=lists_only)
            filters = predictor.resolver.resolve(asked, self._filters)
            # A model that was trained on purchases alone knows no other action.
            history = [e for e in request.history if not is_of_purchases or e["action"] == bought]
            queries.append(predictor.queries.from_request(history, filters, request.user))
        return queries

    def _answers(
        self, requests: Sequence[Request], lists_only: bool
    ) -> Iterator[tuple[Query, Outputs]]:
        predictor = self._predictor
        for first in range(0, len(requests), BATCH):
            queries = self._queries(requests[first : first + BATCH], lists_only)
            plan = predictor.runner.plan(queries[0].filters)
            plan = predictor.runner.shortened(plan, max(len(query.events) for query in queries))
            found = predictor.runner.finish(predictor.runner.start(queries, plan=plan))
            yield from zip(queries, found, strict=False)

    def records(self, requests: Sequence[Request]) -> list[RecordDict]:
        answers = self._answers(requests, lists_only=False)
        return [self._predictor.records.record(query, found) for query, found in answers]

    def recommend(self, requests: Sequence[Request]) -> list[list[str]]:
        predictor = self._predictor
        answers = self._answers(requests, lists_only=predictor.runner.has_head)
        ranked = (predictor.runner.ranked(found, query.filters).items for query, found in answers)
        return [[predictor.bundle.item_ids[item] for item in items] for items in ranked]

    def inputs(
        self, requests: Sequence[Request], length: int
    ) -> tuple[tuple[Any, ...], np.ndarray]:
        """Returns the model's inputs: the histories, and bit masks of the excluded items."""
        return self._predictor.runner.inputs(self._queries(requests, True), len(requests), length)

    def share_learnt(self, world: World, pairs: Interactions) -> float | None:
        """Returns the share of the purchases in `pairs` that the model trained on, if known."""
        learnt = read_learnt(self._predictor.bundle.folder, self.card).purchases
        bought = pairs.only(pairs.action == PURCHASE)
        if learnt is None or not len(bought.user):
            return None
        users = id_hashes(world.user_ids)[bought.user]
        items = id_hashes(world.item_ids)[bought.item]
        when = Clock(self.card.format.time_zone).days_and_hours(bought.time * 10**6)
        asked = purchase_keys(users, items, *when)
        return float((count_near(learnt, asked, 0) > 0).mean())


class HttpRecommender:
    """Recommends through an HTTP endpoint with the same API as this package's `serve` command.

    A shopper's instruction goes in the query string. It uses no proxy and follows no redirect.
    """

    def __init__(self, url: str, token: str) -> None:
        require(bool(re.fullmatch(r"[!-~]*", token)), "The token must be printable ASCII.")
        self._url = httpx.URL(url)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def recommend(self, requests: Sequence[Request]) -> list[list[str]]:
        trust = ssl.create_default_context()
        client = httpx.Client(
            headers=self._headers, timeout=SECONDS_FOR_AN_ANSWER, trust_env=False, verify=trust
        )
        with client, ThreadPoolExecutor(CLIENTS) as pool:
            return list(pool.map(lambda request: self._ask(client, request), requests))

    def _ask(self, client: httpx.Client, request: Request) -> list[str]:
        body = {name: getattr(request, name) for name in ("user", "k", "allow", "deny")}
        said = {"instruction": request.instruction} if request.instruction else {}
        body["history"] = request.history[-MOST_EVENTS:]
        reply = client.post(self._url.copy_merge_params(said), json=body)
        require(reply.is_success, f"It answered {reply.status_code}: {printable(reply.text[:200])}")
        try:
            return [each.item for each in Ranking.model_validate_json(reply.content).candidates]
        except pydantic.ValidationError as error:
            raise RecPilotError(f"Its reply is invalid: {first_fault(error.errors())}") from None


def own_class(name: str, world: World, history: Interactions) -> PageRecommender:
    """Instantiates the custom recommender `name`, a `module:Class`, with `history`'s events."""
    users = ({"user": world.user_ids[user]} for user in history.user)
    rows = zip(users, events_of(world, history), history.rating.tolist(), strict=True)
    return pkgutil.resolve_name(name)([u | e | {"rating": rating} for u, e, rating in rows])
