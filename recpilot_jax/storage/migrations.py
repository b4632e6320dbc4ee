"""Stored settings that lack a newer field get the value under which they were written."""

from collections.abc import Mapping
from typing import Any

_EARLIER_LOG_FORMAT = {"leaves_out": (), "whole_visits": False, "own_offsets": False, "date": ""}
_EARLIER_DATA_CONFIG = {"split": "last_purchase"}


def log_format(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a stored `LogFormat`."""
    return _EARLIER_LOG_FORMAT | dict(stored)


def data_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a stored `DataConfig`."""
    return _EARLIER_DATA_CONFIG | dict(stored)


def kept_by_a_run(stored: Mapping[str, Any]) -> tuple[str, ...]:
    """Names the fields of a run's stored `LogFormat` whose defaults have changed since.

    The run keeps its own values of those, or the same command would find other data in its log.
    """
    changed = "item", "time_zone", "rules", "catalogue_item", "catalogue_grouped"
    added = *_EARLIER_LOG_FORMAT, "fees", "item_name", "catalogue_variants"
    return () if stored.get("whole_visits") else (*changed, *added)
