"""The API reference is made from the public calls' docstrings, so each must be complete."""

import inspect
import re
import typing

import pytest

import recpilot_jax
from recpilot_jax.model import api_types
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.recommender import Recommender

CALLS = [
    call
    for owner in (recpilot_jax, Recommender)
    for name, call in inspect.getmembers(owner, inspect.isfunction)
    if not name.startswith("_") and call.__module__.startswith("recpilot_jax")
]


def described(thing):
    return re.findall(r"^    \*{0,2}(\w+): ", inspect.getdoc(thing), re.MULTILINE)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_a_public_call_describes_each_parameter_and_its_result(call):
    parameters = [name for name in inspect.signature(call).parameters if name != "self"]
    assert described(call) == parameters and "Returns:" in call.__doc__
    assert not {"Any", typing.Any} & {*call.__annotations__.values()}


def test_each_filter_is_a_typed_and_described_keyword():
    groups = api_types.ItemKeywords, api_types.ContextKeywords, api_types.ListKeywords
    keywords = {name for group in groups for name in described(group)}
    assert keywords == {*api_types.ListKeywords.__annotations__} == {*Filters._fields} - {"k"}
