"""The public surface as lines of text, read from whichever release is imported."""

import argparse
import contextlib
import importlib
import inspect
import io
import re
import runpy
import signal
import sys
from pathlib import Path
from unittest import mock

from fastapi.testclient import TestClient

import recpilot_jax
from recpilot_jax import report, serve
from recpilot_jax.__main__ import COMMANDS

PROJECT = Path(recpilot_jax.__file__).parents[1]
LAUNCHERS = ("gke", "local", "slurm", "tpu")
NEEDS = " needs "
"""Marks a line that binds the caller. Every other line binds the project."""


class _Captured(BaseException):
    pass


def _capture(first, *_, **__):
    raise _Captured(first)


def _captured(owner, name, main):
    """The first argument with which `main` calls that function. It goes no further."""
    with mock.patch.object(owner, name, _capture), contextlib.redirect_stdout(io.StringIO()):
        try:
            main()
        except _Captured as stop:
            return stop.args[0]
    raise AssertionError(f"{name} was never called")


def _signature(name, function):
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        if parameter.kind == parameter.VAR_KEYWORD:
            yield f"{name} takes other keywords"
            continue
        yield f"{name} takes {parameter.name}"
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {parameter.name} in place {place}"
        if parameter.default is parameter.empty:
            yield f"{name}{NEEDS}{parameter.name}"
        else:
            yield f"{name} defaults {parameter.name} to {parameter.default!r}"


def python_names(model):
    for name in recpilot_jax.__all__:
        value = getattr(recpilot_jax, name)
        yield from _signature(name, value) if inspect.isfunction(value) else [name]
    for name, method in inspect.getmembers(type(model), inspect.isfunction):
        if not name.startswith("_"):
            yield from _signature(f"model.{name}", method)


def _flags(name, main):
    yield name
    for action in _captured(argparse.ArgumentParser, "parse_known_args", main)._actions:
        for flag in action.option_strings or [action.dest]:
            yield f"{name} takes {flag}"
            yield from (f"{name} takes {flag}={choice}" for choice in action.choices or ())
            if action.required:
                yield f"{name}{NEEDS}{flag}"
            if isinstance(action.default, int | float) or action.default:
                yield f"{name} defaults {flag} to {action.default}"


def flags():
    for name in COMMANDS:
        module = importlib.import_module(f"recpilot_jax.{name}")
        yield from _flags(f"recpilot {name}", lambda module=module: module.main([]))
    with mock.patch.object(sys, "path", [str(PROJECT / "launch"), *sys.path]):
        for name in LAUNCHERS:
            launcher = runpy.run_path(str(PROJECT / f"launch/{name}.py"))
            with mock.patch.object(sys, "argv", [name]):
                yield from _flags(f"launch/{name}.py", launcher["main"])


def variables():
    for folder in ("recpilot_jax", "launch"):
        for path in (PROJECT / folder).rglob("*.py"):
            yield from re.findall(r"RECPILOT_[A-Z_]+[A-Z]", path.read_text())


def gin_names(resolved_gin):
    """`resolved_gin` is the text of a run's config.gin, which lists every setting."""
    root = PROJECT / "gin_configs"
    yield from (f"gin file {path.relative_to(root)}" for path in root.rglob("*.gin"))
    yield from (f"gin setting {name}" for name in re.findall(r"^(\S+) =", resolved_gin, re.M))


def _fields(owner, schema, document, is_request):
    """Every field of a JSON body, however deep."""
    if reference := schema.get("$ref"):
        schema = document["components"]["schemas"][reference.rpartition("/")[2]]
    for part in schema.get("anyOf", []):
        yield from _fields(owner, part, document, is_request)
    if "items" in schema:
        yield from _fields(f"{owner}[]", schema["items"], document, is_request)
    for name, field in schema.get("properties", {}).items():
        yield f"{owner}.{name}"
        if is_request and name in schema.get("required", ()):
            yield f"{owner}{NEEDS}{name}"
        yield from _fields(f"{owner}.{name}", field, document, is_request)


def _routes(service, app):
    document = app.openapi()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            yield (name := f"{service} {method.upper()} {path}")
            yield from (f"{name} takes {p['name']}" for p in route.get("parameters", ()))
            for part, body in ({"body": route.get("requestBody", {})} | route["responses"]).items():
                if schema := body.get("content", {}).get("application/json", {}).get("schema"):
                    yield f"{name} {part}"
                    if "HTTPValidationError" not in str(schema):  # That one is FastAPI's own.
                        yield from _fields(f"{name} {part}", schema, document, part == "body")


def routes(export, items, scratch):
    with mock.patch.object(signal, "signal"):
        served = [f"--model={export}", "--batch_sizes=16", "--port=0"]
        app = _captured(serve, "listen", lambda: serve.main(served))
    yield from _routes("serve", app)
    metrics = TestClient(app).get("/metrics").text
    yield from (f"metric {name}" for name in re.findall(r"^# TYPE (recpilot_.*)", metrics, re.M))
    reported = ["--serve", f"--items={items}", f"--memory={scratch}/surface.sqlite", "--port=0"]
    yield from _routes("report", _captured(report, "listen", lambda: report.main(reported)))


def describe(run, items, scratch):
    """`run` is a finished run's folder, and `items` its catalogue."""
    lines = {
        *python_names(recpilot_jax.load(run / "export")),
        *flags(),
        *variables(),
        *gin_names((run / "config.gin").read_text()),
        *routes(run / "export", items, scratch),
    }
    return sorted(lines)
