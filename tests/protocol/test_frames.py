import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from resilient_watch._json import dumps, loads, parse_json
from resilient_watch._protocol import frames
from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.frames import Lines, PageReader, parse_event
from tests.support.pieces import SIZES, pieces

TRICKY = st.sampled_from(
    ['},{"metadata":', '"items":[{"metadata":', "]}", "\\", "\ud800", "é\x85\n"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | TRICKY,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["metadata", "items", "x"]), inner)
    ),
    max_leaves=8,
)
NESTED = st.lists(st.builds(lambda value: {"metadata": value}, VALUES), max_size=3)
OBJECTS = st.builds(
    lambda name, spec: {"metadata": {"name": name}, "spec": spec}, st.text(max_size=5), NESTED
)
SPELLINGS = st.sampled_from([(",", ":"), (", ", ": ")])


class Nothing(msgspec.Struct):
    pass


PARSERS = st.sampled_from([None, parse_json, msgspec.json.Decoder(Nothing).decode])


@given(st.lists(st.binary(max_size=40)).map(b"\n".join), SIZES)
def test_lines_do_not_depend_on_where_the_stream_is_cut(data, sizes):
    framer = Lines()
    lines = [line for piece in pieces(data, sizes) for line in framer.feed(piece)]
    assert [*lines, framer.take_rest()] == data.split(b"\n")


@given(OBJECTS, SPELLINGS, PARSERS)
def test_an_event_is_read_as_the_standard_library_reads_it(obj, separators, parse):
    line = json.dumps({"type": "ADDED", "object": obj}, separators=separators).encode()
    name, body, head, document = astuple(parse_event(line, parse))
    assert (name, json.loads(body), head.metadata.name) == ("ADDED", obj, obj["metadata"]["name"])
    assert document in (None, obj, Nothing())


@given(st.data(), OBJECTS, PARSERS)
def test_a_damaged_line_is_an_event_only_if_it_is_still_json(data, obj, parse):
    line = bytearray(json.dumps({"type": "DELETED", "object": obj}, separators=(",", ":")).encode())
    start = data.draw(st.integers(0, len(line) - 1))
    line[start : start + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=3))
    try:
        name, body, _, _ = astuple(parse_event(bytes(line), parse))
    except RequestError as fault:
        assert "no watch event" in str(fault.error)
    else:
        assert json.loads(line.decode("utf-8", "replace")) == {
            "type": name,
            "object": loads(body),
        }


@given(st.lists(OBJECTS, max_size=12), SPELLINGS, SIZES, st.booleans())
def test_a_page_read_in_batches_equals_the_page(items, separators, sizes, kind_first):
    rest = {"kind": "ThingList", "metadata": {"resourceVersion": "7", "continue": "more"}}
    page = {**rest, "items": items} if kind_first else {"items": items, **rest}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "_BATCH", 50)
        reader = PageReader()
        data = json.dumps(page, separators=separators).encode()
        batches = [*filter(None, map(reader.feed, pieces(data, sizes))), reader.finish()]
    assert [json.loads(bytes(item)) for batch in batches for item in batch.items] == items
    assert {batch.kind for batch in batches} == {"ThingList"}
    assert (batches[-1].metadata.resource_version, batches[-1].metadata.token) == ("7", "more")


def test_a_large_page_is_not_held_whole():
    item = json.dumps({"metadata": {"name": "a"}, "data": "x" * 5000}).encode()
    reader = PageReader()
    batches = list(
        filter(
            None,
            map(reader.feed, [b'{"kind":"XList","items":[', *[item + b","] * 999, item + b"]}"]),
        )
    )
    assert max(len(batch.items) for batch in [*batches, reader.finish()]) < 60


@given(st.permutations(["name", "namespace", "uid", "resourceVersion", "labels", "managedFields"]))
def test_an_object_is_identified_whatever_the_order_of_its_metadata(order):
    body = dumps({"metadata": {name: name for name in order}, "spec": {}})
    expected = frames.Metadata("name", "namespace", "uid", "resourceVersion", "labels")
    assert frames.identify(body, labels=True).metadata == expected
