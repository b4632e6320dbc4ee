"""Creates the Gymnasium environment that `recpilot_jax.simulated_shop` returns."""

import os
from pathlib import Path
from typing import Any

from recpilot_jax.catalogue.items import read_attributes
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.errors import require
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import LlmConfig
from recpilot_jax.llm.embeddings import HashedWords
from recpilot_jax.reports.memory import Memory
from recpilot_jax.simulation.environment import Layout, Shop
from recpilot_jax.simulation.shoppers.actor import Actor
from recpilot_jax.simulation.shoppers.base import Shoppers
from recpilot_jax.simulation.shoppers.fast import FastShoppers
from recpilot_jax.simulation.shoppers.llm import LlmShoppers
from recpilot_jax.simulation.shoppers.tastes import fit_tastes
from recpilot_jax.simulation.world import Part, read_world


def create_shop(
    log: Any,
    layout: LogFormat,
    items: Any,
    users: int | None,
    seed: int,
    pages: Layout,
    llm: tuple[str | None, str | None, str | os.PathLike[str] | None],
) -> Shop:
    """Reads a log, and returns an environment of shoppers made from it.

    `llm` holds the server's URL, the model and the file for the shoppers' memory. If all three are
    None, the fast shoppers are used.
    """
    url, model, memory_file = llm
    require(all(llm) or not any(llm), "llm_url, llm_model and memory go together.")
    require(items is not None or not url, "An LLM's shoppers need the catalogue, as items.")
    catalogue = None if items is None else read_attributes(items, layout)
    world = read_world(log, layout, catalogue, seed)
    shoppers: Shoppers
    if url and model and memory_file:
        memory = Memory(Path(memory_file))
        client = Llm(LlmConfig(url, model, options={"seed": seed}))
        shoppers = LlmShoppers(Actor(world, world.members(users), client), memory, HashedWords())
    else:
        shoppers = FastShoppers(world, world.members(users), fit_tastes(world))
    return Shop(world, shoppers, world.parts[Part.RECOMMENDER], pages)
