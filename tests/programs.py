"""Most of the tests' time is tracing and compiling, so each program is made once."""

import contextlib
import functools
import gc
import os

import jax
import pytest

from recpilot_jax.kernels.backends import native
from recpilot_jax.run.results import ranker
from recpilot_jax.run.training import trainer

MAKERS = (
    (trainer, "make_supervised_step"),
    (trainer, "make_grpo_step"),
    (ranker, "ranking_programs"),
    (ranker, "shortlist_program"),
)


def remembering(make):
    """`functools.cache`, for settings that hold a dict."""
    made = []

    def remembered(*arguments):
        for earlier, program in made:
            if earlier == arguments:
                return program
        made.append((arguments, program := make(*arguments)))
        return program

    return remembered


def remembering_artefacts(deserialize):
    """JAX compiles an artefact again unless it is given the very same `call` object."""

    @functools.cache
    def remembered(content):
        exported = deserialize(bytearray(content))
        vars(exported)["call"] = exported.call
        return exported

    return lambda content: remembered(bytes(content))


@contextlib.contextmanager
def shared(folder):
    """Runs in this process share what is traced, and all processes share what is compiled."""
    settings = {"compilation_cache_dir": str(folder), "persistent_cache_min_compile_time_secs": 0.1}
    for name, value in settings.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)
    gc.set_threshold(100_000)  # Each full collection walks all that JAX has traced.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "cache_folder", lambda: folder)
        patch.setattr(jax.export, "deserialize", remembering_artefacts(jax.export.deserialize))
        for module, name in MAKERS:
            patch.setattr(module, name, remembering(getattr(module, name)))
        yield
