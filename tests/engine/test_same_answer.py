"""Logprobs are bit-identical whatever else the engine is doing."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from skerry.backends.cpu._kernels import supported_isas
from skerry.request import Pixels, Prompt, Span
from support import tiny
from support.engines import Loaded, run, submission
from support.real import TEXT_MODEL, model_folder


def requests(with_images):
    """Eight, of which the first two share a prefix and the longest crosses a block of keys."""
    rng = np.random.default_rng(0)
    shared = rng.integers(1, 300, 70).tolist()
    made = []
    for index, length in enumerate([75, 90, 250, 1, 33, 64, 20, 41]):
        tokens = (shared * (index < 2) + rng.integers(1, 300, length).tolist())[:length]
        prompt = Prompt(tokens)
        if with_images and length > 40:
            digest = bytes([index % 3 * (index > 1)])
            pixels = np.random.default_rng(digest[0]).bytes(3 * tiny.TILE**2)
            span = Span(28, tiny.TILE_TOKENS, digest, cost=1)
            prompt = Prompt(tokens, (span,), {digest: Pixels(tiny.TILE, tiny.TILE, pixels)})
        settings = {"max_tokens": 12, "seed": index, "top_logprobs": 5, "frequency_penalty": 0.3}
        made.append(submission(index, prompt, **settings))
    return made


def answers(results):
    return {key: [(t.token, t.logprob, t.top) for t in tokens] for key, tokens in results.items()}


class Subject:
    def __init__(self, folder, isa, quantize):
        self._folder, self._isa, self._quantize = folder, isa, quantize
        self.loaded = self.load(threads=2)
        self.requests = requests(with_images=self.loaded.network.encoder is not None)
        self.alone = {}
        for request in self.requests:
            self.alone |= answers(run(self.loaded.engine(), request))

    def load(self, threads):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SKERRY_ISA", self._isa)
            return Loaded(self._folder, threads=threads, quantize=self._quantize)


SUBJECTS = [("tiny", isa, quantize) for isa in supported_isas() for quantize in ("auto", "none")]


@pytest.fixture(
    scope="module", params=[*SUBJECTS, ("real", supported_isas()[0], "auto")], ids="-".join
)
def subject(request, tmp_path_factory):
    model, isa, quantize = request.param
    if model == "real":
        return Subject(model_folder(TEXT_MODEL), isa, quantize)
    folder = tiny.save(tiny.vision_model(), tmp_path_factory.mktemp("tiny"), torch.bfloat16)
    return Subject(folder, isa, quantize)


def test_in_a_batch_and_then_from_the_cache(subject):
    engine = subject.loaded.engine()
    assert answers(run(engine, *subject.requests)) == subject.alone
    again = run(engine, *subject.requests)
    assert again[2, 0][0].cached_tokens == 224
    assert answers(again) == subject.alone


@pytest.mark.parametrize("size", [8, 37])
def test_at_any_chunk_size(subject, size):
    engine = subject.loaded.engine(step_tokens=size, shared_step_tokens=size // 2)
    assert answers(run(engine, *subject.requests)) == subject.alone


@pytest.mark.parametrize("threads", [1, 3])
def test_at_any_thread_count(subject, threads):
    assert answers(run(subject.load(threads).engine(), *subject.requests)) == subject.alone


@pytest.mark.parametrize("idle_pages", [0, 9])
def test_after_preemption(subject, idle_pages):
    engine = subject.loaded.engine(pages=9, idle_pages=idle_pages, encoder_positions=0)
    assert answers(run(engine, *subject.requests)) == subject.alone
    assert engine.scheduler.preemptions > 0


def test_when_submitted_again_with_half_its_output(subject):
    whole = subject.alone[2, 0]
    resumed = replace(subject.requests[2], outputs={0: [token for token, *_ in whole[:7]]})
    assert answers(run(subject.loaded.engine(), resumed))[2, 0] == whole[7:]
