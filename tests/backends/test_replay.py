"""Recorded calls, and the check of logits: what a decoding step adds to the other kernels."""

import numpy as np
import pytest

from skerry.backends.cpu._kernels import Context, supported_isas
from skerry.backends.cpu.ops import CpuOps
from skerry.backends.ops import AttentionShape, BatchLayout
from support.tensors import MemoryTensor, QuantizedTensor, normal

pytestmark = pytest.mark.parametrize("isa", supported_isas())


def hidden_states(ops, wrap):
    """Of 40 steps through one small layer."""
    rng, shape = np.random.default_rng(0), AttentionShape(4, 2, 64)
    to_qkv = ops.matrix([QuantizedTensor(rng, 256, 256, dtype) for dtype in ("q4_k", "q6_k")])
    to_hidden = ops.matrix([MemoryTensor(normal(rng, 256, 256))])
    norm, cache = ops.norm(normal(rng, 256), None, 1e-5), ops.cache(shape, 1, 2).layers[0]
    hidden, qkv, attended = (ops.upload(normal(rng, 1, width)) for width in (256, 512, 256))

    def layer(batch):
        ops.matmul(qkv, hidden, to_qkv, norm)
        ops.attention(attended, qkv, cache, batch, 35)
        ops.matmul(hidden, attended, to_hidden, activation="gelu", accumulate=True)

    step, states = wrap(layer), []
    for slot in range(40):
        layout = BatchLayout(*map(np.int32, ([0, 1], [slot], [[1, 0]], [slot + 1])))
        step(ops.batch(layout))
        states.append(ops.download(hidden).tobytes())
    return states


def test_a_replay_has_the_same_bits_as_the_calls(isa):
    ops = CpuOps(isa, 3, "auto")
    replayed = hidden_states(ops, ops.replayable)
    assert replayed == hidden_states(ops, lambda calls: calls)
    assert len(set(replayed)) == 40


@pytest.mark.parametrize("length", [2, 17, 1000])
def test_one_bad_logit_is_found_anywhere(isa, length):
    check, same = Context(isa, 1).finite_and_varied, np.full(length, 3, np.float32)
    assert not check(same)
    for place in {0, length // 2, length - 1}:
        for value in (np.nan, np.inf, -np.inf, 3.000001):
            logits = same.copy()
            logits[place] = value
            assert check(logits) == np.isfinite(value)
