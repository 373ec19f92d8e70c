"""The commands and requests that users of the February 2024 pair send, on real processes."""

import base64

import pytest
import torch

from support import llava
from support.pictures import data_url, saved
from support.real import photo
from support.server import serving, skerry

PHOTO = photo("astronaut", (224, 224))
PNG = saved(PHOTO)
QUESTION = "Who is this?"
LENGTH = 24


@pytest.fixture(scope="module")
def flags(files):
    model, projector = files["legacy pair"]
    return "-m", model, "--mmproj", projector, "--quantize", "none", "-t", 1


@pytest.fixture(scope="module")
def served(tmp_path_factory, flags):
    folder = tmp_path_factory.mktemp("served")
    with serving(folder, *flags, "--host", "127.0.0.1", "--media-root", folder) as server:
        (folder / "photo.png").write_bytes(PNG)
        server.photo = folder / "photo.png"
        yield server


def chat(served, url, **options):
    image = {"type": "image_url", "image_url": {"url": url}}
    return served.chat([image, {"type": "text", "text": QUESTION}], max_tokens=LENGTH, **options)


def greedy_reference(text, length):
    inputs = llava.processor()(text=text, images=[PHOTO], return_tensors="pt")
    lacking = list(range(llava.PIECES, llava.model().config.text_config.vocab_size))
    with torch.no_grad():
        output = llava.model().generate(
            **inputs, max_new_tokens=length, do_sample=False, suppress_tokens=lacking
        )
    prompt_length = inputs.input_ids.shape[1]
    return prompt_length, output[0, prompt_length:].tolist()


def test_the_command_line_and_the_chat_route_agree(served, flags):
    asked = "--image", served.photo, "-p", QUESTION, "--temp", 0.1, "--seed", 7, "-n", LENGTH
    status, printed, errors = skerry("run", *flags, *asked)
    assert status == 0, errors
    for url in (data_url(PNG), "photo.png"):
        reply = chat(served, url, temperature=0.1, seed=7)
        assert reply.usage.completion_tokens == LENGTH
        assert printed == reply.choices[0].message.content + "\n"
    other = chat(served, data_url(saved(photo("cat", (224, 224)))), temperature=0.1, seed=7)
    assert printed != other.choices[0].message.content + "\n"


def test_the_chat_route_answers_as_the_reference_does(served):
    prompt_length, tokens = greedy_reference(f"[INST] <image>\n{QUESTION} [/INST]", LENGTH)
    reply = chat(served, data_url(PNG), logprobs=True)
    spellings = llava.processor().tokenizer.convert_ids_to_tokens(tokens)
    assert reply.usage.prompt_tokens == prompt_length
    assert [bytes(each.bytes) for each in reply.choices[0].logprobs.content] == [
        bytes.fromhex(each[3:5]) if each.startswith("<0x") else each.replace("▁", " ").encode()
        for each in spellings
    ]


@pytest.mark.parametrize(
    "data", [base64.b64encode(PNG).decode(), data_url(PNG)], ids=["bare", "url"]
)
def test_completion_with_a_numbered_image(served, data):
    body = {
        "prompt": "USER:[img-12]Who is this?.\nASSISTANT:",
        "image_data": [{"data": data, "id": 12}],
        "temperature": 0,
        "n_predict": 8,
        "return_tokens": True,
    }
    reply = served.http.post("/completion", json=body).raise_for_status().json()
    expected = greedy_reference("USER:<image>Who is this?.\nASSISTANT:", 8)
    assert (reply["tokens_evaluated"], reply["tokens"]) == expected
