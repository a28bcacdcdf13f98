"""No response takes memory without limit."""

import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resilient_watch import EventTooLarge
from resilient_watch._client.arguments import read_query
from resilient_watch._protocol.config import Config
from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.steps import Open, Read
from resilient_watch._transport.asyncio import connection as asyncio_connection
from resilient_watch._transport.blocking.connection import Connection
from resilient_watch._transport.bodies import READ_SIZE, Inflater
from tests.support.model import status
from tests.support.observers import ASYNC_PACKAGES, Observer
from tests.support.pieces import SIZES, pieces
from tests.transport.tools import lease_client, run_async

pytestmark = pytest.mark.client
MEGABYTES = 70
BOMB = gzip.compress(bytes(MEGABYTES << 20), 3)


def zipped(code, body, chunked=True):
    def respond(exchange):
        framing = ("Transfer-Encoding", "chunked") if chunked else ("Content-Length", len(body))
        exchange.begin(code, [("Content-Encoding", "gzip"), framing])
        exchange.chunked = chunked
        exchange.send(body)
        exchange.send(b"")

    return respond


@given(
    st.lists(st.binary() | st.sampled_from([bytes(READ_SIZE), bytes(READ_SIZE + 1)]), max_size=3),
    SIZES,
)
def test_gzip_members_inflate_to_their_last_byte_wherever_they_are_cut(members, sizes):
    inflater, source = Inflater(), pieces(b"".join(map(gzip.compress, members)), sizes)
    inflated = [piece for data in source for piece in inflater.inflate(data)]
    assert b"".join(inflated) == b"".join(members)
    assert all(0 < len(piece) <= READ_SIZE for piece in inflated)


@pytest.mark.parametrize("chunked", [True, False])
@pytest.mark.parametrize("package", [None, *ASYNC_PACKAGES])
def test_gzip_is_inflated_a_megabyte_at_a_time(server, scripted_list, package, chunked):
    server.when(lambda exchange: True, zipped(200, BOMB, chunked))
    step, sizes = Open("list", {}, 20), []

    async def read(api, func):
        query = read_query(func, ("default",), {}, Config(), True)
        connection = asyncio_connection.Connection(query)
        await connection.perform(step)
        tracemalloc.start()
        while data := await connection.perform(Read(20)):
            sizes.append(len(data))
        await connection.close()

    try:
        if package:
            run_async(package, server.configure, read)
        else:
            connection = Connection(read_query(scripted_list, ("default",), {}, Config(), False))
            connection.perform(step)
            tracemalloc.start()
            while data := connection.perform(Read(20)):
                sizes.append(len(data))
            connection.close()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (sum(sizes), max(sizes)) == (MEGABYTES << 20, READ_SIZE)
    assert peak < 6 << 20


def test_damaged_gzip_is_retried(server, driver):
    server.when(lambda exchange: True, zipped(200, b"this is no gzip"))
    with Observer(driver, server.configure) as observer:
        assert len(observer.take(3)) == 3
    assert "not valid gzip" in str(observer.errors[0])


def test_a_compressed_error_keeps_its_message(server, driver):
    body = gzip.compress(json.dumps(status(400, "say please")).encode())
    server.when(lambda exchange: True, zipped(400, body))
    with Observer(driver, server.configure) as observer:
        observer.join()
    assert observer.failure.status == 400 and "say please" in str(observer.failure)


def endless(exchange):
    exchange.begin(500, [("Transfer-Encoding", "chunked")])
    for _ in range(200):
        exchange.send(bytes(1 << 20))


@pytest.mark.parametrize("respond", [endless, zipped(500, BOMB)], ids=["endless", "gzip"])
def test_the_body_of_an_error_has_the_limit_of_an_event(server, driver, respond):
    server.when(lambda exchange: True, respond)
    with Observer(driver, server.configure) as observer:
        observer.join()
    assert isinstance(observer.failure, EventTooLarge)
    assert "500 error is over 64 MiB" in str(observer.failure)


def test_so_has_an_error_in_answer_to_the_lease(server, scripted_list):
    server.when(lambda exchange: True, zipped(500, BOMB))
    with pytest.raises(RequestError, match="over 64 MiB"):
        lease_client(scripted_list.__self__.api_client).request("GET", "/api", None, 20)
