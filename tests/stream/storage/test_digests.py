from datetime import date

import msgspec
import pytest

from turbofan.stream.storage.blocks import Share, Summary
from turbofan.stream.storage.checkpoints import Header
from turbofan.stream.storage.chunks import Chunks
from turbofan.stream.storage.digests import describe, digest
from turbofan.stream.storage.results import Manifest, StreamResults, StreamXComs

DAY = date(2025, 1, 2)


def manifests(generation="g", **more):
    chunks = Chunks("d", "r", "t", -1, generation)
    return [Manifest(chunks, Share(3), (Summary(0, 3, 0),), **more)]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ([{"a": DAY, "b": 2}], [{"b": 2, "a": DAY}]),
        ([1, 2], (1, 2)),
        ([DAY], (DAY,)),
        ({1}, frozenset({1})),
        (1, 1.0),
        (memoryview(b"a"), memoryview(b"b")),
        (0.0, -0.0),
        (StreamXComs(manifests(), "a"), StreamXComs(manifests(), "b")),
        (StreamResults(manifests("first")), StreamResults(manifests("second"))),
    ],
)
def test_arguments_that_an_item_could_tell_apart_differ(one, other):
    assert describe({"x": one}) != describe({"x": other})


def test_equal_arguments_are_alike_however_they_were_made():
    text = "".join(["ab", "c"])
    assert describe([text, text, 2**70]) == describe(["abc", b"abc".decode(), 2**70])
    first, second = (StreamResults(manifests(name, values_digest="same")) for name in "12")
    assert describe(first) == describe(second)


@pytest.mark.parametrize(
    ("arguments", "stored"),
    [
        ({"b": (1, 2.5), "a": None}, "cd36c509073498b8"),
        ({"day": DAY, "tags": {"x", "y"}, "big": 2**70}, "cceaea4983644106"),
        ({"rows": StreamResults(manifests())}, "fb9d5537af27b0d5"),
    ],
)
def test_checkpoints_of_the_first_release_match_the_same_arguments(arguments, stored):
    header = msgspec.json.decode('{"generation":"g","shards":1,"blocks":1}', type=Header)
    assert digest(describe(arguments, header.digest_version)).hex() == stored
