import math

import pytest
from msgspec.structs import replace

from skerry.chat.sampling import MAX_STOP_LENGTH, MAX_STOPS, check_sampling, sampler_settings
from skerry.checkpoints.folder import read_config
from skerry.errors import RequestError
from skerry.request import Message, Request, Sampling
from support.real import TEXT_MODEL, model_folder

NAN = math.nan
VOCAB = 49152
# For each field: values at the edges of its range, and values past them.
FIELDS = {
    "temperature": ([0, 2], [-0.1, 2.1, NAN]),
    "top_p": ([0, 1], [-0.1, 1.1, NAN]),
    "min_p": ([0, 1], [-0.1, 1.1, NAN]),
    "top_k": ([-1, 10**30], [-2]),
    "repetition_penalty": ([0.01, 10], [0, 10.1, NAN]),
    "presence_penalty": ([-2, 2], [-2.1, 2.1, NAN]),
    "frequency_penalty": ([-2, 2], [-2.1, math.inf, NAN]),
    "logit_bias": (
        [{0: -100, VOCAB - 1: 100, 1: -math.inf}],
        [{-1: 0}, {VOCAB: 0}, {0: 101}, {0: NAN}],
    ),
    "n": ([1, 128], [0, 129]),
    "top_logprobs": ([0, 20], [-1, 21]),
    "max_tokens": ([1, 10**30], [0]),
    "min_tokens": ([0, 100], [-1, 101]),
    "seed": ([-(2**63), 2**64 - 1], [-(2**63) - 1, 2**64]),
    "stop": (
        [("a" * MAX_STOP_LENGTH,) * MAX_STOPS],
        [("",), ("a" * (MAX_STOP_LENGTH + 1),), ("a",) * (MAX_STOPS + 1)],
    ),
}


def resolve(prompt="Hello", defaults=None, **asked):
    config = replace(read_config(model_folder(TEXT_MODEL)), sampling=defaults or Sampling())
    check_sampling(Sampling(**asked), VOCAB)
    return sampler_settings(Request(prompt, Sampling(**asked)), config, eos=7, room=100)


@pytest.mark.parametrize("name", FIELDS)
def test_a_value_out_of_range_names_its_field(name):
    good, bad = FIELDS[name]
    for value in good:
        resolve(**{name: value})
    for value in bad:
        with pytest.raises(RequestError, match=name) as caught:
            resolve(**{name: value})
        assert caught.value.param == name


def test_lengths_are_clamped_to_the_window():
    assert [resolve(max_tokens=n).max_tokens for n in (None, 5, 500)] == [100, 5, 100]
    assert resolve(max_tokens=500, min_tokens=200).min_tokens == 100
    with pytest.raises(RequestError, match=r"min_tokens is 6, above max_tokens \(5\)"):
        resolve(max_tokens=5, min_tokens=6)


def test_a_reply_to_the_user_is_not_empty_by_default():
    question, answer = Message("user", ("Hi",)), Message("assistant", ("Hello",))
    assert [resolve(p).min_tokens for p in ((question,), (question, answer), "Hi")] == [1, 0, 0]
    assert resolve((question,), min_tokens=0).min_tokens == 0


def test_decoding_is_greedy_unless_something_asks_for_sampling():
    assert resolve().temperature == resolve(frequency_penalty=1).temperature == 0
    for asked in ({"seed": 0}, {"top_p": 0.9}, {"top_k": 5}, {"min_p": 0.1}, {"n": 2}):
        assert resolve(**asked).temperature == 1
        assert resolve(**asked, temperature=0).temperature == 0


def test_the_request_overrides_the_checkpoint_even_with_zero():
    defaults = Sampling(temperature=0.7, top_p=0.8, top_k=20, min_p=0.1, repetition_penalty=1.1)
    asked = {"temperature": 0, "top_p": 0, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
    for name, value in asked.items():
        assert getattr(resolve(defaults=defaults), name) == getattr(defaults, name)
        assert getattr(resolve(defaults=defaults, **asked), name) == value


def test_top_k_is_off_when_it_would_keep_everything():
    assert [resolve(top_k=k).top_k for k in (-1, 0, 5, 10**30)] == [0, 0, 5, 0]


def test_seeds_are_unsigned_and_random_by_default():
    assert [resolve(seed=seed).seed for seed in (0, -1)] == [0, 2**64 - 1]
    assert resolve().seed != resolve().seed


def test_stop_tokens_are_the_configs_and_the_tokenizers():
    assert resolve().stop_tokens == (2, 7)
    assert resolve(ignore_eos=True).stop_tokens == ()
    banned = resolve(ban_eos=True)
    assert (banned.stop_tokens, banned.min_tokens) == ((2, 7), 100)
