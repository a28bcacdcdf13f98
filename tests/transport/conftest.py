import contextlib

import pytest

from tests.support.observers import Observer
from tests.watch.conftest import driver, scripted_list, server  # noqa: F401


@pytest.fixture
def observe():
    """Starts an observer for each interface, side by side, so that their waits overlap."""
    with contextlib.ExitStack() as stack:
        yield lambda interfaces, *args, **kwargs: [
            stack.enter_context(Observer(interface, *args, **kwargs)) for interface in interfaces
        ]


@pytest.fixture
def prepare(monkeypatch):
    """Has each observer pass its `ApiClient` to a function before it watches."""
    function = Observer._function

    def prepare(change):
        def prepared(observer, api, *args):
            change(api)
            return function(observer, api, *args)

        monkeypatch.setattr(Observer, "_function", prepared)

    return prepare
