"""Reads an event log for inference into the DuckDB table `events`, as the training log was read."""

import dataclasses
import logging
from typing import Any

from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat, named_format
from recpilot_jax.data.reading.log import LeftOut, read_log
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.table import OtherLayout
from recpilot_jax.errors import require
from recpilot_jax.model.card import Card


def read_any_log(database: Database, log: Any, card: Card, options: ReadOptions) -> LogFormat:
    """Reads a log into the table `events` by the first log format that fits. Returns the format."""
    errors = []
    for layout in likely_layouts(card, options):
        try:
            left_out = read_log(database, log, layout, card.actions, options)
        except OtherLayout as error:
            errors.append(error)
            continue
        warn_of_left_out(left_out)
        return layout
    raise errors[0]


def likely_layouts(card: Card, options: ReadOptions) -> list[LogFormat]:
    """Returns the log formats to try: the one in `options`, else training's and the default."""
    layouts = [card.format.remembered(options.overrides), default_layout(card.format)]
    if not card.format.action:
        layouts.append(dataclasses.replace(layouts[-1], action=""))
    if options.format and options.format != card.format.name:
        layouts = [named_format(options.format)]
    elif card.format.header or card.format.sequences:
        # Almost any file would pass for one with no header, so that is tried last.
        layouts.append(layouts.pop(0))
    features = card.format.features
    layouts = [options.layout(dataclasses.replace(x, features=features)) for x in layouts]
    require(
        layouts[0].features == features,
        f"The model reads the features that it was trained with: {', '.join(features) or 'none'}. "
        "Leave out --features.",
    )
    return layouts


def warn_of_left_out(left_out: LeftOut) -> None:
    for reason in left_out.reasons().values():
        if reason["rows"]:
            message = "Rows left out: %s (%s)."
            logging.getLogger(__name__).warning(message, f"{reason['rows']:,}", reason["why"])


def default_layout(trained: LogFormat) -> LogFormat:
    """Returns the default log format, with training's time zone, session rule and action names."""
    return LogFormat(
        action_names=trained.action_names,
        time_zone=trained.time_zone,
        sessions="day" if trained.sessions == "column" else trained.sessions,
        features=trained.features,
        leaves_out=trained.leaves_out,
        fees=trained.fees,
        whole_visits=trained.whole_visits,
        own_offsets=trained.own_offsets,
    )
