import subprocess
import sys

from recpilot_jax.web.circuit_breaker import CircuitBreaker


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_only_failures_in_a_row_open_it():
    breaker = CircuitBreaker(2, Clock())
    breaker.record_failure("first", 30)
    breaker.record_success()
    breaker.record_failure("second", 30)
    assert not breaker.is_open
    breaker.record_failure("third", 30)
    assert breaker.is_open and breaker.cause == "third"
    breaker.record_success()
    assert not breaker.is_open


def test_it_lets_calls_through_after_the_pause_and_one_more_failure_reopens_it():
    breaker = CircuitBreaker(2, clock := Clock())
    breaker.record_failure("down", 30)
    breaker.record_failure("down", 30)
    clock.now = 29.9
    assert breaker.is_open
    clock.now = 30
    assert not breaker.is_open
    breaker.record_failure("still down", 30)
    assert breaker.is_open


def test_the_latest_failure_sets_the_pause():
    breaker = CircuitBreaker(1, clock := Clock())
    breaker.record_failure("full", 60)
    breaker.record_failure("down", 1)
    assert breaker.is_open
    clock.now = 1
    assert not breaker.is_open


def test_it_is_imported_without_a_web_framework():
    program = "import sys, recpilot_jax.web.circuit_breaker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "recpilot_jax.web.circuit_breaker" in loaded
    assert not {"fastapi", "starlette", "uvicorn"} & set(loaded)
