"""One clip through every door, on a small random MiniCPM-o."""

import base64
import builtins
from contextlib import closing

import pytest

from skerry import Model, RequestError
from skerry.cli.conversation import Conversation, read_audio
from skerry.cli.terminal import chat
from skerry.request import Sampling
from support import minicpmo
from support.server import serving, skerry
from support.sounds import voice, wav

CLIP = wav(voice(1.5))
BASE64 = base64.b64encode(CLIP).decode()
QUESTION = "What is this?"


def question(data):
    clip = {"type": "input_audio", "input_audio": {"data": data, "format": "mp3"}}
    return [{"role": "user", "content": [clip, {"type": "text", "text": QUESTION}]}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minicpmo")
    minicpmo.save(minicpmo.random_model(), folder)
    (folder / "my clip.wav").write_bytes(CLIP)
    return folder


def test_every_door_gives_the_same_answer(folder, monkeypatch, capsys):
    file = folder / "my clip.wav"
    with serving(folder, folder) as served:
        reply = served.chat(None, messages=question(BASE64))
        answer = reply.choices[0].message.content
        other = base64.b64encode(wav(voice(1.5, pitch=300))).decode()
        assert served.chat(None, messages=question(other)).choices[0].message.content != answer
        as_url = question(f"data:audio/wav;base64,{BASE64}")
        assert served.chat(None, messages=as_url).choices == reply.choices
        prompt = served.http.post("/apply-template", json={"messages": as_url}).json()["prompt"]
        body = {"prompt": {"prompt_string": prompt, "multimodal_data": [BASE64]}, "n_predict": 1}
        raw = served.http.post("/completion", json=body).json()
        assert raw["tokens_evaluated"] == reply.usage.prompt_tokens

    status, out, _ = skerry("run", folder, "--audio", file, "-p", QUESTION, "--temp", 0, "-n", 8)
    assert (status, out) == (0, answer + "\n")

    with closing(Model(folder)) as model:
        for clip in (file, str(file), CLIP):
            assert model.chat(QUESTION, audio=[clip], temperature=0, max_tokens=8).text == answer
        for wrong, cause in ((CLIP, "must be a list"), ([0.5], "not float")):
            with pytest.raises(RequestError, match=cause):
                model.chat(QUESTION, audio=wrong)
        lines = ["/audio", f"/audio '{file}'", QUESTION, "/exit"]
        monkeypatch.setattr(builtins, "input", iter(lines).__next__)
        chat(Conversation(model._model, None, Sampling(temperature=0, max_tokens=8)), [])
    out, err = capsys.readouterr()
    assert (out, err.count("skerry: ")) == (answer + "\n", 1)


def test_a_file_that_is_no_clip_is_named_before_a_model_loads():
    with pytest.raises(RequestError, match=r"audio .*test_audio.py can't be read"):
        read_audio(__file__)
