"""Downloads, from a stand-in for the Hub on a loopback port."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants

from skerry.checkpoints.hub import find_model
from skerry.errors import ModelError

REPO = "owner/name"
COMMIT = "c0" * 20
NEEDED = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b"tokens",
    "chat_template.jinja": b"template",
    "model.safetensors.index.json": b'{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}',
    "1.safetensors": b"1" * 5000,
    "2.safetensors": b"2" * 5000,
}
COPIES = {
    "consolidated.safetensors": b"c",
    "onnx/model.onnx": b"o",
    "original/config.json": b"{}",
    "pytorch_model.bin": b"p",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((path, self.headers["User-Agent"]))
        name = path.partition(f"/resolve/{COMMIT}/")[2]
        if not path.removeprefix("/api/models").startswith(f"/{REPO}"):
            self.answer(401, code="RepoNotFound")
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": digest(data)}
                for name, data in hub.files.items()
            ]
            self.answer(200, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            self.answer(200, json.dumps({"id": REPO, "sha": COMMIT}).encode())
        elif name in hub.refusals:
            self.answer(403, code=hub.refusals[name])
        elif name in hub.files:
            self.answer(200, hub.files[name])
        else:
            self.answer(404, code="EntryNotFound")

    do_HEAD = do_GET

    def answer(self, status, body=b"", code=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", digest(body))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", code)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


def use_endpoint(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.refusals, server.requests = NEEDED | COPIES, {}, []
        use_endpoint(monkeypatch, server.server_port)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetched(hub):
    return {path.partition(f"/resolve/{COMMIT}/")[2] for path, _ in hub.requests} - {""}


def refusal(model):
    with pytest.raises(ModelError) as caught:
        find_model(model)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_only_what_is_needed_comes_with_a_progress_bar(hub, capsys):
    folder = find_model(REPO)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == NEEDED
    assert fetched(hub) == set(NEEDED)
    output = capsys.readouterr()
    assert "5.00k/5.00k" in output.err
    assert not output.out


def test_nothing_is_told_about_this_machine(hub):
    find_model(REPO)
    assert all(REPO in path and "torch" not in agent for path, agent in hub.requests)


def test_a_complete_copy_needs_no_network(hub):
    folder = find_model(REPO)
    hub.requests.clear()
    assert find_model(REPO) == folder
    assert not hub.requests


@pytest.mark.parametrize("name", ["chat_template.jinja", "2.safetensors"])
def test_an_interrupted_download_is_completed(hub, name):
    hub.refusals[name] = ""
    assert "the Hub answered 403" in refusal(REPO)
    hub.refusals.clear()
    hub.requests.clear()
    assert (find_model(REPO) / name).read_bytes() == NEEDED[name]
    assert "config.json" not in fetched(hub)


def test_an_unsupported_model_is_refused_from_its_config(hub):
    hub.files["config.json"] = b'{"model_type": "bert"}'
    assert "'bert' is not supported" in refusal(REPO)
    assert fetched(hub) == {"config.json"}


@pytest.mark.parametrize(
    ("absent", "named"),
    [
        ("config.json", "config.json"),
        ("tokenizer.json", "tokenizer.json"),
        ("model.safetensors.index.json", "model.safetensors"),
    ],
)
def test_a_repo_in_another_format_is_refused(hub, absent, named):
    del hub.files[absent]
    assert f"{REPO} has no {named}:" in refusal(REPO)


def test_an_unknown_repo():
    assert "owner/other is neither a folder nor a model on the Hub" in refusal("owner/other")


def test_a_gated_repo(hub):
    hub.refusals["config.json"] = "GatedRepo"
    assert "is gated" in refusal(REPO)


def test_offline_mode(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal(REPO)
    assert not hub.requests


def test_an_unreachable_hub(monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        use_endpoint(monkeypatch, not_listening.getsockname()[1])
        assert "not wholly in the cache, and can't be downloaded" in refusal(REPO)


def test_a_folder_wins_over_the_hub(hub, tmp_path, monkeypatch):
    (tmp_path / REPO).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert find_model(REPO) == find_model(f"~/{REPO}") == tmp_path / REPO
    assert not hub.requests


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("./absent", "there is no folder './absent'"),
        ("", "there is no folder ''"),
        ("a/b/c", "there is no folder"),
        ("x" * 5000, "there is no folder"),
        ("models/q4.gguf", "GGUF"),
        ("owner/name:Q4_K_M", "GGUF"),
        ("model.safetensors", "is a file"),
    ],
    ids=lambda value: value[:20],
)
def test_other_names_never_reach_the_hub(hub, tmp_path, monkeypatch, model, cause):
    (tmp_path / "model.safetensors").touch()
    monkeypatch.chdir(tmp_path)
    assert cause in refusal(model)
    assert not hub.requests
