"""The flags and inputs of the benchmarks that call an LLM."""

import argparse
import itertools
from pathlib import Path

from recpilot_jax.cli.agent_flags import add_attribute_flags
from recpilot_jax.cli.data_flags import format_options, read_options_of
from recpilot_jax.cli.llm_flags import add_llm_flags
from recpilot_jax.data.reading.catalogue import Fields, read_fields
from recpilot_jax.data.reading.formats import named_format
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.records.reading import read_records
from recpilot_jax.records.schema import RecordToReport


def parser_for(description: str | None, work: str, reports: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--trajectories", type=Path, required=True, metavar="FILE")
    parser.add_argument("--reports", type=int, default=reports, help="the file's first so many")
    parser.add_argument("--work", type=Path, default=work, help=f"keeps replies; default: {work}")
    add_attribute_flags(parser)
    add_llm_flags(parser)
    return parser


def inputs(flags: argparse.Namespace) -> tuple[list[RecordToReport], Fields]:
    require(flags.llm_url, "This needs --llm_url and --llm_model.")
    records = []
    for place, record in itertools.islice(read_records(flags.trajectories), flags.reports):
        if isinstance(record, str):
            raise RecPilotError(f"{place}: {record}")
        records.append(record)
    require(bool(records), f"{flags.trajectories} holds no records.")
    layout = named_format(flags.format).with_options(**format_options(flags))
    return records, read_fields(flags.items, layout, read_options_of(flags))
