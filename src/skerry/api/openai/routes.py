"""The routes under /v1."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import NamedTuple

from fastapi import FastAPI, Request, Response

from skerry.api.decoding import decode_body
from skerry.api.metrics import Metrics
from skerry.api.openai.bodies import ChatBody, CompletionBody
from skerry.api.openai.choices import Choices, Json
from skerry.api.openai.errors import describe, respelled
from skerry.api.openai.replies import streamed_reply, whole_reply
from skerry.api.registry import Registry
from skerry.api.responses import WhileConnected, event_stream, json_response
from skerry.api.settings import Settings
from skerry.api.upload import Upload
from skerry.chat.model import ChatModel
from skerry.chat.reply import Reply
from skerry.errors import RequestError

BodyType = type[ChatBody] | type[CompletionBody]


class _Form(NamedTuple):
    """All that is kept of a body while its reply lasts."""

    choices: Choices
    stream: bool
    include_usage: bool


def add_routes(app: FastAPI, registry: Registry, settings: Settings, metrics: Metrics) -> None:
    started = int(time.time())

    def generate(request: Request, kind: BodyType) -> Response:
        model = registry.find(None)  # its limits apply before the body can name it
        upload = Upload(request, model.max_body_bytes)
        answer = _answer(model, upload, kind, settings, metrics)
        return WhileConnected(answer, upload.client_leaves)

    async def chat_completions(request: Request) -> Response:
        return generate(request, ChatBody)

    async def completions(request: Request) -> Response:
        return generate(request, CompletionBody)

    async def list_models(_: Request) -> Response:
        cards = [_card(model, started) for model in registry.models]
        return json_response({"object": "list", "data": cards})

    async def one_model(request: Request) -> Response:
        return json_response(_card(registry.find(request.path_params["name"]), started))

    app.add_route("/v1/chat/completions", chat_completions, ["POST"])
    app.add_route("/v1/completions", completions, ["POST"])
    app.add_route("/v1/models", list_models)
    app.add_route("/v1/models/{name:path}", one_model)


def error_response(error: Exception) -> Response:
    failure = describe(error)
    return json_response(failure.body, failure.status, failure.headers)


@asynccontextmanager
async def _answer(
    model: ChatModel, upload: Upload, kind: BodyType, settings: Settings, metrics: Metrics
) -> AsyncIterator[Response]:
    with metrics.request() as stopwatch:
        with closing(upload):
            async with model.receiving(await upload.most_bytes()):
                reply, form = await _submit(model, upload, kind, settings)
        with closing(reply):
            events = stopwatch.timed(reply)
            extras: Json = {}
            if reply.trimmed_messages:
                extras["trimmed_messages"] = reply.trimmed_messages
            if form.stream:
                yield event_stream(
                    streamed_reply(
                        events, model.name, form.choices, extras, include_usage=form.include_usage
                    )
                )
            else:
                yield json_response(await whole_reply(events, model.name, form.choices) | extras)


async def _submit(
    model: ChatModel, upload: Upload, kind: BodyType, settings: Settings
) -> tuple[Reply, _Form]:
    body: ChatBody | CompletionBody = decode_body(await upload.read(), kind)
    request, spellings = body.to_request(trim=settings.trim), body.spellings()
    include_usage = bool(body.stream_options and body.stream_options.include_usage)
    form = _Form(body.choices(), bool(body.stream), include_usage)
    del body  # fields that the request has no use for can be many times their bytes
    try:
        return await model.submit(request), form
    except RequestError as error:
        raise respelled(error, spellings) from None


def _card(model: ChatModel, created: int) -> Json:
    return {
        "id": model.name,
        "object": "model",
        "created": created,
        "owned_by": "skerry",
        "context_length": model.context_length,
    }
