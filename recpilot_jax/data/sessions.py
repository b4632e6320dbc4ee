"""From `events` to `steps`: a session is a user's day, and a step one (action, item) in it."""

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.tables import Connection

DAY_MICROSECONDS = 86_400_000_000


def event_order(config: DataConfig, *, for_training: bool) -> str:
    """The SQL sort key of a user's events.

    In training the hash takes in the user and time, or tied items would have one order everywhere
    and a model could learn it. At inference it leaves them out, so that an answer depends on the
    history and not on whose it is.
    """
    if config.keep_file_order:
        return "(time, row)"
    salt = '"user", time, ' if for_training else ""
    return f"(time, action, md5_number(concat_ws('/', {config.seed}, {salt}item)))"


def make_steps(connection: Connection, order: str) -> None:
    """Repeats of an (action, item) collapse into the first of them, and are counted."""
    connection.execute(f"""CREATE TABLE steps AS
        SELECT "user", day, action, item, count(*)::INTEGER AS count, min({order}) AS place
        FROM (SELECT *, floor(time / {DAY_MICROSECONDS})::INTEGER AS day FROM events)
        GROUP BY "user", day, action, item""")
