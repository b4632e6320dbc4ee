import json

import numpy as np
import pytest

from recpilot_jax import compare_shown
from recpilot_jax.evaluation.shown import Rate
from tests.fixtures import refusal

START = 1_750_000_001


def answer(number, model, user, time=0, items=("a", "b")):
    line = {"version": 1, "id": str(number), "time": START + time, "model": model}
    return json.dumps(line | {"route": "recommend", "user": user, "items": items})


@pytest.fixture
def flags(tmp_path):
    def write(lines, events):
        (tmp_path / "shown.jsonl").write_text("\n".join(lines) + "\n")
        rows = [f"{user},{item},{action},{START + time}" for user, item, action, time in events]
        (tmp_path / "log.csv").write_text("\n".join(["user,item,action,time", *rows]))
        return ["--shown", str(tmp_path / "shown.jsonl"), f"--data={tmp_path}/log.csv"]

    return write


def test_an_event_counts_for_the_last_answer_that_showed_its_item_in_time(flags, capsys):
    lines = [answer(0, "old", "ann"), answer(1, "new", "ann", 10, ["a"]), answer(2, "old", "bob")]
    lines += [lines[0], '{"version": 1, "id": "cut', answer(3, "old", "")]
    lines += [answer(4, "old", "ann", 10**6), answer(5, "old", "ann", -(10**6))]
    events = [("ann", "a", "purchase", 20), ("ann", "b", "click", 30), ("ann", "c", "purchase", 30)]
    events += [("bob", "a", "purchase", -5), ("bob", "b", "purchase", 7201)]
    compare_shown.main([*flags(lines, events), "--json", "--hours=2"])
    found = json.loads(capsys.readouterr().out)
    rates = {
        model: (own["answers"], own["acted"]["mean"], own["bought"]["mean"], own["acted"]["low"])
        for model, own in found["routes"]["recommend"].items()
    }
    assert rates == {"old": (2, 0.5, 0, None), "new": (1, 1, 1, None)}
    assert found["left_out"] == {"no_user": 1, "outside_the_events": 2, "broken_lines": 1}


def compared(flags, capsys, lines, events):
    compare_shown.main(flags(lines, events))
    return capsys.readouterr().out


def test_a_planted_gain_is_found_unless_the_models_served_at_different_times(flags, capsys):
    events = [(user, "a", "click", 2000) for user in range(400) if user % 20 < 2 + 10 * (user % 2)]
    for later, is_trial in ((0, True), (900, False)):
        lines = [answer(n, "xy"[n % 2], str(n), n + later * (n % 2)) for n in range(400)]
        said = compared(flags, capsys, lines, events)
        assert ("clearly above x: +50.00" in said) == is_trial != ("different times" in said)


def test_models_are_compared_by_user_however_many_answers_each_gets(flags, capsys):
    lines, events = [], [("anyone", "c", "click", 0)]
    for model, answers, buyers in (("A", 2, 223), ("B", 4, 268)):
        for user in range(2000):
            lines += [
                answer(f"{model}{user}/{n}", model, f"{model}{user}", user + n)
                for n in range(answers)
            ]
        events += [(f"{model}{user}", "a", "purchase", 3000) for user in range(buyers)]
    said = compared(flags, capsys, lines, events)
    assert "11.15%" in said and "13.40%" in said and "clearly above A: +2.25" in said


@pytest.mark.parametrize(
    ("users", "item", "time", "cause"),
    [
        (range(200), "a", -5, "Nobody acted on a shown item"),
        (range(200), "z", 500, "has no item of"),
        (range(0, 200, 2), "a", 500, "has no user of y's answers"),
    ],
)
def test_logs_that_show_nothing_give_no_verdict(flags, capsys, users, item, time, cause):
    lines = [answer(n, "xy"[n % 2], str(n), n) for n in range(200)]
    events = [(user, item, "purchase", time) for user in users] + [("other", "z", "click", 999)]
    said = compared(flags, capsys, lines, events)
    assert cause in said and "clear" not in said


def test_intervals_cover_the_truth():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        answers = random.integers(1, 30, 200)
        own = Rate.of(answers * (random.random(200) < 0.2), answers).described(True, 0)
        covered.append(own["low"] < 0.2 < own["high"])
    assert 0.9 < np.mean(covered) < 0.98


@pytest.mark.parametrize(
    ("line", "event", "cause"),
    [
        ("user,item", ("ann", "a", "click", 5), "holds no line of a shown log"),
        ('{"version": 2}', ("ann", "a", "click", 5), "format version 2"),
        (answer(0, "x", "ann", items=["07"]), ("ann", "7", "click", 5), "no '07', but has '7'"),
        (answer(0, "x", "01"), ("1", "a", "click", 5), "no '01', but has '1'"),
        (answer(0, "x", "ann"), ("bob", "a", "click", 5), "No answer has a user of the event log"),
        (answer(0, "x", "ann"), ("ann", "a", "click", -START % 86_400), "whole days or hours"),
    ],
)
def test_logs_that_cannot_be_joined_are_refused(flags, line, event, cause):
    assert cause in refusal(compare_shown, *flags([line], [event]))
