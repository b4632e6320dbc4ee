"""A tiny log, and calls that read one."""

from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.formats import FORMATS
from recpilot_jax.data.reading.log import read_log
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.policy.tokens import ACTIONS

HEADER = "user,item,action,time\n"
CLEAN = HEADER + "u1,007,click,1511544070\nu1,é,purchase,1511544071\n"
EVENTS = [("u1", "007", 0, 1511544070_000000), ("u1", "é", 3, 1511544071_000000)]


def read(data, layout="default", skip=False, **options):
    with connect() as database:
        reading = ReadOptions(skip_bad_rows=skip)
        left_out = read_log(
            database, data, FORMATS[layout].with_options(**options), ACTIONS, reading
        )
        return database.rows('SELECT "user", item, action, time FROM events ORDER BY row'), left_out


def events(tmp_path, text, layout="default", name="log.csv", **options):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read(tmp_path / name, layout, **options)[0]
