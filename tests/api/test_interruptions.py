"""The server runs in this process here, so that the tests can see what its engine holds."""

import asyncio
import json
import socket
from contextlib import contextmanager

import httpx
import openai
import psutil
import pytest
from anyio.from_thread import start_blocking_portal

from skerry.api.registry import Registry
from skerry.api.server import Server
from skerry.chat.model import ChatModel
from skerry.media.sources import MediaPolicy
from skerry.options import ModelOptions
from support.real import TEXT_MODEL, model_folder
from support.server import wait_until

ENDLESS = {"model": "any", "prompt": "Once upon a time", "max_tokens": 8000}


class Inspectable:
    def __init__(self, model, worker, address):
        self.supervisor = model.supervisor
        self.worker = worker
        self.address = address
        self.url = f"http://127.0.0.1:{address[1]}"

    @contextmanager
    def connection_asking(self, **options):
        body = json.dumps(ENDLESS | {"ignore_eos": True} | options)
        head = f"POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}"
        with socket.create_connection(self.address) as connection:
            connection.sendall(f"{head}\r\n\r\n{body}".encode())
            wait_until(lambda: self.supervisor.active_requests == 1)
            yield connection


@contextmanager
def inspectable_server():
    others = set(psutil.Process().children())
    with start_blocking_portal() as portal, socket.create_server(("127.0.0.1", 0)) as listener:
        folder = str(model_folder(TEXT_MODEL))
        model = portal.call(ChatModel.start, folder, ModelOptions(), MediaPolicy())
        (worker,) = set(psutil.Process().children()) - others
        ready = asyncio.Event()
        server = Server(Registry(model), ready.set)
        serving = portal.start_task_soon(server.serve, [listener])
        try:
            portal.call(ready.wait)
            yield Inspectable(model, worker, listener.getsockname())
        finally:
            server.should_exit = True
            serving.result()


@pytest.fixture(scope="module")
def inspected():
    with inspectable_server() as inspected:
        yield inspected


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_before_the_first_token_cancels(inspected, stream):
    inspected.worker.suspend()  # a prefill that lasts as long as the test needs
    try:
        with inspected.connection_asking(stream=stream):
            assert inspected.supervisor.active_requests == 1
        wait_until(lambda: inspected.supervisor.active_requests == 0, seconds=5)
    finally:
        inspected.worker.resume()


def test_leaving_mid_stream_lets_the_worker_rest(inspected):
    with inspected.connection_asking(stream=True, n=2) as connection:
        while b"data: " not in connection.recv(65536):
            assert inspected.supervisor.active_requests == 1
    wait_until(lambda: inspected.worker.cpu_percent(0.2) == 0, seconds=10)
    assert inspected.supervisor.active_requests == 0


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_dead_worker_is_an_error_event_and_shows_in_health():
    with inspectable_server() as inspected:
        http = openai.DefaultHttpxClient(trust_env=False)
        client = openai.OpenAI(
            base_url=f"{inspected.url}/v1", api_key="unused", max_retries=0, http_client=http
        )
        stream = client.completions.create(**ENDLESS, stream=True, extra_body={"ignore_eos": True})
        next(stream)
        inspected.worker.kill()
        with pytest.raises(openai.APIError, match="worker exited"):
            list(stream)
        with pytest.raises(openai.InternalServerError, match="worker exited"):
            client.completions.create(**ENDLESS)
        assert httpx.get(f"{inspected.url}/health", trust_env=False).status_code == 503
