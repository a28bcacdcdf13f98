"""Dataclasses and pydantic models, in informers and in watches."""

import dataclasses
import io
import pathlib

import msgspec
import pydantic
import pytest
from kubernetes import client
from pydantic.alias_generators import to_camel

from resilient_watch import Informer, ResilientWatch, aio
from resilient_watch._client.decoding import Decoder
from tests.informer.tools import in_asyncio
from tests.support.objects import config_map
from tests.support.waiting import eventually


@dataclasses.dataclass
class Metadata:
    name: str
    resourceVersion: str


@dataclasses.dataclass
class Plain:
    metadata: Metadata
    immutable: bool
    data: dict[str, str]


class Model(pydantic.BaseModel, alias_generator=to_camel):
    api_version: str
    metadata: Metadata
    immutable: bool
    data: dict[str, str]


@pydantic.dataclasses.dataclass
class Validated:
    metadata: Metadata
    immutable: bool
    data: dict[str, str]


class Generated(Model):
    @classmethod
    def from_dict(cls, raw):
        return cls.model_validate(raw)


@pytest.mark.parametrize("cls", [Plain, Model, Validated, Generated])
def test_objects_are_of_the_class_and_a_misfit_is_told_without_its_values(
    real, namespace, cls, caplog
):
    def put(name):
        real.apply(config_map(f"{name}-fits", "1", namespace) | {"immutable": False})
        real.apply(config_map(f"{name}-misfit", "hunter2", namespace))

    def check(events):
        fit, misfit = events
        assert (type(fit["object"]), type(fit["object"].metadata)) == (cls, Metadata)
        assert (fit["object"].data, "raw_object" in fit) == ({"v": "1"}, cls is Generated)
        assert misfit["object"]["data"] == {"v": "hunter2"}
        assert "immutable" in misfit["error"] and "hunter2" not in misfit["error"]

    put("listed")
    func = client.CoreV1Api(real.client()).list_namespaced_config_map
    streams = [ResilientWatch(cls, shared=s).stream(func, namespace) for s in (False, True)]
    with Informer(func, namespace, return_type=cls) as informer:
        for stream in streams:
            check([next(stream), next(stream)])
        put("live")
        for stream in streams:
            check([next(stream), next(stream)])
            stream.close()
        eventually(lambda: "live-misfit" in str(informer.status.last_error))
        found = {obj.metadata.name: type(obj) for obj in informer.store.values()}
        assert found == {"listed-fits": cls, "live-fits": cls}
    assert "listed-misfit" in caplog.text and "hunter2" not in caplog.text

    async def test(func):
        async with aio.Informer(func, namespace, return_type=cls, compact=False) as informer:
            assert type((await anext(informer.events()))["object"]) is cls
        async with aio.ResilientWatch(cls).stream(func, namespace) as watch:
            check([await watch.next(), await watch.next()])

    in_asyncio(real.configure, test)


@pytest.mark.parametrize("cls", [Plain, Model])
def test_text_that_is_no_unicode_does_not_make_a_misfit(cls):
    body = b'{"apiVersion":"v1","metadata":{"name":"a","resourceVersion":"1"},"immutable":true,'
    event = Decoder("kubernetes", cls).assemble("ADDED", body + b'"data":{"v":"\xff"}}')
    assert event["object"].data == {"v": "\ufffd"}


class Ordinary:
    metadata: dict


@dataclasses.dataclass
class Unfillable:
    files: list[pathlib.Path] | None = None


@dataclasses.dataclass
class Unresolved:
    spec: "Missing"  # noqa: F821


class Undefined(pydantic.BaseModel):
    spec: "Missing"  # noqa: F821


class Ambiguous(msgspec.Struct):
    spec: Plain | dict


@pytest.mark.parametrize("bad", [Ordinary, Unfillable, Unresolved, Undefined, Ambiguous, int, len])
def test_a_class_that_cannot_be_built_is_refused_before_any_request(fake, bad):
    func = client.CoreV1Api(fake.client()).list_namespace
    with pytest.raises(TypeError, match=f"return_type .*{bad.__name__}"):
        Informer(func, return_type=bad)
    with pytest.raises(TypeError, match=f"return_type .*{bad.__name__}"):
        ResilientWatch(bad).stream(func)


@pytest.mark.client
def test_dicts_are_still_given_where_no_class_was_asked_for(fake):
    def wrapper(**kwargs) -> io.IOBase:
        return func(**kwargs)

    class Overriding(ResilientWatch):
        def unmarshal_event(self, data, return_type):
            return {"type": "ADDED", "object": {"of": return_type}}

    func = client.CoreV1Api(fake.client()).list_namespace
    for watch, function in (
        (ResilientWatch(), wrapper),
        (ResilientWatch(dict), func),
        (Overriding(Ordinary), func),
    ):
        assert type(next(watch.stream(function))["object"]) is dict
