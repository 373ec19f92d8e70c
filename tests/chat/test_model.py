"""ChatModel with a real worker."""

import asyncio
import json

import psutil
import pytest

from skerry.chat.model import ChatModel
from skerry.errors import ModelError, RequestError
from skerry.media.sources import MediaPolicy
from skerry.options import ModelOptions
from skerry.request import Delta, Finish, Message, Request, Sampling
from support.real import TEXT_MODEL, model_folder

OPTIONS = ModelOptions(ctx_size=128, threads=1)
QUESTION = (Message("user", ("What is the capital of France?",)),)


@pytest.fixture(scope="module")
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(scope="module")
def model(run):
    model = run(ChatModel.start(TEXT_MODEL, OPTIONS, MediaPolicy()))
    yield model
    run(model.close())


async def ask(model, prompt, **sampling):
    """The first choice's text, then the Finish events and the Usage."""
    events = [event async for event in await model.submit(Request(prompt, Sampling(**sampling)))]
    text = "".join(e.text for e in events if isinstance(e, Delta) and e.choice == 0)
    return text, *(event for event in events if not isinstance(event, Delta))


def test_a_follow_up_finds_the_reply_in_the_cache(run, model):
    assert (model.name, model.context_length, model.reads_images) == (TEXT_MODEL, 128, False)
    text, finish, usage = run(ask(model, QUESTION))
    assert "Paris" in text
    assert finish == Finish(0, "stop")
    history = (*QUESTION, Message("assistant", (text,)), Message("user", ("And of Spain?",)))
    *_, later = run(ask(model, history, max_tokens=1))
    assert later.cached_tokens > usage.prompt_tokens // 2


def test_a_stop_string_frees_the_request(run, model):
    text, *finishes, _ = run(ask(model, "1, 2, 3,", stop=(", 6",), n=2, temperature=0))
    assert text == " 4, 5"
    assert set(finishes) == {Finish(0, "stop"), Finish(1, "stop")}
    assert model.supervisor.active_requests == 0


def test_a_reply_ends_at_the_window(run, model):
    _, finish, usage = run(ask(model, " a" * 125, ignore_eos=True))
    assert finish.reason == "length"
    assert (usage.prompt_tokens, usage.completion_tokens) == (125, 3)


def test_a_closed_or_refused_request_leaves_nothing_running(run, model):
    reply = run(model.submit(Request(QUESTION)))
    assert model.supervisor.active_requests == 1
    reply.close()
    with pytest.raises(RequestError, match="temperature"):
        run(ask(model, QUESTION, temperature=3))
    assert model.supervisor.active_requests == 0


@pytest.mark.parametrize(
    ("tokenizer", "cause"), [(False, r"tokenizer\.json can't be read"), (True, "no .safetensors")]
)
def test_a_failed_start_leaves_no_worker(tmp_path, tokenizer, cause):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    if tokenizer:
        data = (model_folder(TEXT_MODEL) / "tokenizer.json").read_bytes()
        (tmp_path / "tokenizer.json").write_bytes(data)
    before = psutil.Process().children()
    with pytest.raises(ModelError, match=cause):
        asyncio.run(ChatModel.start(str(tmp_path), OPTIONS, MediaPolicy()))
    assert psutil.Process().children() == before
