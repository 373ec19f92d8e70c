import json
import os
import re
import signal
import socket
import subprocess

import openai
import pytest

from support.real import TEXT_MODEL, model_folder
from support.server import environment, one_tile_model, serving, skerry, wait_until
from support.web import running_site

# Windows can't send Ctrl-C to one process.
STOP_SIGNAL = signal.SIGTERM if os.name == "nt" else signal.SIGINT


def pasted_example(served):
    command = re.search(r"^curl .*", served.log, re.MULTILINE)[0]
    done = subprocess.run(command, shell=True, capture_output=True, check=True, env=environment())
    return json.loads(done.stdout)["choices"][0]["message"]["content"]


def test_a_vision_server_with_no_flags(tmp_path):
    with serving(tmp_path, one_tile_model(tmp_path)) as served, running_site() as site:
        assert served.url.startswith("http://127.0.0.1:")
        assert "circle" in pasted_example(served).lower()
        for url, flag in ((site.add("/a"), "--allow-private-urls"), ("a.png", "--media-root")):
            with pytest.raises(openai.BadRequestError, match=flag):
                served.chat([{"type": "image_url", "image_url": url}])
        assert site.connections == 0


def test_a_text_server_set_up_from_the_environment_and_stopped_mid_reply(tmp_path):
    model_folder(TEXT_MODEL)
    settings = {"SKERRY_MODEL": TEXT_MODEL, "SKERRY_CTX_SIZE": "4000", "SKERRY_THREADS": "1"}
    with serving(tmp_path, **settings) as served:
        assert [(m.id, m.context_length) for m in served.client.models.list()] == [
            (TEXT_MODEL, 4000)
        ]
        assert "Paris" in pasted_example(served)
        stream = served.chat("Hi", stream=True, max_tokens=3000, extra_body={"ignore_eos": True})
        next(stream)
        served.process.send_signal(STOP_SIGNAL)
        with pytest.raises(openai.APIError):
            list(stream)
        served.process.wait(10)
        wait_until(lambda: not served.worker.is_running(), seconds=5)
        assert "Traceback" not in served.log


@pytest.mark.parametrize("variable", ["PORT", "SKERRY_PORT"])
def test_a_busy_port_is_told_before_the_model_is_looked_for(variable):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        status, out, err = skerry("serve", "absent", **{variable: port})
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert port in err
    assert "--port" in err


def test_a_missing_model_is_one_line(tmp_path):
    status, out, err = skerry("serve", tmp_path, "--port", 0)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "config.json" in err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "MODEL"),
        (["a", "-m", "b"], "not both"),
        (["a", "--quantize", "q1"], "q8_0"),
        (["a", "-t", "0"], "--threads"),
        (["a", "--media-root", "absent"], "--media-root"),
    ],
)
def test_a_wrong_argument_is_named(arguments, named):
    status, out, err = skerry("serve", *arguments)
    assert (status, out) == (2, "")
    assert named in err.splitlines()[-1]
