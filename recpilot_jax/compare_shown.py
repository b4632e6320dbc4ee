"""Compares served models in an A/B test, by what users did with the items that they were shown."""

if __name__ == "__main__":  # `launch` handles signals before the slow imports below.
    from recpilot_jax.cli import launch

    launch("compare_shown")

import json
from typing import Any

from recpilot_jax.cli.command import Flags, errors_as_messages, make_parser
from recpilot_jax.cli.data_flags import add_catalogue_flags, add_log_flags, read_options_of
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading.aliases import join_items
from recpilot_jax.data.reading.catalogue import Listing, read_listing
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.log import read_log
from recpilot_jax.data.reading.times import HOUR
from recpilot_jax.errors import require
from recpilot_jax.evaluation.shown import OUTCOMES, outcomes, read_shown
from recpilot_jax.model.log_reading import warn_of_left_out

_LEFT_OUT = {
    "no_user": "Answers with no user",
    "outside_the_events": "Answers before or after the events",
    "broken_lines": "Broken lines",
}


@errors_as_messages()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser("compare_shown", __doc__)
    add = Flags(parser)
    add("--shown", "FILE", "the files that `serve --shown_log` wrote", nargs="+", required=True)
    add("--data", "LOG", "the events of the same days", required=True)
    add("--hours", "HOURS", "the attribution window after an item is shown", type=float, default=24)
    add("--baseline", "DIGEST", "the model to compare with; default: the first in the shown logs")
    add.switch("--json", "print the figures as JSON")
    add_log_flags(parser)
    add_catalogue_flags(parser)
    flags = parser.parse_args(argv)
    require(0 < flags.hours <= 24 * 366, "--hours must be above 0, and at most a year.")

    actions, options = DataConfig().actions, read_options_of(flags)
    layout = options.layout()
    require(
        bool(layout.item_name) or not flags.items,
        "--items is read only for ga4's and shopify's ids.",
    )
    listing = read_listing(flags.items, layout, options) if flags.items else Listing({})
    with connect(options.memory_limit) as database:
        broken = read_shown(database, flags.shown)
        warn_of_left_out(read_log(database, flags.data, layout, actions, options))
        join_items(database, layout, listing.aliases)
        require(
            bool(database.rows(f"FROM events WHERE time % {HOUR} != 0 LIMIT 1")),
            "The log's times are whole days or hours, so they cannot say what followed an answer.",
        )
        found = outcomes(database, len(actions) - 1, flags.hours, flags.baseline)
    found["left_out"]["broken_lines"] = broken
    print(json.dumps(found, indent=2) if flags.json else "\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> list[str]:
    lines = [
        f"The share of users who acted on a shown item, or bought one, within "
        f"{found['hours']:g} hours, with 95% intervals."
    ]
    for route, models in found["routes"].items():
        lines += ["", f"/v1/{route}"]
        for model, own in models.items():
            lines.append(f"  {model}: {own['answers']:,} answers to {own['users']:,} users")
            for name in OUTCOMES:
                gain = f"  {_gain(own['gain'][name], own['against'])}" if "gain" in own else ""
                lines.append(f"    {name:7}{_figure(own[name], '.2%')}{gain}")
            if own.get("no_verdict"):
                lines.append(f"    There is no verdict. {own['no_verdict']}")
    if short := found["cut_short"]:
        lines += [
            "",
            f"The event log ends inside the window of {short:,} answers, so rates are low.",
        ]
    left_out = [f"{_LEFT_OUT[name]}: {n:,}." for name, n in found["left_out"].items() if n]
    return lines + ["", f"Left out. {' '.join(left_out)}"] * bool(left_out)


def _figure(rate: dict[str, Any], style: str) -> str:
    if rate["low"] is None:
        return f"{rate['mean']:{style}}"
    return f"{rate['mean']:{style}} ({rate['low']:{style}} to {rate['high']:{style}})"


def _gain(gain: dict[str, Any], against: str) -> str:
    verdict = "against" if gain["low"] is None else "no clear difference from"
    if gain["low"] is not None and not gain["low"] <= 0 <= gain["high"]:
        verdict = "clearly above" if gain["mean"] > 0 else "clearly below"
    return f"{verdict} {against}: {_figure(gain, '+.2%').replace('%', '')} points"
