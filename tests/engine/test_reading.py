import copy
import random

import pytest

from jaxhpo.engine.reading import ReadCache, Recorder


def branching(config):
    if config.get("kind") == "a":
        return repr(config["x"])
    return repr(config["y"]) if "y" in config else "none"


def test_the_cache_always_agrees_with_its_function_and_saves_calls():
    rng, calls = random.Random(0), []
    cache = ReadCache(lambda config: calls.append(1) or branching(config))
    values = [0, 0.0, -0.0, False, 1, True, (1,), (True,), [1], "1", None, {"a": 1}, {"a": 1.0}]
    for _ in range(2000):
        config = {"kind": rng.choice("ab"), "x": rng.choice(values), "unread": rng.random()}
        if rng.random() < 0.5:
            config["y"] = rng.choice(values)
        assert cache(config) == branching(config)
    assert len(calls) == 2 * len(values) + 1


@pytest.mark.parametrize("listing", [dict, len, sorted])
def test_listing_a_config_depends_on_its_names(listing):
    cache = ReadCache(listing)
    for config in {"a": 1}, {"a": 1, "b": 2}, {"a": 2}:
        assert cache(config) == listing(config)


def test_reads_reach_an_outer_recorder_from_the_cache_too():
    cache = ReadCache(branching)
    for _ in range(2):
        recorder = Recorder({"kind": "a", "x": 1, "y": 2})
        cache(recorder)
        assert recorder.names == {"kind", "x"}


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_reads_through_a_copy_count(duplicate):
    cache = ReadCache(lambda config: duplicate(config)["x"])
    assert [cache({"x": x}) for x in (1, 2)] == [1, 2]
