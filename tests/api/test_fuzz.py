"""schemathesis, on an OpenAPI document made from the types that the server decodes."""

from collections import Counter

import msgspec
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, given, settings
from PIL import Image
from schemathesis import GenerationMode

from skerry.api.openai.bodies import ChatBody, CompletionBody, Unsupported
from support.pictures import data_url, saved
from support.server import one_tile_model, serving

BODIES = {"/v1/chat/completions": ChatBody, "/v1/completions": CompletionBody}
PICTURE = data_url(saved(Image.new("RGB", (3, 2), "red")))
RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "top_k": (-1, 10**6),
    "repetition_penalty": (1e-300, 10),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "seed": (-(2**63), 2**64 - 1),
    "n": (1, 3),
    "max_tokens": (2, 3),
    "max_completion_tokens": (2, 3),
    "min_tokens": (0, 2),
    "top_logprobs": (0, 20),
    "logprobs": (0, 20),
}


def document(*, in_range):
    references, types = msgspec.json.schema_components(
        BODIES.values(), ref_template="#/components/schemas/{name}"
    )
    if in_range:
        narrow(types)
    responses = {"default": {"description": "Anything"}}
    paths = {
        path: {
            "post": {
                "requestBody": {
                    "required": True,
                    "content": {"application/json": {"schema": body}},
                },
                "responses": responses,
            }
        }
        for path, body in zip(BODIES, references, strict=True)
    }
    text = {"type": "string", "minLength": 1, "maxLength": 20}  # so that a name can be wrong
    name = {"name": "name", "in": "path", "required": True, "schema": text}
    paths["/v1/models/{name}"] = {"get": {"parameters": [name], "responses": responses}}
    info = {"title": "Skerry", "version": "1"}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": types}}


def narrow(types):
    """The types alone give bodies that are nearly all refused before the engine."""
    for body in (types["ChatBody"], types["CompletionBody"]):
        fields = body["properties"]
        for name in Unsupported.__struct_fields__:
            del fields[name]
        for name in RANGES.keys() & fields.keys():
            low, high = RANGES[name]
            number = {"type": "number", "minimum": low, "maximum": high}
            whole = {"enum": [low, low + 1, high]}  # JSON Schema's integers include 2.0
            fields[name] = whole if {"type": "integer"} in fields[name]["anyOf"] else number
        fields["stop"] = {"type": "array", "items": {"type": "string", "minLength": 1}}
        bias = {"type": "number", "minimum": -100, "maximum": 100}
        fields["logit_bias"] = closed({"0": bias, "2": bias, "49000": bias})
        body |= closed(fields, *body["required"], "max_tokens")
    text = {"type": "string", "minLength": 1, "maxLength": 30}
    part = closed({"type": {"const": "text"}, "text": text}, "type", "text")
    image = {"const": {"type": "image_url", "image_url": {"url": PICTURE}}}
    parts = {"type": "array", "items": {"anyOf": [part, image]}, "maxItems": 2}
    role = types["ChatMessage"]["properties"]["role"]
    types["ChatMessage"] = closed({"role": role, "content": {"anyOf": [text, parts]}}, "role")
    types["ChatBody"]["properties"]["messages"] |= {"minItems": 1, "maxItems": 3}
    types["CompletionBody"]["properties"]["prompt"] = text


def closed(fields, *required):
    return {
        "type": "object",
        "properties": fields,
        "required": list(required),
        "additionalProperties": False,
    }


def inline(value, is_image=False):
    """Every string under an image_url becomes a data URL, so the server has nothing to fetch."""
    match value:
        case dict():
            return {
                key: inline(each, is_image or key == "image_url") for key, each in value.items()
            }
        case list():
            return [inline(each, is_image) for each in value]
        case str() if is_image and not value.startswith("data:"):
            return f"data:{value}"
        case bytes():  # meant not to be JSON, and so not searched
            return value.replace(b"image_url", b"")
    return value


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = one_tile_model(tmp_path_factory.mktemp("fuzz"))
    with serving(folder, folder, "-c", 256) as served:
        yield served
        assert "Traceback" not in served.log


@pytest.mark.parametrize("examples", [25, pytest.param(500, marks=pytest.mark.verify)])
@pytest.mark.parametrize("kind", ["in range", "well typed", "ill typed"])
def test_no_request_gets_a_5xx(server, kind, examples):
    schema = schemathesis.openapi.from_dict(document(in_range=kind == "in range"))
    mode = GenerationMode.NEGATIVE if kind == "ill typed" else GenerationMode.POSITIVE
    statuses = {path: Counter() for path in schema}
    session = requests.Session()
    session.trust_env = False

    def send(case):
        case.body = inline(case.body)
        if isinstance(case.body, dict) and case.body.get("max_tokens") is None:
            case.body["max_tokens"] = 2  # for speed
        response = case.call(base_url=server.url, session=session, allow_redirects=False)
        assert response.status_code < 500, response.text
        assert b'"type":"server_error"' not in response.content  # a stream's way to say 500
        statuses[case.path][response.status_code] += 1

    seeded = settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    with session:
        for operation in (each.ok() for each in schema.get_all_operations()):
            seeded(given(operation.as_strategy(mode))(send))()
    print(kind, statuses)
    for path in BODIES:
        assert statuses[path][200 if kind == "in range" else 400] > examples / 4
    assert "skerry_worker_restarts_total 0.0" in server.http.get("/metrics").text
