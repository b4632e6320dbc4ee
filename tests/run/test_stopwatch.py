from recpilot_jax.run.stopwatch import LONGEST_SILENCE, Stopwatch


def test_it_adds_up_each_phase_and_names_one_that_has_long_been_silent():
    now = [0]
    stopwatch = Stopwatch(lambda: now[0])
    for phase, seconds in [("sl", 2), ("validate", 5), ("sl", 1), ("export", 4)]:
        now[0] += seconds
        stopwatch.begin(phase)
    assert list(stopwatch.seconds().values()) == [2, 9, 1, 0]
    stopwatch.count_the_rest_as("refit")
    stopwatch.begin("sl")
    stopwatch.note_output()
    now[0] += LONGEST_SILENCE - 1
    assert stopwatch.status_if_silent() is None
    now[0] += 1
    assert stopwatch.status_if_silent() == "Still taking supervised steps, 32 s after the start."
    assert (
        stopwatch.status_if_silent() is None and stopwatch.seconds()["refitting"] == LONGEST_SILENCE
    )
    stopwatch.note_users(0, 400)
    now[0] += 30
    stopwatch.note_users(100, 400)
    assert stopwatch.status_if_silent().endswith("100 of 400 users, with 90 s left.")
