"""The state that every simulated experiment (study) gets: shoppers, recommenders and a folder."""

import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import safetensors
import safetensors.numpy

from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.reading.database import connect, literal
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.llm.embeddings import Embedder
from recpilot_jax.model.bundle import save_arrays
from recpilot_jax.reports.memory import Memory
from recpilot_jax.simulation.create import fitted_shoppers
from recpilot_jax.simulation.environment import Layout, Shop
from recpilot_jax.simulation.recommenders import baselines, outside, trained
from recpilot_jax.simulation.recommenders.base import PageRecommender, failure
from recpilot_jax.simulation.shoppers.base import Shoppers
from recpilot_jax.simulation.shoppers.fast import FastShoppers
from recpilot_jax.simulation.shoppers.llm import LlmShoppers
from recpilot_jax.simulation.shoppers.role_player import RolePlayer
from recpilot_jax.simulation.shoppers.tastes import Preferences, fit_tastes
from recpilot_jax.simulation.visits import VisitRunner, Visits
from recpilot_jax.simulation.world import Interactions, Numbers, Part, World
from recpilot_jax.storage.files import replacing, write_text
from recpilot_jax.storage.paths import Location

VERSION = 1
"""The format version of the files that a study writes."""
TOKEN = "RECPILOT_ENDPOINT_TOKEN"
COUNTING = {own.__name__: own for own in (baselines.random, baselines.popular, baselines.item_knn)}
FOR_SHOPS = {"nothing": baselines.nothing, "buy_again": baselines.buy_again}
BUILT_IN = (*COUNTING, *trained.TRAINERS)


def is_endpoint(name: str) -> bool:
    return name.startswith(("http://", "https://"))


@dataclasses.dataclass
class StudyContext:
    """The settings and shared state of one experiment (study) with simulated shoppers.

    `members` are the users who are simulated. An arm is one condition of the study, such as one
    recommender, and has its own log.
    """

    world: World
    members: Numbers
    out: Path
    layout: Layout
    embedder: Embedder
    player: RolePlayer | None = None
    model: Location | None = None
    chosen: Sequence[str] = ()
    """The names of the recommenders to study, as given on the command line."""
    visits: int | None = None
    source: str = ""
    """The path of the real interaction log, as given on the command line."""
    steps: int | None = None
    logs: list[str] = dataclasses.field(default_factory=list)
    lost_visits: int = 0
    writes_logs: bool = True
    say = staticmethod(functools.partial(print, flush=True))

    def __post_init__(self) -> None:
        for name in self.chosen:
            if is_endpoint(name):
                message = f"Give an endpoint's key in {TOKEN}, and no query in its URL."
                require(not re.search("[@?]", name), message)
            elif ":" in name:  # Report a bad class before any training.
                self.recommender(name, self.history)
            elif name not in (known := (*BUILT_IN, *FOR_SHOPS, "policy")):
                listed = f"{', '.join(known)}, module:Class or a URL"
                raise RecPilotError(f"The recommender {name!r} is none of: {listed}.")
            require(self.is_shop or name not in FOR_SHOPS, f"{name} needs --shopper shop.")
            require(name != "policy" or bool(self.model), "The recommender policy needs --model.")

    @property
    def history(self) -> Interactions:
        """The part of the log that recommenders may train on."""
        return self.world.parts[Part.RECOMMENDER]

    @functools.cached_property
    def tastes(self) -> Preferences:
        return fit_tastes(self.world)

    @functools.cached_property
    def _shop_shoppers(self) -> Shoppers:
        return fitted_shoppers(self.world, self.members)

    @property
    def is_shop(self) -> bool:
        return self.world.price_list is not None

    @property
    def liked(self) -> str:
        """The word for a positive reaction: "clicked" with `--shopper shop`, else "watched"."""
        return "clicked" if self.is_shop else "watched"

    @functools.cached_property
    def policy(self) -> outside.ExportedPolicy:
        if not self.model:
            raise RecPilotError("This study needs --model, an exported policy.")
        return outside.ExportedPolicy(self.model, self.world)

    def reseeded(self, seed: int) -> "StudyContext":
        """Returns this study on another split with other random numbers, and writing no logs."""
        world = dataclasses.replace(self.world, seed=seed)
        members = world.members(len(self.members))
        return dataclasses.replace(self, world=world, members=members, chosen=(), writes_logs=False)

    def names(self, *defaults: str, retrained: bool = False) -> list[str]:
        """Returns the names of the recommenders to study: the command line's, else `defaults`."""
        policy = ["policy"] if self.model and not retrained else []
        names = list(dict.fromkeys(self.chosen or [*defaults, *policy]))
        for name in names if retrained else ():
            is_fixed = name in ("random", "nothing", "policy") or is_endpoint(name)
            require(not is_fixed, f"This study retrains recommenders, and {name} cannot be.")
        return names

    def visit_count(self, default: int) -> int:
        """Returns `--visits`, or else the study's default, which with LLM shoppers is 1."""
        return self.visits or (1 if self.player else default)

    def viewers(self, arm: str) -> FastShoppers | LlmShoppers:
        """Makes simulated viewers for one experimental arm. LLM ones get a memory file per arm."""
        if not self.player:
            return FastShoppers(self.world, self.members, self.tastes)
        return LlmShoppers(self.player, Memory(self.out / f"memories/{arm}.sqlite"), self.embedder)

    def recommender(self, name: str, history: Interactions) -> PageRecommender:
        """Builds the named recommender, which learns from `history` if it can be trained."""
        try:
            if counted := (COUNTING | FOR_SHOPS).get(name):
                return counted(self.world, history)
            if name in trained.TRAINERS:
                return self._trained(name, history)
            if is_endpoint(name):
                return outside.HttpRecommender(name, os.environ.get(TOKEN, "").strip())
            return self.policy if name == "policy" else outside.own_class(name, self.world, history)
        except (Exception, SystemExit) as error:  # It may be a user's code.
            raise failure(name, error) from error

    def run(
        self,
        arm: str,
        recommender: PageRecommender,
        visits: int,
        history: Interactions,
        seen: Interactions | None = None,
        round: int = 0,
        *,
        shoppers: Shoppers | None = None,
        afresh: bool = False,
    ) -> Visits:
        """Simulates shoppers' visits to a recommender, and writes the logs under the name `arm`.

        Simulated viewers ignore the items in `seen`, by default those in `history`. Calls with the
        same `round` share their random numbers.
        """
        self.say(f"Simulating visits to {arm}.")
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", arm).strip("-")[:100]
        stem += f"-{len(self.logs)}" * (stem in self.logs)
        shoppers = shoppers or (self._shop_shoppers if self.is_shop else self.viewers(stem))
        shop = Shop(self.world, shoppers, history if seen is None else seen, self.layout)
        done = VisitRunner(shop, history).run(
            arm, recommender, visits, self.world.seed + round, afresh
        )
        if not self.writes_logs:
            return done
        self.write_log(self.out / f"logs/{stem}.parquet", history.plus(*done.events))
        lines = (json.dumps({"version": VERSION} | words) + "\n" for words in done.words)
        write_text(self.out / f"words/{stem}.jsonl", "".join(lines))
        self.logs.append(stem)
        self.lost_visits += int(done.measures["lost"].sum())
        return done

    def write_log(self, path: Path, events: Interactions) -> None:
        """Writes events as a Parquet log. Those later than the real log are marked `simulated`."""
        tables = {"users": self.world.user_ids, "items": self.world.item_ids, "actions": ACTIONS}
        with connect() as database, replacing(path) as draft:
            database.connection.register("events", events._asdict())
            for name, ids in tables.items():
                numbered = "SELECT unnest($1::VARCHAR[]) AS id, unnest(range(len($1))) AS number"
                database.execute(f"CREATE TABLE {name} AS {numbered}", [list(ids)])
            database.execute(f"""COPY (
                SELECT users.id AS "user", items.id AS item, actions.id AS action, time,
                    CASE WHEN is_rated THEN rating END AS rating,
                    time > {self.world.pairs.time.max()} AS simulated
                FROM events JOIN users ON users.number = events."user"
                    JOIN items ON items.number = events.item
                    JOIN actions ON actions.number = events.action
                ORDER BY events."user", time, events.item, events.action
                ) TO {literal(draft)} (FORMAT parquet)""")

    def _trained(self, name: str, history: Interactions) -> trained.Factors:
        """Trains a recommender, or loads it from a cache keyed by its training data and seed."""
        seen, held = map(self.world.matrix, (history, self.world.parts[Part.VALIDATION]))
        key = hashlib.sha256(repr((VERSION, self.world.seed, seen.shape)).encode())
        for numbers in (seen.indptr, seen.indices, held.indptr, held.indices):
            key.update(numbers.tobytes())
        path = self.out / f"cache/{name}-{key.hexdigest()[:16]}.safetensors"
        try:
            return trained.Factors(**safetensors.numpy.load_file(path))
        except (FileNotFoundError, safetensors.SafetensorError):
            self.say(f"Training {name}.")
        factors = trained.best_of(trained.TRAINERS[name](seen, self.world.seed), seen, held)
        with replacing(path) as draft:
            save_arrays(draft, vars(factors))
        return factors
