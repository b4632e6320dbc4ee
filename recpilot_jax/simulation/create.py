"""Creates fitted shoppers, and the environment that `recpilot_jax.simulated_shop` returns."""

import logging
import os
from pathlib import Path
from typing import Any

from recpilot_jax.catalogue.items import read_attributes
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.errors import require
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import LlmConfig
from recpilot_jax.llm.embeddings import HashedWords
from recpilot_jax.reports.memory import Memory
from recpilot_jax.simulation.environment import Layout, Shop
from recpilot_jax.simulation.shoppers.base import Compiled, Shoppers
from recpilot_jax.simulation.shoppers.fast import FastShoppers
from recpilot_jax.simulation.shoppers.habits import fit_habits
from recpilot_jax.simulation.shoppers.item_views import VIEWS, item_view
from recpilot_jax.simulation.shoppers.llm import LlmShoppers
from recpilot_jax.simulation.shoppers.role_player import RolePlayer
from recpilot_jax.simulation.shoppers.shop import ShopShoppers
from recpilot_jax.simulation.shoppers.tastes import fit_tastes
from recpilot_jax.simulation.world import Numbers, Part, World
from recpilot_jax.simulation.world_reading import Setting, read_world


def fitted_shoppers(world: World, members: Numbers, *, knows_whole_past: bool = True) -> Compiled:
    """Fits simulated shoppers who need no LLM, one for each user index in `members`.

    With `knows_whole_past`, those of `--shopper shop` are also fitted to the part of the log that
    recommenders train on.
    """
    if not world.price_list:
        return FastShoppers(world, members, fit_tastes(world))
    return ShopShoppers(members, fit_habits(world, knows_whole_past=knows_whole_past), world.seed)


def create_shop(
    log: Any,
    options: ReadOptions,
    items: Any,
    users: int | None,
    seed: int,
    pages: Layout,
    llm: tuple[str | None, str | None, str | os.PathLike[str] | None],
    view_name: str,
    setting: Setting,
) -> Shop:
    """Reads an interaction log, and returns a Gymnasium environment that simulates its users.

    `llm` holds the server's URL, the model and the file for the shoppers' memory. If all three are
    None, the shoppers are statistical models fitted to the log.
    """
    url, model, memory_file = llm
    require(all(llm) or not any(llm), "llm_url, llm_model and memory go together.")
    require(items is not None or not url, "LLM shoppers need the catalogue: give items.")
    require(view_name in VIEWS, f"The item view {view_name!r:.40} is none of: {', '.join(VIEWS)}.")
    require(view_name == "text" or bool(url), f"item_view {view_name} needs an LLM: give llm_url.")
    layout = options.layout()
    catalogue = None if items is None else read_attributes(items, layout, options)
    world = read_world(log, layout, catalogue, seed, options, setting)
    require(not (world.price_list and url), 'shopper="shop" takes no LLM.')
    members = world.members(users)
    shoppers: Shoppers
    if url and model and memory_file:
        view = item_view(view_name, world)
        if view.tally.items_as_text:
            logging.getLogger(__name__).warning(view.tally.note)
        memory = Memory(Path(memory_file))
        player = RolePlayer(world, members, Llm(LlmConfig(url, model, seed=seed)), view)
        shoppers = LlmShoppers(player, memory, HashedWords())
    else:
        shoppers = fitted_shoppers(world, members)
    return Shop(world, shoppers, world.parts[Part.RECOMMENDER], pages)
