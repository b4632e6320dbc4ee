"""Reading what a model is asked about into `events`, by the rules that it was trained under."""

import dataclasses
import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from recpilot_jax.data.id_match import Unknown
from recpilot_jax.data.reading.catalogue import Listing, read_listing
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat, named_format
from recpilot_jax.data.reading.log import LeftOut, read_log, read_tables
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.table import SPACES, OtherLayout, Table, name_key
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.api_types import Event
from recpilot_jax.model.card import Card
from recpilot_jax.model.stock import under_own_ids

_FIELDS = ("item", "action", "time", "session")
_FLOATS = float, np.floating


def read_histories(
    database: Database, histories: Iterable[Iterable[Event]], card: Card
) -> LogFormat:
    """Reads histories into `events`, where each user is named by their place among them."""
    rows, features = [], card.format.features
    for user, history in enumerate(histories):
        if not isinstance(history, Iterable):
            raise RecPilotError(f"A history is a list of events, not {history!r}.")
        for event in history:
            if not isinstance(event, Mapping):
                raise RecPilotError(
                    f"An event is a mapping with an action, an item and a time, not {event!r}."
                )
            values = [user, *map(event.get, _FIELDS), *feature_values(event, features)]
            rows.append(list(map(as_text, values)))
    database.execute(
        "CREATE TABLE given AS SELECT unnest($1::JSON::VARCHAR[][]) AS event", [json.dumps(rows)]
    )
    names = "user", *_FIELDS, *features
    columns = [(name, f"event[{i}]") for i, name in enumerate(names, 1)]
    table = Table("The history", "given", columns, lambda row: f"event {row + 1}")
    layout = history_layout(card, any(row[names.index("session")] for row in rows))
    read_tables(database, lambda: [table], layout, card.actions, None)
    return layout


def feature_values(event: Event, names: Sequence[str]) -> list[Any]:
    """Returns an event's value for each named feature. Names match as a log's columns do."""
    by_key = {name_key(str(name)): value for name, value in event.items()} if names else {}
    return [by_key.get(name_key(name)) for name in names]


def history_layout(card: Card, names_sessions: bool) -> LogFormat:
    layout = dataclasses.replace(_default_columns(card.format), leaves_out=(), date="")
    return dataclasses.replace(layout, sessions=card.format.sessions) if names_sessions else layout


def as_text(value: object) -> str | None:
    """Returns a value as a table's reader would: NaN is missing, and 7.0 is 7."""
    if isinstance(value, _FLOATS):
        return None if math.isnan(value) else str(value).removesuffix(".0")
    return None if value is None else str(value)


def as_id(value: object) -> str:
    """Returns an id as a log's reader would take it, or the empty text for a missing one."""
    return (value if type(value) is str else as_text(value) or "").strip(SPACES)


def read_any_log(database: Database, log: Any, card: Card, options: ReadOptions) -> LogFormat:
    """Reads a log into `events` by the first of its likely layouts that fits, and returns that."""
    refusals = []
    for layout in likely_layouts(card, options):
        try:
            left_out = read_log(database, log, layout, card.actions, options)
        except OtherLayout as error:
            refusals.append(error)
            continue
        warn_of(left_out)
        return layout
    raise refusals[0]


def read_any_catalogue(
    items: Any, card: Card, item_ids: Sequence[str], options: ReadOptions
) -> Listing:
    """Reads a catalogue as the model's was, or else by the default columns, with its ids."""
    layout = options.layout(card.format)
    try:
        listing = read_listing(items, layout, options)
    except OtherLayout as error:
        try:
            listing = read_listing(items, options.layout(LogFormat()), options)
        except OtherLayout:
            raise error from None
    return under_own_ids(listing, item_ids, layout.merge_ids)


def keep_part(database: Database, number: int, parts: int) -> None:
    """Keeps one part of the users, counted from 1. A hash of their id decides, whatever the log."""
    database.execute(f'DELETE FROM read WHERE md5_number_lower("user") % {parts} != {number - 1}')


def likely_layouts(card: Card, options: ReadOptions) -> list[LogFormat]:
    """Returns the named format, or else that of the training log and the default columns."""
    layouts = [card.format.remembered(options.overrides), _default_columns(card.format)]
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


def warn_of(left_out: LeftOut) -> None:
    for reason in left_out.reasons().values():
        if reason["rows"]:
            message = "Rows left out: %s (%s)."
            logging.getLogger(__name__).warning(message, f"{reason['rows']:,}", reason["why"])


def warn_of_unknown(unknown: Unknown, source: str) -> None:
    if unknown.ids:
        logging.getLogger(__name__).warning(
            "The model does not know %s item(s) in %s, with %s row(s): %s.",
            *(f"{len(unknown.ids):,}", source, f"{unknown.rows:,}", unknown.examples),
        )


def _default_columns(trained: LogFormat) -> LogFormat:
    """Returns the default layout, with the days, sessions and action names of training."""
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
