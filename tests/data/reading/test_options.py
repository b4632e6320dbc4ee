import dataclasses
import inspect

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import DataKeywords, ReadKeywords, ReadOptions


def test_the_typed_keywords_are_those_that_calls_accept_and_each_is_described():
    overrides = inspect.signature(LogFormat().with_options).parameters.keys()
    assert ReadKeywords.__optional_keys__ == overrides | {"skip_bad_rows", "memory_limit"}
    assert DataKeywords.__optional_keys__ == {x.name for x in dataclasses.fields(DataConfig)}
    for keywords in (ReadKeywords, DataKeywords):
        assert all(f" {name}: " in keywords.__doc__ for name in keywords.__optional_keys__)


def test_keywords_become_one_object_whose_overrides_adjust_any_layout():
    options = ReadOptions.from_keywords({"sessions": "30m", "skip_bad_rows": True}, "otto")
    assert options == ReadOptions("otto", {"sessions": "30m"}, skip_bad_rows=True)
    assert (options.layout().name, options.layout().sessions) == ("otto", "30m")
    assert options.layout(LogFormat(user="who")) == LogFormat(user="who", sessions="30m")
