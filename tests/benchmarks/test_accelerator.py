import json

import accelerator
import pytest
from timing import Implementation, measure

WRITES = "import pathlib, sys; pathlib.Path(sys.argv[1][7:]).write_text('{\"cases\": 1}')\n"


@pytest.mark.parametrize(
    ("ending", "ended"),
    [
        ("", "passed"),
        ("sys.exit(1)", "failed"),
        ("import os; os.kill(os.getpid(), 9)", "crashed with status -9"),
        ("import time; time.sleep(600)", "ran out of time"),
    ],
)
def test_a_part_keeps_its_figures_however_it_ends(tmp_path, monkeypatch, ending, ended):
    (tmp_path / "part.py").write_text(WRITES + ending)
    monkeypatch.setattr(accelerator, "__file__", str(tmp_path / "accelerator.py"))
    part = accelerator.run_part("part.py", [], 3 if "sleep" in ending else 600)
    assert (part["ended"], part["cases"]) == (ended, 1)


def test_an_implementation_that_fails_leaves_the_others_their_figures():
    implementations = {
        "sound": Implementation("functools.partial", (int, 7)),
        "raises": Implementation("functools.partial", (json.loads, "")),
        "dies": Implementation("os._exit", (3,)),
    }
    found = measure(implementations, 2, {"platform": "cpu", "cores": 16})
    assert found["sound"]["tokens"] == 7 and found["sound"]["peak_host_memory_gb"] > 0
    assert "JSONDecodeError" in found["raises"]["error"] and "error" in found["dies"]
