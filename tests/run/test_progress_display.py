import io

import pytest
from rich.console import Console

from recpilot_jax.run.training.progress_display import TrainingDisplay


@pytest.mark.parametrize("terminal", [True, False])
def test_it_shows_speed_and_time_left_with_a_bar_only_in_a_terminal(terminal):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=terminal, force_interactive=terminal, width=100)
    with TrainingDisplay(console) as display:
        display.stage_began("sl", 0, 130)
        display.stepped(10, {"loss": 2.0, "tokens_per_second": 1234.0, "steps_per_second": 2.0})
    assert "1,234 tokens/s  0:01:00 left" in screen.getvalue()
    assert ("━" in screen.getvalue()) == ("\x1b" in screen.getvalue()) == terminal
