import argparse
import dataclasses

from recpilot_jax.cli.data_flags import add_source_flags
from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import DataKeywords, ReadKeywords, ReadOptions


def test_the_typed_keywords_are_those_of_the_flags_and_settings_and_each_is_described():
    add_source_flags(parser := argparse.ArgumentParser())
    flags = vars(parser.parse_args([])).keys() - {"format", "items", "bindings"}
    assert ReadKeywords.__optional_keys__ == flags
    assert DataKeywords.__optional_keys__ == {x.name for x in dataclasses.fields(DataConfig)}
    for keywords in (ReadKeywords, DataKeywords):
        assert all(f" {name}: " in keywords.__doc__ for name in keywords.__optional_keys__)


def test_keywords_become_one_object_whose_overrides_adjust_any_layout():
    options = ReadOptions.from_keywords({"sessions": "30m", "skip_bad_rows": True}, "otto")
    assert options == ReadOptions("otto", {"sessions": "30m"}, skip_bad_rows=True)
    assert (options.layout().name, options.layout().sessions) == ("otto", "30m")
    assert options.layout(LogFormat(user="who")) == LogFormat(user="who", sessions="30m")
