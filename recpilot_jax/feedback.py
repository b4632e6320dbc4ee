"""Records what a shopper bought or viewed, so that their later buying guides reflect it."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("feedback")

import asyncio
from pathlib import Path

import pydantic

from recpilot_jax.cli.agent_flags import (
    add_attribute_flags,
    add_language_flags,
    catalogue_of,
    existing_memory,
)
from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.llm_flags import add_llm_flags, llm_of
from recpilot_jax.errors import RecPilotError, first_fault
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.evolution import Feedback, learn, subject
from recpilot_jax.reports.language import Language


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("feedback", __doc__)
    add = Flags(parser)
    add("--memory", "FILE", "the memory file of `report`", type=Path, required=True)
    add("--user", "ID", "the shopper; needed unless --report is given")
    add("--report", "ID", "the report that the shopper saw; default: their newest")
    add("--bought", "ITEM", "item ids", nargs="+", action="extend", default=[])
    add("--viewed", "ITEM", "item ids", nargs="+", action="extend", default=[])
    add("--id", "ID", "an order's or a session's id, so that repeated feedback counts once")
    add_attribute_flags(parser)
    add_language_flags(parser)
    add_llm_flags(parser)
    flags = parser.parse_args(argv)
    try:
        feedback = Feedback(**{name: getattr(flags, name) for name in Feedback.model_fields})
    except pydantic.ValidationError as error:
        raise RecPilotError(f"--{first_fault(error.errors())}") from None
    memory = existing_memory(flags.memory)
    _, report = subject(memory, feedback)
    code, currency = (report.language, report.currency) if report else (None, None)
    language = Language(flags.language or code, flags.currency or currency)
    agent = Agent(catalogue_of(flags), memory, llm_of(flags, memory.cache), language=language)
    print(asyncio.run(learn(agent, feedback)).model_dump_json(indent=2))
