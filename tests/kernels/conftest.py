import pytest


@pytest.fixture(autouse=True)
def no_interpreter_saw_a_race(capsys):
    """The interpreters print a race, and forget it at their next call."""
    yield
    assert "RACE DETECTED" not in capsys.readouterr().out
