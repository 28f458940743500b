"""A descriptor's states, timers and tables."""

import json
from dataclasses import replace

import pytest

from sidecar.descriptor import (
    DescriptorError,
    State,
    Timer,
    differences,
    read_descriptor,
    to_json,
    validate,
)
from tests.support.blueprints import SINK, port

KEEPER = replace(
    SINK,
    states=(State("seen", 60_000), State("total")),
    timers=(Timer("quiet"),),
    tables=(port("customers"),),
)


def read(folder, **sections):
    document = json.loads(to_json(KEEPER))
    document["streamlet"] |= sections
    (folder / "d.json").write_text(json.dumps(document))
    return read_descriptor(folder / "d.json")


def test_they_are_written_sorted_and_read_back(tmp_path):
    written = json.loads(to_json(replace(KEEPER, states=KEEPER.states[::-1])))["streamlet"]
    assert written["states"] == [{"name": "seen", "ttl_ms": "60000"}, {"name": "total"}]
    assert written["timers"] == [{"name": "quiet"}]
    assert read(tmp_path) == KEEPER
    assert read(tmp_path, states=[{"name": "a", "ttl_ms": 5}]).states == (State("a", 5),)
    assert json.loads(to_json(SINK))["streamlet"].keys() == {"name", "inlets"}


def test_only_states_and_timers_need_a_changelog():
    for section, needs_changelog in {"states": True, "timers": True, "tables": False}.items():
        one = replace(SINK, **{section: getattr(KEEPER, section)})
        assert (one.needs_store, one.needs_changelog) == (True, needs_changelog)
    assert not SINK.needs_store


@pytest.mark.parametrize("ttl", ["1h", -1, 1.5, True, []])
def test_a_time_to_live_is_whole_milliseconds(tmp_path, ttl):
    with pytest.raises(DescriptorError, match="ttl_ms must be a whole number of milliseconds"):
        read(tmp_path, states=[{"name": "a", "ttl_ms": ttl}])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"states": (State("a/b"),)}, "state 'a/b': a name is"),
        ({"timers": (Timer(""),)}, "timer '': a name is"),
        ({"states": (State("a", 2**62),)}, "to 100 years"),
        ({"timers": (Timer("total"),)}, "'total' is used more than once"),
        ({"tables": (port("in"),)}, "has the name of an inlet"),
        ({"tables": (port("t", format="avro"),)}, "table 't': format 'avro'"),
        ({"inlets": ()}, "it has no inlet"),
    ],
)
def test_what_is_illegal(change, problem):
    [found] = validate(replace(KEEPER, **change))
    assert problem in found


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"states": (State("seen"), State("total"))}, "time to live is 'for ever' in the stream"),
        ({"timers": ()}, "timer 'quiet' is in the descriptor, but the streamlet does not"),
        ({"tables": (port("customers", "b.v2"),)}, "table 'customers': the schema name is 'b.v2'"),
    ],
)
def test_a_streamlet_that_keeps_something_else_differs(change, difference):
    [found] = differences(KEEPER, replace(KEEPER, **change))
    assert difference in found
