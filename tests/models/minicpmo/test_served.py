"""The request that mistral.rs's users send, through a real server and the openai client."""

import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from support.minicpmo import CUTS, IDS, IMAGE_MARKER, chat_ids, tokenizer
from support.pictures import data_url, saved
from support.real import photo
from support.server import serving
from support.web import running_site

QUESTION = "What is shown in this image?"
SIZE = (640, 480)
SETTINGS = {"max_tokens": 256, "frequency_penalty": 1.0, "top_p": 0.1, "temperature": 0}


@pytest.fixture(scope="module")
def served(folder, tmp_path_factory):
    flags = "--quantize", "none", "--allow-private-urls"
    with serving(tmp_path_factory.mktemp("served"), folder, *flags) as served:
        yield served


@pytest.fixture(scope="module")
def png():
    return saved(photo("cat", SIZE), compress_level=1)


def ask(served, url, text=f"{IMAGE_MARKER} {QUESTION}", **changes):
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return served.chat(content, model="minicpmo_2_6", **SETTINGS | {"logprobs": True} | changes)


def scored(reply):
    (choice,) = reply.choices
    return choice.message.content, [(each.token, each.logprob) for each in choice.logprobs.content]


@torch.no_grad()
def reference_tokens(model, ids, media, count):
    """Greedy, under the frequency penalty and the model's default repetition penalty."""
    answer = []
    while len(answer) < count:
        logits = model.logits(ids + answer, media)[-1]
        seen = list({*ids, *answer})
        logits[seen] = np.where(logits[seen] > 0, logits[seen] / 1.05, logits[seen] * 1.05)
        logits -= np.bincount(np.array(answer, int), minlength=len(logits))
        answer.append(int(logits.argmax()))
    return answer


@pytest.mark.parametrize(("typed", "joined_by"), [(f"{IMAGE_MARKER} ", " "), ("", "\n")])
def test_the_answer_is_the_references(served, model, png, typed, joined_by):
    cut = CUTS[SIZE]
    ids = chat_ids(cut.text() + joined_by + QUESTION)
    media = [model.see(piece) for piece in cut.pieces(photo("cat", SIZE))]
    expected = reference_tokens(model, ids, media, 6)
    reply = ask(served, data_url(png), typed + QUESTION, max_tokens=6)
    assert reply.usage.prompt_tokens == len(ids)
    assert reply.choices[0].message.content == tokenizer().decode(expected)


def check_one_answer(batch_server, lone_server, png):
    """By URL or in base64, alone or in a batch. Log probabilities must be equal to the bit."""
    with running_site() as site:
        urls = [site.add("/cat.png", png), data_url(png), base64.b64encode(png).decode()]
        asked = [(url, f"{IMAGE_MARKER} {QUESTION}") for url in urls] + [(urls[0], QUESTION)]
        asked.append((data_url(saved(photo("coffee", (600, 300)), "JPEG")), QUESTION))
        with ThreadPoolExecutor(len(asked)) as pool:
            together = list(pool.map(lambda each: scored(ask(batch_server, *each)), asked))
        alone = [scored(ask(lone_server, *each)) for each in asked]
    assert together == alone
    assert alone[0] == alone[1] == alone[2] != alone[3] != alone[4]
    assert all(len(tokens) > 8 for _, tokens in alone)


def test_one_answer_however_it_is_asked(served, png):
    check_one_answer(served, served, png)


@pytest.mark.verify
@pytest.mark.parametrize("setup", ["--isq Q4K", "gguf"])
def test_one_answer_with_nothing_cached(folder, pair, png, tmp_path_factory, setup):
    flags = ["-m", pair[0], "--mmproj", pair[1]] if setup == "gguf" else [folder, *setup.split()]
    flags.append("--allow-private-urls")
    with (
        serving(tmp_path_factory.mktemp("batch"), *flags) as batch_server,
        serving(tmp_path_factory.mktemp("lone"), *flags) as lone_server,
    ):
        assert setup == "gguf" or "q4_k" in lone_server.log
        check_one_answer(batch_server, lone_server, png)


@pytest.mark.parametrize("end", ["<|im_end|>", "<|endoftext|>"])
def test_either_end_token_stops_the_reply(served, png, end):
    (choice,) = ask(served, data_url(png), logit_bias={IDS[end]: 100}).choices
    assert choice.finish_reason == "stop"
    assert len(choice.logprobs.content) <= 2


def test_the_end_of_speech_token_is_never_shown(served, png):
    reply = ask(served, data_url(png), logit_bias={IDS["<|tts_eos|>"]: 100}, max_tokens=3)
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == ("", 3)
