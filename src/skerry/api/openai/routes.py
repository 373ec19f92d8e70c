"""The routes under /v1."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from skerry.api.decoding import decode_body
from skerry.api.openai.bodies import ChatBody, CompletionBody
from skerry.api.openai.choices import ChatChoices, Choices, CompletionChoices, Json
from skerry.api.openai.errors import describe, respelled
from skerry.api.openai.replies import streamed_reply, whole_reply
from skerry.api.registry import Registry
from skerry.api.responses import WhileConnected, event_stream, json_response
from skerry.chat.model import ChatModel
from skerry.errors import RequestError


def add_routes(app: FastAPI, registry: Registry) -> None:
    started = int(time.time())

    async def chat_completions(request: Request) -> Response:
        body = await decode_body(await request.body(), ChatBody)
        choices = ChatChoices(with_logprobs=bool(body.logprobs))
        return WhileConnected(_answer(registry.find(body.model), body, choices))

    async def completions(request: Request) -> Response:
        body = await decode_body(await request.body(), CompletionBody)
        choices = CompletionChoices(body.text, with_logprobs=body.logprobs is not None)
        return WhileConnected(_answer(registry.find(body.model), body, choices))

    async def list_models(_: Request) -> Response:
        cards = [_card(model, started) for model in registry.models]
        return json_response({"object": "list", "data": cards})

    async def one_model(request: Request) -> Response:
        return json_response(_card(registry.find(request.path_params["name"]), started))

    app.add_route("/v1/chat/completions", chat_completions, ["POST"])
    app.add_route("/v1/completions", completions, ["POST"])
    app.add_route("/v1/models", list_models)
    app.add_route("/v1/models/{name:path}", one_model)


async def error_response(_: Request, error: Exception) -> Response:
    failure = describe(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    return json_response(failure.body, failure.status, headers)


@asynccontextmanager
async def _answer(
    model: ChatModel, body: ChatBody | CompletionBody, choices: Choices
) -> AsyncIterator[Response]:
    request = body.to_request()
    try:
        reply = await model.submit(request)
    except RequestError as error:
        raise respelled(error, body.spellings()) from None
    with closing(reply):
        if body.stream:
            usage = bool(body.stream_options and body.stream_options.include_usage)
            yield event_stream(streamed_reply(reply, model.name, choices, include_usage=usage))
        else:
            yield json_response(await whole_reply(reply, model.name, choices))


def _card(model: ChatModel, created: int) -> Json:
    return {
        "id": model.name,
        "object": "model",
        "created": created,
        "owned_by": "skerry",
        "context_length": model.context_length,
    }
