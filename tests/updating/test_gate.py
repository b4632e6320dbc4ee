import numpy as np
import pytest

from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import read_log
from recpilot_jax.errors import RecPilotError
from recpilot_jax.policy.tokens import ACTIONS
from recpilot_jax.updating import plausibility
from recpilot_jax.updating.gate import gate_sums, verdict
from tests.fixtures import DAY


def sums(users, gain, spread=0.1):
    earlier = np.full(users, 0.3)
    return gate_sums(earlier + gain + spread * np.resize([1, -1], users), earlier)


def test_only_a_clear_loss_is_refused():
    assert verdict(sums(100, -0.05), ())["is_clear_loss"]
    for today in (sums(100, -0.01), sums(4, -0.3, 0), sums(0, 0), sums(10**5, -0.001)):
        assert not verdict(today, ())["is_clear_loss"]


def test_small_days_are_pooled_until_they_can_tell_but_never_hide_todays_loss():
    small = sums(40, -0.02)
    assert not verdict(small, ())["is_clear_loss"]
    pooled = verdict(small, [small] * 14)
    assert (pooled["is_clear_loss"], pooled["updates"], pooled["users"]) == (True, 13, 520)
    assert verdict(sums(600, 0), [sums(600, -0.2)])["updates"] == 1
    assert verdict(sums(40, -0.2), [sums(400, 0.1)])["is_clear_loss"]


def usual_day(day, users=40):
    """Each user views and buys one of their three items, and views another's for the first time."""
    return [
        (f"u{user}", f"i{item % 120}", action, 10**9 + day * DAY + user)
        for user in range(users)
        for item, action in (
            (user * 3 + day % 3, "click"),
            (user * 3 + day % 3, "purchase"),
            (user * 3 + 3 + day, "click"),
        )
    ]


def days_with(rows, tmp_path):
    lines = [
        ("user", "item", "action", "time"),
        *(x for n in range(20) for x in usual_day(n)),
        *rows,
    ]
    (log := tmp_path / "log.csv").write_text("".join("{},{},{},{}\n".format(*x) for x in lines))
    with connect() as database:
        read_log(database, log, LogFormat(), ACTIONS)
        return plausibility.recent_days(database, LogFormat(), usual_day(19)[-1][3] * 10**6, 3)


@pytest.mark.parametrize(
    ("broken", "said"),
    [
        (usual_day(20) * 2, "in the log twice"),
        ([(u, f"sku-{i}", a, t) for u, i, a, t in usual_day(20)], "item ids may be"),
        ([(f"hash-{u}", i, a, t) for u, i, a, t in usual_day(20)], "user ids may be"),
        ([(u, f"i{(int(i[1:]) + 60) % 120}", a, t) for u, i, a, t in usual_day(20)], "mixed up"),
        (usual_day(20)[::3] + usual_day(20)[2::3], "purchases may be missing"),
        ([(u, i, a, t + DAY) for u, i, a, t in usual_day(19)], "redated"),
    ],
)
def test_a_broken_day_is_named_even_before_a_good_one(tmp_path, broken, said):
    with pytest.raises(RecPilotError, match=f"On 2001-09-29, 0% .* {said}"):
        plausibility.require_usual(days_with(broken + usual_day(21), tmp_path))


def test_a_few_new_users_are_no_fault_and_stray_late_events_wait(tmp_path):
    strangers = [(f"new-{u}", i, a, t) for u, i, a, t in usual_day(20, users=2)]
    late = usual_day(27, users=3) + usual_day(30_000)
    days = days_with(strangers + usual_day(21) + late, tmp_path)
    plausibility.require_usual(days)
    assert [day.date for day in plausibility.days_to_learn(days)] == ["2001-09-29", "2001-09-30"]


def test_a_day_after_an_unusual_gap_is_refused(tmp_path):
    plausibility.require_usual(days_with(usual_day(23), tmp_path))
    with pytest.raises(RecPilotError, match="no events between 2001-09-28 and 2001-10-09"):
        plausibility.require_usual(days_with(usual_day(30), tmp_path))
