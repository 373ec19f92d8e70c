"""A graph's logits against those of the checkpoint that it was made from, in transformers."""

import numpy as np
import pytest
import torch

from skerry.request import Prompt
from support import engines, onnx_folders, tiny
from support.onnx_folders import engine, teacher_forced

TOKENS = np.random.default_rng(0).integers(3, tiny.VOCAB, 1024).tolist()
# The largest difference in a logit, whose spread is about 1. float16 rounds one of 4 by 0.002.
FLOAT32, FLOAT16 = 1e-4, 0.02


@pytest.fixture(params=["cpu", "dml", "olive"])
def layout(request, built, olive):
    model, folder = olive if request.param == "olive" else (built[0], built[1][request.param])
    return model, folder, FLOAT32 if request.param == "cpu" else FLOAT16


def reference(model, prompt, answer):
    with torch.no_grad():
        return model(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :].numpy()


def test_logits_are_the_checkpoints_up_to_the_end_of_the_window(layout):
    model, folder, tolerance = layout
    running = engine(folder, ctx_size=300)
    for prompt in (TOKENS[500:501], TOKENS[600:664], TOKENS[:291]):
        logits, _ = teacher_forced(running, prompt, TOKENS[-10:])
        assert abs(logits - reference(model, prompt, TOKENS[-10:])).max() < tolerance


def test_each_turn_feeds_only_its_new_tokens_and_equals_a_fresh_run(layout):
    _, folder, tolerance = layout
    running, fresh = engine(folder), engine(folder)
    for turn in range(20):
        asked = 30 * turn + 25
        prompt, answer = TOKENS[:asked], TOKENS[asked : asked + 5]
        logits, cached = teacher_forced(running, prompt, answer)
        assert cached == max(30 * turn - 1, 0)  # the last token of a reply was never fed
        teacher_forced(fresh, [1], [1])
        expected, cached = teacher_forced(fresh, prompt, answer)
        assert cached == 0 and abs(logits - expected).max() < tolerance


def test_a_changed_shorter_or_repeated_history_rewinds(layout):
    model, folder, tolerance = layout
    running, answer = engine(folder), TOKENS[-3:]
    for prompt, shared in [
        (TOKENS[:200], 0),
        (TOKENS[:200], 199),
        (TOKENS[:90] + TOKENS[700:800], 90),
        (TOKENS[:200], 90),
        (TOKENS[:40], 39),
        (TOKENS[:200], 40),
    ]:
        logits, cached = teacher_forced(running, prompt, answer)
        assert cached == shared
        assert abs(logits - reference(model, prompt, answer)).max() < tolerance


def test_requests_and_choices_take_turns_and_a_cancelled_one_leaves_the_cache_sound(built):
    running = engine(built[1]["cpu"])
    asked = [
        engines.submission(number, Prompt(TOKENS[start : start + 150]), 2, max_tokens=6)
        for number, start in enumerate((0, 300))
    ]
    alone = engines.run(running, asked[0]) | engines.run(running, asked[1])

    running.submit(engines.submission(9, Prompt(TOKENS[:150]), 2, max_tokens=6))
    assert running.step() == [] and (running.stats.running, running.stats.waiting) == (1, 1)
    running.cancel(9, 1)
    running.cancel(9, 0)
    together = engines.run(running, *asked)
    assert list(together) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [each[0].cached_tokens for each in together.values()] == [64, 149, 0, 149]
    for choice, tokens in together.items():
        assert [each.token for each in tokens] == [each.token for each in alone[choice]]
    assert running.stats.pages_held == 0


LONG_ROPE = {
    "rope_type": "longrope",
    "type": "longrope",
    "rope_theta": 10000.0,
    "original_max_position_embeddings": 128,
    "short_factor": [1.0] * 16,
    "long_factor": [1.0 + pair for pair in range(16)],
}
FAMILIES = {
    "mistral": {},
    "qwen2": {"use_sliding_window": True, "sliding_window": 48, "max_window_layers": 1},
    "phi3": {"original_max_position_embeddings": 128, "rope_parameters": LONG_ROPE},
}


@pytest.mark.verify
@pytest.mark.parametrize(
    ("family", "provider", "options", "tolerance"),
    [
        ("mistral", "cpu", [], 0.15),  # as it is published, with activations in 8 bits
        ("mistral", "cuda", [], FLOAT16),
        ("mistral", "cpu", ["accuracy_level=1", "prune_lm_head=true"], FLOAT32),
        ("qwen2", "cpu", ["accuracy_level=1"], FLOAT32),
        ("phi3", "cpu", ["accuracy_level=1"], FLOAT32),
    ],
)
def test_the_builders_other_graphs(tmp_path, family, provider, options, tolerance):
    model = onnx_folders.small_model(family, **FAMILIES[family])
    source = onnx_folders.save_for_builder(model, tmp_path / "source")
    running = engine(onnx_folders.build(source, tmp_path / "built", provider, *options))
    for prompt in (TOKENS[:300], TOKENS[:90] + TOKENS[700:800]):
        logits, _ = teacher_forced(running, prompt, TOKENS[-5:])
        assert abs(logits - reference(model, prompt, TOKENS[-5:])).max() < tolerance
