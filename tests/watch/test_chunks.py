import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resilient_watch._transport.blocking.chunks import read_chunks
from tests.support.pieces import SIZES, pieces

CHUNKS = st.lists(st.binary(min_size=1, max_size=40) | st.sampled_from([b"0\r\n\r\n", b"a\n"]))


def chunked(chunks, extension=b"", trailer=b""):
    body = b"".join(b"%X%s\r\n%s\r\n" % (len(chunk), extension, chunk) for chunk in chunks)
    return body + b"0\r\n%s\r\n" % trailer


@given(CHUNKS, SIZES, st.sampled_from([b"", b";a=b"]), st.sampled_from([b"", b"A: b\r\n"]))
def test_the_body_is_read_to_its_last_byte_wherever_it_is_cut(chunks, sizes, extension, trailer):
    source = pieces(chunked(chunks, extension, trailer), sizes)
    assert b"".join(read_chunks(b"", source)) == b"".join(chunks)
    assert list(source) == []


@given(CHUNKS, st.data())
def test_a_body_that_stops_short_is_an_error(chunks, data):
    body = chunked(chunks)
    with pytest.raises(ConnectionError):
        list(read_chunks(body[: data.draw(st.integers(0, len(body) - 1))], iter(())))


def test_a_line_that_has_arrived_does_not_wait_for_the_rest_of_its_chunk():
    assert next(read_chunks(b"ff\r\none\ntw", iter(()))) == b"one\ntw"


def test_an_endless_header_is_refused():
    with pytest.raises(ConnectionError, match="not properly chunked"):
        list(read_chunks(b"", itertools.repeat(b"x" * 100)))
