"""What the log says of a call that fails."""

import json
import logging
import sys

import pytest
from kubernetes.client import ApiException

from resilient_watch import Controller
from tests.controller.tools import config_maps
from tests.support.objects import config_map
from tests.support.waiting import eventually


def api_error(code, message):
    error = ApiException(code, "Refused")
    error.body = json.dumps({"message": message, "data": "hunter2"})
    return error


@pytest.fixture
def logged(fake, caplog):
    def record_of(error):
        def reconcile(key, obj):
            raise error

        caplog.set_level(logging.INFO, "resilient_watch")
        fake.apply(config_map("a"))
        with Controller(config_maps(fake), reconcile) as controller:
            eventually(lambda: controller.status.failures)
        text = logging.Formatter().format(caplog.records[0])
        assert "'default/a'" in text
        assert "hunter2" not in text
        return caplog.records[0].levelno, text

    return record_of


@pytest.mark.skipif(sys.version_info < (3, 11), reason="no ExceptionGroup")
def test_every_cause_in_a_group_is_logged(logged):
    inner = ExceptionGroup("strings", [KeyError("low E"), api_error(409, "stale")])  # noqa: F821
    level, text = logged(ExceptionGroup("tuning", [OSError("neck\n"), inner]))  # noqa: F821
    assert level == logging.ERROR
    for cause in "tuning", "OSError: neck", "KeyError: 'low E'", "ApiException: 409 stale":
        assert cause in text


@pytest.mark.parametrize("make", [lambda message: api_error(422, message), ValueError])
def test_a_long_message_is_logged_whole(logged, make):
    message = ", ".join(f"spec.strings[{index}]: Invalid value" for index in range(100))
    assert message in logged(make(message))[1]


def test_a_conflict_is_routine(logged):
    level, text = logged(api_error(409, "the object has been modified"))
    assert (level, "Traceback" in text) == (logging.INFO, False)
    assert "409 the object has been modified" in text
