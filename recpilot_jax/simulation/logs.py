"""Writes a simulation as an ordinary event log, which `train` accepts."""

from pathlib import Path

from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.reading.database import connect, literal
from recpilot_jax.simulation.world import Interactions, World
from recpilot_jax.storage.files import replacing


def write_log(path: Path, world: World, events: Interactions) -> None:
    """Writes events as Parquet. Those later than the real log are marked as `simulated`."""
    tables = {"users": world.user_ids, "items": world.item_ids, "actions": ACTIONS}
    with connect() as database, replacing(path) as draft:
        database.connection.register("events", events._asdict())
        for name, ids in tables.items():
            numbered = "SELECT unnest($1::VARCHAR[]) AS id, unnest(range(len($1))) AS number"
            database.execute(f"CREATE TABLE {name} AS {numbered}", [list(ids)])
        database.execute(f"""COPY (
            SELECT users.id AS "user", items.id AS item, actions.id AS action, time,
                CASE WHEN is_rated THEN rating END AS rating,
                time > {world.pairs.time.max()} AS simulated
            FROM events JOIN users ON users.number = events."user"
                JOIN items ON items.number = events.item
                JOIN actions ON actions.number = events.action
            ORDER BY events."user", time, events.item, events.action
            ) TO {literal(draft)} (FORMAT parquet)""")
