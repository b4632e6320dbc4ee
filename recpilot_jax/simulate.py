"""Evaluates recommenders on shoppers simulated from a log, and writes the results as a web page."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("simulate")

import argparse
import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from recpilot_jax.cli.agent_flags import catalogue_of
from recpilot_jax.cli.command import errors_as_messages
from recpilot_jax.cli.data_flags import layout_of, read_options_of
from recpilot_jax.cli.llm_flags import embedder_of, llm_of
from recpilot_jax.cli.simulate_flags import LLM_USERS, parse
from recpilot_jax.errors import RecPilotError
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.llm.cache import Cache
from recpilot_jax.llm.config import CapReached
from recpilot_jax.storage.caches import keep_compiled_programs
from recpilot_jax.storage.file_lock import locked

if TYPE_CHECKING:
    from recpilot_jax.simulation.context import StudyContext

AT_THE_CAP = 3
"""The exit status when a simulation stops because it reached `--max_llm_calls`."""


@contextlib.contextmanager
def _study_context(flags: argparse.Namespace) -> Iterator["StudyContext"]:
    """Reads the event log, builds the simulated shoppers from it, and locks the output folder."""
    from recpilot_jax.simulation.context import StudyContext
    from recpilot_jax.simulation.environment import Layout
    from recpilot_jax.simulation.shoppers.item_views import item_view
    from recpilot_jax.simulation.shoppers.role_player import RolePlayer
    from recpilot_jax.simulation.world_reading import Setting, read_world

    pages, cache = Layout(flags.page_size, flags.pages), lambda: Cache(flags.out / "cache/replies")
    llm = llm_of(flags, cache, seed=flags.seed, most_calls=flags.max_llm_calls)
    layout = layout_of(flags)
    catalogue = catalogue_of(flags) if flags.items else None
    setting = Setting(flags.shopper, flags.split, flags.price_column)
    world = read_world(flags.data, layout, catalogue, flags.seed, read_options_of(flags), setting)
    members = world.members(LLM_USERS if llm and flags.users is None else flags.users)
    print(f"Shoppers: {len(members):,} of {len(world.user_ids):,} users.")
    if catalogue and (lacking := catalogue.lacks(world.item_ids)):
        print(f"Items that the catalogue lacks: {len(lacking):,}, such as {lacking[0]!r:.40}.")
    view = item_view(flags.item_view, world, flags.model)
    with contextlib.ExitStack() as stack:
        player = RolePlayer(world, members, llm, view) if llm else None
        if player:
            stack.callback(player.close)
        context = StudyContext(
            world,
            members,
            flags.out,
            pages,
            embedder_of(flags, llm, cache),
            player,
            flags.model,
            flags.recommender,
            flags.visits,
            flags.data,
            flags.steps,
        )
        flags.out.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(locked(flags.out / ".lock", wait=False))
        except BlockingIOError:
            raise RecPilotError(f"Another simulation is writing {flags.out}.") from None
        view.publish(flags.out, context.say)
        yield context


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    flags = parse(argv, __doc__)
    study = import_extra(f"recpilot_jax.simulation.studies.{flags.study}", "simulate").study
    from recpilot_jax.simulation.page import write_findings

    keep_compiled_programs()
    if any(":" in name for name in flags.recommender):
        sys.path.append("")  # Finds a user's class in the working folder, as `python -m` would.
    with _study_context(flags) as context:
        try:
            findings = write_findings(context, flags.study, study(context))
        except CapReached as error:
            print(f"{error} Replies are cached, so the same command resumes.", file=sys.stderr)
            sys.exit(AT_THE_CAP)
    print("With made-up shoppers:\n" * context.world.is_made_up + "\n".join(findings.finding))
    if context.player:
        costs = context.player.costs
        print(f"Calls: {costs.usage.calls:,}. Questions with no valid reply: {costs.unanswered:,}.")
    print(f"Page: {flags.out / 'index.html'}\nFigures: {flags.out / 'results.json'}")
