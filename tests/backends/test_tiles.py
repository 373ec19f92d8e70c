"""Every height of tile is a loop of its own, so each must be run."""

import numpy as np
import pytest

from skerry.backends.cpu._kernels import supported_isas
from skerry.backends.cpu.ops import CpuOps
from skerry.backends.ops import AttentionShape, BatchLayout
from support.tensors import MemoryTensor, QuantizedTensor, multiply, normal, whole_steps

pytestmark = pytest.mark.parametrize("isa", supported_isas())

TALLEST = 12


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32", "q8_0", "q4_0", "q4_k", "q5_k", "q6_k"])
def test_every_height_of_matmul_gives_the_same_right_bits(isa, dtype):
    rng, ops = np.random.default_rng(0), CpuOps(isa, 1, "none")
    if dtype.startswith("q"):
        weights = QuantizedTensor(rng, 35, 768, dtype)
    else:
        weights = MemoryTensor(normal(rng, 35, 768, scale=0.03), dtype)
    x, zeros = whole_steps(rng, TALLEST + 1, 768), np.zeros((TALLEST + 1, 35), np.float32)
    whole = multiply(ops, x, zeros, [weights])
    np.testing.assert_allclose(whole, x.astype(float) @ weights.floats().T, rtol=2e-5, atol=2e-5)
    for rows in range(1, TALLEST + 1):
        assert (
            multiply(ops, x[-rows:], zeros[-rows:], [weights]).tobytes() == whole[-rows:].tobytes()
        )


@pytest.mark.parametrize("kv_cache", ["16bit", "8bit"])
def test_every_height_of_attention_gives_the_same_bits(isa, kv_cache):
    """Each sequence is the start of the longest."""
    ops, shape = CpuOps(isa, 1, "none", kv_cache), AttentionShape(1, 1, 72, lasting=True)
    lengths = np.arange(1, TALLEST + 2)
    qkv = normal(np.random.default_rng(1), lengths[-1], shape.qkv_width)
    slots = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths])
    layout = BatchLayout(
        first_rows=np.cumsum([0, *lengths], dtype=np.int32),
        first_slots=np.zeros(len(lengths), np.int32),
        page_tables=np.arange(len(lengths), dtype=np.int32)[:, None],
        visible=slots + 1,
    )
    out, cache = ops.empty(len(slots), 72), ops.cache(shape, 1, len(lengths)).layers[0]
    ops.attention(out, ops.upload(qkv[slots]), cache, ops.batch(layout))
    rows = ops.download(out)
    assert rows.tobytes() == rows[-lengths[-1] :][slots].tobytes()
