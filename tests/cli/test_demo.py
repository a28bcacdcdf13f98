import pytest

from resilient_watch import ResilientWatch
from resilient_watch.cli import _demo_watchers


def columns(command):
    """What the stock watch's side says, and what ours does."""
    rows = [line for line in command.out.lines if line.startswith("  ")]
    return ["\n".join(row[side].strip() for row in rows) for side in (slice(41), slice(41, None))]


@pytest.mark.client
def test_both_watches_survive_and_only_the_stock_one_misses_the_deletion(start):
    command = start("--demo")
    assert command.wait() == 0
    stock, ours = columns(command)

    for side in (stock, ours):
        assert "MODIFIED  web-1  Running" in side and "MODIFIED  web-2  Running" in side
    assert stock.count("the loop resumes") == ours.count("reconnects by itself") == 2
    assert "410" in stock and "DELETED" not in stock
    assert "DIFFERS from the server\nhas web-1, web-2, web-3, web-4\n" in stock
    assert "missed the deletion of web-2, web-3\nrepeated events: 2" in stock
    assert "DELETED   web-2  Running  (inferred)" in ours
    assert "DELETED   web-3  Terminating\nADDED     web-4  Pending" in ours
    assert "MATCHES the server\nhas web-1, web-4\nrepeated events: 0" in ours
    assert command.err.text == ""
    assert max(map(len, command.out.lines)) <= 80


def test_the_verdict_follows_from_the_events(start, monkeypatch):
    def forgetful(checkpoint, on_error):
        return ResilientWatch(dedup=False, on_error=on_error)

    monkeypatch.setattr(_demo_watchers, "ResilientWatch", forgetful)
    command = start("--demo")
    assert command.wait() == 1
    assert "missed the deletion of web-2" in columns(command)[1]
