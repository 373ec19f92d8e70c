"""Generous bounds on the memory that the PyTorch backend takes, all of it in float32."""

import math
from collections.abc import Sequence

from skerry.backends.ops import PAGE_SLOTS, AttentionShape, MatrixCost, StoredTensor, stacked_shape

_LIBRARY_BYTES = 100 * 10**6  # code and workspaces that PyTorch first touches when it computes


class TorchCosts:
    frees_pages = False

    def matrix(self, parts: Sequence[StoredTensor], *, gated: bool, bulk: bool) -> MatrixCost:
        outputs, inputs = stacked_shape(parts)
        held = 4 * outputs * inputs
        quantised = [part for part in parts if part.nbytes < 2 * math.prod(part.shape)]
        growth = sum(4 * math.prod(part.shape) - part.nbytes for part in quantised)
        loading = (6 if quantised else 2) * held
        return MatrixCost(held, growth, lambda rows: max(loading, 12 * rows * (outputs + inputs)))

    def page(self, shape: AttentionShape, layers: int) -> int:
        return layers * 2 * PAGE_SLOTS * shape.kv_heads * shape.head_size * 4

    def attention_per_slot(self, shape: AttentionShape, rows: int) -> int:
        masks, scores = 16 * rows, 3 * 4 * shape.heads * rows
        return masks + scores + 4 * 4 * shape.heads * shape.head_size

    def overhead(self, held: int) -> int:
        return _LIBRARY_BYTES
