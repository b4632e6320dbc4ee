"""From a log to a prepared folder."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data import store
from recpilot_jax.data.catalogue import store_catalogue
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.formats import named_format
from recpilot_jax.data.log import read_log
from recpilot_jax.data.sessions import event_order, make_steps
from recpilot_jax.data.split import Role, number_items, split_sessions
from recpilot_jax.data.tables import Connection, connect, one_row
from recpilot_jax.errors import require
from recpilot_jax.files import replacing, require_replaceable, write_json
from recpilot_jax.tokens import ACTIONS, PURCHASE

_ARRAYS = {
    "step_item": "SELECT item FROM timeline",
    "step_action": "SELECT action FROM timeline",
    "step_repeats": "SELECT count FROM timeline",
    "step_day": "SELECT day FROM timeline",
    "step_known": "SELECT rowid FROM timeline WHERE known ORDER BY 1",
    "session_start": """SELECT min(rowid) FROM timeline GROUP BY session
        UNION ALL SELECT count(*) FROM timeline ORDER BY 1""",
    "session_user": "SELECT user_number FROM sessions ORDER BY session",
    "session_role": "SELECT role FROM sessions ORDER BY session",
    "session_buys": f"""SELECT bool_or(known AND action = {PURCHASE}) FROM timeline
        GROUP BY session ORDER BY session""",
    "user_start": "SELECT min(rowid) FROM timeline GROUP BY user_number ORDER BY 1",
}
_IDS = {
    "items": "SELECT item FROM items ORDER BY number",
    "users": 'SELECT DISTINCT "user" FROM sessions ORDER BY 1',
}


@dataclasses.dataclass(frozen=True)
class Source:
    """A log, and how to read it."""

    log: Path
    format: str = "default"
    catalogue: Path | None = None
    made_up: bool = False

    def digest(self, config: DataConfig) -> str:
        files = [path for path in (self.log, self.catalogue) if path]
        for path in files:
            require(path.is_file(), f"There is no file {path}.")
        return _digest(files, self.format + json.dumps(dataclasses.asdict(config)))


def prepare(source: Source, folder: Path, config: DataConfig) -> store.Dataset:
    """Writes the folder whole or not at all."""
    layout, digest = named_format(source.format), source.digest(config)
    require_replaceable(folder, store.FILES, store.MANIFEST, "prepared data")
    with connect() as connection:
        empty_rows = read_log(connection, source.log, layout)
        _make_timeline(connection, config)
        summary = _summary(connection, config, empty_rows)
        _require_usable(summary, source, config)
        with replacing(folder) as draft:
            draft.mkdir()
            if source.catalogue:
                summary["catalogue"] = store_catalogue(
                    connection, source.catalogue, draft / store.CATALOGUE
                )
            manifest = {
                "version": store.VERSION,
                "format": source.format,
                "config": dataclasses.asdict(config),
                "made_up": source.made_up,
                "opens_with_purchase": _opens_with_purchase(connection),
                "fingerprint": _digest(_write_contents(connection, draft), ""),
                "source": digest,
            }
            write_json(draft / "summary.json", summary)
            write_json(draft / store.MANIFEST, manifest)
    return store.Dataset(folder)


def _make_timeline(connection: Connection, config: DataConfig) -> None:
    make_steps(connection, event_order(config, for_training=True))
    split_sessions(connection, config)
    number_items(connection, config)
    connection.execute("""CREATE TABLE timeline AS
        SELECT session, user_number, role, day, action, number AS item, known, count
        FROM steps JOIN sessions USING ("user", day) JOIN items USING (item)
        ORDER BY session, place""")


def _summary(connection: Connection, config: DataConfig, empty_rows: int) -> dict[str, Any]:
    def counts(condition: str) -> dict[str, int]:
        query = f"""SELECT coalesce(sum(count), 0), count(DISTINCT user_number),
            count(DISTINCT item) FROM timeline WHERE {condition}"""
        return dict(zip(("events", "users", "items"), one_row(connection, query), strict=True))

    def totals(query: str) -> dict[int, int]:
        return dict(connection.execute(query).fetchall())

    read, kept = counts("true"), counts("known")
    actions = totals("SELECT action, sum(count) FROM timeline GROUP BY action")
    roles = totals("SELECT role, count(*) FROM sessions GROUP BY role")
    return {
        "version": store.VERSION,
        **kept,
        "read": read | {"actions": {name: actions.get(i, 0) for i, name in enumerate(ACTIONS)}},
        "dropped": {
            "rare_items": {name: read[name] - kept[name] for name in read}
            | {"why": f"fewer than {config.min_item_events} training events, so no token"},
            "empty_rows": {"rows": empty_rows, "why": "no user, item, action or time"},
        },
        "sessions": {role.name.lower(): roles.get(role, 0) for role in Role},
    }


def _require_usable(summary: dict[str, Any], source: Source, config: DataConfig) -> None:
    read = summary["read"]
    found = f"{read['events']:,} events, {read['users']:,} users and {read['items']:,} items"
    require(read["actions"]["purchase"] > 0, f"{source.log} has no purchases among its {found}.")
    require(
        summary["items"] > 0,
        f"{source.log} is too small. It has {found}, and no item has MIN_ITEM_EVENTS = "
        f"{config.min_item_events} events outside the held-out sessions.",
    )


def _opens_with_purchase(connection: Connection) -> bool:
    """Whether a target could: it keeps all of a session's known steps, and perhaps no rare one."""
    query = f"""SELECT count(*) > 0 FROM (
        SELECT 1 FROM timeline WHERE role = {Role.TRAIN} GROUP BY session HAVING bool_or(known)
            AND arg_min(action, rowid) FILTER (known OR action = {PURCHASE}) = {PURCHASE})"""
    return one_row(connection, query)[0]


def _write_contents(connection: Connection, folder: Path) -> list[Path]:
    for name, query in _ARRAYS.items():
        (column,) = connection.execute(query).fetchnumpy().values()
        np.save(folder / f"{name}.npy", np.asarray(column))
    for name, query in _IDS.items():
        write_json(folder / f"{name}.json", [row[0] for row in connection.sql(query).fetchall()])
    return [folder / f"{name}.npy" for name in _ARRAYS] + [folder / f"{n}.json" for n in _IDS]


def _digest(files: list[Path], settings: str) -> str:
    digest = hashlib.sha256(settings.encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
