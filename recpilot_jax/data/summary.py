"""Builds a prepared dataset's `summary.json`, and rejects a log with nothing to train on."""

import datetime
from typing import Any

import numpy as np

from recpilot_jax.data import diagnostics, store
from recpilot_jax.data.reading.log import LeftOut
from recpilot_jax.data.split import Role
from recpilot_jax.data.writing import Writer
from recpilot_jax.errors import RecPilotError, require

MOST_LOST_TO_THE_CUT = 0.25
"""The largest share of events that training may lose to sessions that straddle its cutoff."""
HOLD_NOTHING_OUT = "--gin_file=data/everything.gin trains on all of it, with no test."


def _iso(microseconds: int) -> str:
    epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)
    return (epoch + datetime.timedelta(microseconds=microseconds)).isoformat()


def summarise(
    writer: Writer, actions: tuple[str, ...], left_out: LeftOut, span: list[int]
) -> dict[str, Any]:
    """Returns a prepared log's counts for `summary.json`. `span` is its first and last time."""
    counts, config = writer.counts, writer.config
    kept = {name: counts[name] for name in ("events", "users", "items")}
    read = {
        "events": counts["events read"],
        "users": counts["users read"],
        "items": len(writer.item_ids),
    }
    rare = f"fewer than {config.min_item_events} training events, so no token"
    summary = {
        "version": store.VERSION,
        **kept,
        "read": read | {"actions": {name: counts["action", i] for i, name in enumerate(actions)}},
        "first_time": _iso(span[0]),
        "last_time": _iso(span[1]),
        "training_events": counts["training events"],
        "last_training_time": _iso(writer.last_training_time),
        "sessions": {role.name.lower(): counts["role", role] for role in Role},
        "purchases_seen_before": counts["bought and seen before"] / max(counts["bought"], 1),
        "dropped": {"rare_items": {name: read[name] - kept[name] for name in read} | {"why": rare}}
        | left_out.reasons(),
    }
    if writer.is_by_time:
        cuts = (str(np.datetime64(x, "D")) if config.holdout_days else _iso(x) for x in writer.cuts)
        summary["cuts"] = dict(zip(("validation", "test"), cuts, strict=True))
    return summary


def require_usable(summary: dict[str, Any], writer: Writer, actions: tuple[str, ...]) -> None:
    """Raises if a log leaves nothing to train on."""
    read, config = summary["read"], writer.config
    by_action = ", ".join(f"{count:,} {name}" for name, count in read["actions"].items())
    found = (
        f"It has {read['events']:,} events ({by_action}), {read['users']:,} users "
        f"and {read['items']:,} items"
    )
    require(
        read["actions"][actions[-1]] > 0,
        f"The log has no purchases: it is too small, or --action_names must say which action "
        f"is the {actions[-1]}. {found}. If it has one kind of action, give --columns action=.",
    )
    lost = (writer.counts["events before the cut"] - summary["training_events"]) / read["events"]
    shorter = "Give shorter sessions, as with --sessions 30m."
    require(
        lost <= MOST_LOST_TO_THE_CUT or config.split != "time",
        f"The log's sessions are too long for a split by time: {lost:.0%} of its events are in "
        f"sessions that straddle the start of validation. It runs from "
        f"{summary['first_time'][:16]} to {summary['last_time'][:16]}. "
        f"{HOLD_NOTHING_OUT if writer.layout.sessions == '30m' else shorter}",
    )
    if summary["items"]:
        return
    roles, least = summary["sessions"], f"MIN_ITEM_EVENTS = {config.min_item_events}"
    cause = f"The log is too small. {found}, and no item has {least} events."
    if writer.log.database.row("SELECT max(n) FROM items")[0] >= config.min_item_events:
        rule = "starting at each user's second-to-last session with a purchase"
        if writer.is_by_time:
            rule = "in the last part of the log's time"
        if "split_rows" in summary:
            rule = "by the split column"
        left = f"the others give no item {least} events" if roles["train"] else "none is left"
        cause = (
            f"The split leaves too little to train on. {found}, from {summary['first_time'][:10]} "
            f"to {summary['last_time'][:10]}. Of its {sum(roles.values()):,} sessions, "
            f"{sum(roles.values()) - roles['train']:,} are held out, {rule}, and {left}."
            + f" {HOLD_NOTHING_OUT}"
            * ("split_rows" not in summary)
        )
    raise RecPilotError(" ".join([cause, *diagnostics.described(summary)]))
