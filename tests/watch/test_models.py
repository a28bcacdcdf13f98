"""Our models equal the client's own, field for field and type for type."""

import importlib
import json
import random
import re
import types
from datetime import datetime

import pytest
from kubernetes import client

from resilient_watch._client.models import Models, models_of
from tests.support.observers import ASYNC_PACKAGES

pytestmark = pytest.mark.client
TIMES = [
    "2024-02-29T23:59:59Z",
    "2026-11-05T09:14:07.000123Z",
    "0001-01-01T00:00:00Z",
    "2025-06-01T12:00:00+05:30",
]
SCALARS = {
    "str": ["", "QUJD", "YQ=="],  # Some string fields must be base64.
    "bytes": ["QUJD"],
    "int": [0, -1, 2**40],
    "float": [1, 2.5],
    "bool": [True, False],
    "datetime": TIMES,
}


def generate(kind, models, rng, depth=0):
    if found := re.fullmatch(r"[lL]ist\[(.+)\]", kind):
        return [generate(found[1], models, rng, depth) for _ in range(rng.randrange(3))]
    if found := re.fullmatch(r"[dD]ict[\[(]str, (.+)[\])]", kind):
        return {key: generate(found[1], models, rng, depth) for key in "ab"[: rng.randrange(3)]}
    if kind in SCALARS:
        return rng.choice(SCALARS[kind])
    cls = getattr(models, kind)
    obj = {"unknownToThisClient": 1}
    for name, field in cls.openapi_types.items():
        key = cls.attribute_map[name]
        if "IoK8s" in field:
            continue  # Client 36 names a class here that it does not have.
        if name in required(cls) or rng.random() < (0.9, 0.3, 0.1, 0)[min(depth, 3)]:
            if "object" not in field:
                obj[key] = generate(field, models, rng, depth + 1)
            else:
                obj[key] = untyped(cls, key, field, rng)
        elif rng.random() < 0.1:
            obj[key] = None
    return obj


def untyped(cls, key, field, rng):
    document = {"a": [1, {"b": None}], "c": 1.5}
    if field != "object":
        return [document] if field[1:].startswith("ist") else {"k": document}
    fields = getattr(cls, "model_fields", {})
    declared = next((f for n, f in fields.items() if (f.serialization_alias or n) == key), None)
    is_int_or_string = declared and "Any" not in str(declared.annotation)
    return rng.choice([80, "http"]) if is_int_or_string else document


def required(cls, known={}):  # noqa: B006
    if cls not in known:
        if hasattr(cls, "model_fields"):
            names = {f.alias or name for name, f in cls.model_fields.items() if f.is_required()}
            known[cls] = names | {name for name, f in cls.model_fields.items() if f.is_required()}
        else:
            setters = {
                name: getattr(cls, name).fset.__code__.co_consts for name in cls.openapi_types
            }
            known[cls] = {n for n, texts in setters.items() if "must not be `None`" in str(texts)}
    return known[cls]


def anatomy(value):
    """All that there is to a value, in a form that `==` compares strictly."""
    if isinstance(value, list):
        return list, [anatomy(item) for item in value]
    if isinstance(value, dict):
        return dict, [(key, anatomy(item)) for key, item in value.items()]
    if isinstance(value, datetime):
        return datetime, repr(value)
    if hasattr(value, "openapi_types"):
        fields = dict(vars(value))
        fields["local_vars_configuration"] = type(fields.get("local_vars_configuration"))
        slots = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
        return type(value), anatomy(fields), [getattr(value, slot, "none") for slot in slots]
    return type(value), value


def stock_deserializer(module):
    api = object.__new__(module.ApiClient)
    api._pool, api.configuration = None, module.Configuration()
    if hasattr(module.V1Pod, "model_fields"):
        return lambda raw, kind: api.deserialize(json.dumps(raw), kind, "application/json")
    return lambda raw, kind: api.deserialize(types.SimpleNamespace(data=json.dumps(raw)), kind)


@pytest.mark.parametrize("package", ["kubernetes", *ASYNC_PACKAGES])
def test_every_model_class_is_built_as_the_client_builds_it(package):
    module = importlib.import_module(f"{package}.client")
    models, deserialize, rng = module.models, stock_deserializer(module), random.Random(1)
    kinds = [
        n for n in dir(models) if n[0].isupper() and hasattr(getattr(models, n), "openapi_types")
    ]
    assert len(kinds) > 500
    for kind in kinds:
        build = models_of(package).builder(kind)
        assert "_tolerant" not in build.__qualname__, f"{kind} took the slow way"
        for _ in range(3):
            raw = generate(kind, models, rng)
            assert anatomy(build(raw)) == anatomy(deserialize(raw, kind)), kind


@pytest.mark.parametrize("inline", [True, False])
def test_models_are_right_with_either_python_versions_way_of_building(monkeypatch, inline):
    monkeypatch.setattr("resilient_watch._client.models.HAS_INLINE_ATTRIBUTES", inline)
    build = Models("kubernetes", copy_all=False).builder("V1Pod")
    for seed in range(20):
        raw = generate("V1Pod", client.models, random.Random(seed))
        assert anatomy(build(raw)) == anatomy(stock_deserializer(client)(raw, "V1Pod"))


def test_a_value_of_the_wrong_shape_keeps_its_json_form():
    raw = {"metadata": {"creationTimestamp": "soon", "labels": [1], "finalizers": "x"}, "spec": 7}
    pod = models_of("kubernetes").builder("V1Pod")(raw)
    meta = pod.metadata
    assert (meta.creation_timestamp, meta.labels, meta.finalizers, pod.spec) == (
        "soon",
        [1],
        "x",
        7,
    )


def test_a_class_that_we_do_not_know_gets_the_clients_own_deserializer():
    class Audited(client.V1ConfigMap):
        def __init__(self, **fields):
            super().__init__(**fields)
            built.append(self.data)

    built = []
    obj = models_of("kubernetes").builder(Audited)({"data": {"a": "b"}})
    assert (type(obj), built) == (Audited, [{"a": "b"}])
