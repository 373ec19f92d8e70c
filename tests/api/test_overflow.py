import openai
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

TURN = [{"role": "user", "content": "sheep " * 100}, {"role": "assistant", "content": "Baa."}]
QUESTION = {"role": "user", "content": "What is the capital of France?"}
LONG_CHAT = [{"role": "system", "content": "Be brief."}, *TURN * 8, QUESTION]
AUTO = {"truncation": "auto"}


def test_a_trimmed_reply_says_how_many_messages_went(server):
    whole = server.chat(None, messages=LONG_CHAT, extra_body=AUTO)
    kept = [LONG_CHAT[0], *LONG_CHAT[1 + whole.trimmed_messages :]]
    same = server.chat(None, messages=kept, extra_body=AUTO)
    assert (same.choices, same.usage.prompt_tokens) == (whole.choices, whole.usage.prompt_tokens)
    assert "trimmed_messages" not in same.model_extra
    first, *rest = server.chat(None, messages=LONG_CHAT, extra_body=AUTO, stream=True, n=2)
    assert first.trimmed_messages == whole.trimmed_messages
    assert not any("trimmed_messages" in chunk.model_extra for chunk in rest)


def test_the_body_wins_over_the_servers_setting(hosted, monkeypatch):
    monkeypatch.setattr(hosted.model, "context_length", 256)
    ask = {"model": "any", "messages": LONG_CHAT, "max_tokens": 1}
    with hosted.serving(trim=True) as served:
        assert served.client.chat.completions.create(**ask).trimmed_messages > 0
        with pytest.raises(openai.BadRequestError, match="window of 256"):
            served.client.chat.completions.create(**ask, extra_body={"truncation": "disabled"})
        with pytest.raises(openai.BadRequestError, match="window of 256"):
            served.client.completions.create(model="any", prompt="sheep " * 300, extra_body=AUTO)


def test_an_unknown_kind_of_truncation(server):
    with pytest.raises(openai.BadRequestError) as caught:
        server.chat("Hi", extra_body={"truncation": "middle"})
    assert caught.value.param == "truncation"
