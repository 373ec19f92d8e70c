"""The same requests to us and to llama-server, on the same GGUF file."""

import json
from contextlib import contextmanager

import pytest

from support import gguf_files, llama_cpp, tiny
from support.real import TEXT_MODEL, model_folder
from support.server import serving

pytestmark = pytest.mark.verify

PROMPT = "One, two, three,"
CHAT = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
SAME = ("index", "content", "tokens", "stop", "model", "prompt", "stop_type", "stopping_word")
SAME += ("tokens_predicted", "tokens_evaluated", "tokens_cached", "has_new_line", "truncated")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Float weights keep the logits close."""
    folder = tmp_path_factory.mktemp("peer")
    file = llama_cpp.convert(model_folder(TEXT_MODEL), folder / "a.gguf", "--outtype", "f32")
    with side_by_side(folder, file) as ask:
        yield ask


@contextmanager
def side_by_side(folder, file):
    """Gives a function that posts to each, and returns our answer and theirs."""
    flags = ["-m", file, "-c", 256, "-t", 1, "-np", 1, "-ngl", 0, "--alias", "smol"]
    with serving(folder, *flags, "--quantize", "none") as ours, llama_cpp.server(*flags) as theirs:

        def ask(path, **body):
            method = "GET" if path == "/props" else "POST"
            sides = (ours.http, theirs)
            return [parsed(http.request(method, path, json=body or None)) for http in sides]

        yield ask


def parsed(response):
    if not response.headers["content-type"].startswith("text/event-stream"):
        return response.json()
    lines = response.text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


def assert_has_shape(ours, theirs, path=""):
    """Every field of theirs, with its type. Of the settings, we report only some."""
    assert type(ours) is type(theirs), path
    if isinstance(theirs, dict):
        some = path.endswith(("generation_settings", "params"))
        for name in theirs.keys() & ours.keys() if some else theirs:
            assert_has_shape(ours[name], theirs[name], f"{path}/{name}")
    elif isinstance(theirs, list) and theirs and ours:
        assert_has_shape(ours[0], theirs[0], path)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"prompt": CHAT, "n_predict": -1},
        {"prompt": CHAT, "ignore_eos": True},
        {"prompt": [2705, 28, " two, three", 28]},
        {"prompt": {"prompt_string": "Roses are red,\n"}},
        {"prompt": [30] * 250, "n_predict": -1, "ignore_eos": True},
        {"stop": [" six", "ive, s"]},
        {"logit_bias": [[" four", False], [28, -4.5]]},
        {"logit_bias": {" five": -20, "2644": 5}},
        {"repeat_penalty": 1.5},
        {"repeat_penalty": 3, "repeat_last_n": 1},
        {"frequency_penalty": 1.5, "repeat_last_n": 8},
        {"presence_penalty": 2},
        {"temperature": 2, "top_k": 0, "top_p": 1, "min_p": 0.6, "n_predict": 4},
    ],
    ids=lambda fields: "-".join(fields),
)
def test_the_same_reply(both, fields):
    body = {"prompt": PROMPT, "temperature": 0, "n_predict": 12, "return_tokens": True} | fields
    ours, theirs = both("/completion", **body)
    assert {name: ours[name] for name in SAME} == {name: theirs[name] for name in SAME}
    assert_has_shape(ours, theirs)


def test_the_same_stream(both):
    ours, theirs = both("/completion", prompt=CHAT, temperature=0, stream=True)
    for mine, other in zip(ours, theirs, strict=True):
        assert_has_shape(mine, other)
        assert all(mine[name] == other[name] for name in other.keys() & SAME)


def test_the_same_probabilities_for_a_list_of_prompts(both):
    answers = both("/completion", prompt=[PROMPT, CHAT], temperature=0, n_predict=3, n_probs=3)
    assert_has_shape(*answers)
    ours, theirs = (
        [
            top
            for reply in replies
            for entry in reply["completion_probabilities"]
            for top in (entry, *entry["top_logprobs"])
        ]
        for replies in answers
    )
    assert len(ours) == 24
    for mine, other in zip(ours, theirs, strict=True):
        assert all(mine[name] == other[name] for name in ("id", "token", "bytes"))
        assert mine["logprob"] == pytest.approx(other["logprob"], abs=0.05)  # both caches round


@pytest.mark.parametrize("content", [CHAT, " Café  🦊 12345\n\n", "", ["Hi", 5, " there"]])
@pytest.mark.parametrize("option", ["add_special", "parse_special", "with_pieces"])
@pytest.mark.parametrize("value", [False, True])
def test_the_same_tokens(both, content, option, value):
    ours, theirs = both("/tokenize", content=content, **{option: value})
    assert ours == theirs
    if option != "with_pieces":
        text, their_text = both("/detokenize", **ours)
        assert text == their_text


def test_the_same_bos_and_spaces_with_sentencepiece(tmp_path):
    model = tiny.text_model("mistral", sliding_window=None)
    file = tmp_path / "a.gguf"
    gguf_files.write_decoder(file, model, template=gguf_files.MISTRAL)
    with side_by_side(tmp_path, file) as both:
        for prompt in ("the cat", "a</s> b", [70, 80], [70, "the"], ["the", 70, "a", "b"]):
            ours, theirs = both("/completion", prompt=prompt, n_predict=1, ignore_eos=True)
            assert all(ours[name] == theirs[name] for name in ("prompt", "tokens_evaluated"))
            for add_special in (False, True):
                ours, theirs = both("/tokenize", content=prompt, add_special=add_special)
                assert ours == theirs
                text, their_text = both("/detokenize", **ours)
                assert text == their_text
        ours, theirs = both("/apply-template", messages=[{"role": "user", "content": "Hi"}])
        assert ours == theirs


def test_the_same_template(both):
    messages = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    ours, theirs = both("/apply-template", messages=messages)
    assert ours == theirs


def test_the_same_properties_and_defaults(both):
    ours, theirs = both("/props")
    assert_has_shape(ours, {name: theirs[name] for name in ours})
    for name in ("total_slots", "model_alias", "modalities", "chat_template", "eos_token"):
        assert ours[name] == theirs[name]
    mine, other = (each["default_generation_settings"] for each in (ours, theirs))
    assert mine["n_ctx"] == other["n_ctx"]
    for name in mine["params"].keys() & other["params"].keys() - {"samplers"}:
        assert mine["params"][name] == pytest.approx(other["params"][name]), name


@pytest.mark.parametrize("prompt", [[30] * 300, [], [10**6]])
def test_the_same_kind_of_error(both, prompt):
    ours, theirs = (answer["error"] for answer in both("/completion", prompt=prompt))
    assert (ours["code"], ours["type"]) == (theirs["code"], theirs["type"])
