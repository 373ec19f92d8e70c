"""The Ops protocol on the native kernels."""

from collections.abc import Sequence

import numpy as np

from skerry.backends.cpu import _kernels
from skerry.backends.cpu._kernels import Batch, Format, Matrix, Norm, PagedLayer, Tensor
from skerry.backends.cpu.costs import READ_VALUES, CpuCosts, packed_format
from skerry.backends.cpu.memory import Arena, PagedCache
from skerry.backends.ops import (
    Activation,
    AttentionShape,
    BatchLayout,
    Floats,
    Indices,
    StoredTensor,
    stacked_shape,
)
from skerry.errors import ModelError

_ACTIVATIONS = {None: _kernels.Activation.none, **_kernels.Activation.__members__}


class CpuOps:
    def __init__(self, isa: str, threads: int, *, quantize: bool) -> None:
        weights = "8-bit weights" if quantize else "weights as stored"
        self.description = f"cpu ({isa}, {threads} thread{'s' * (threads > 1)}, {weights})"
        self._context = _kernels.Context(isa, threads)
        self._quantize = quantize
        self._arena = Arena()
        self.costs = CpuCosts(self._context, threads, quantize=quantize)

    def progress(self) -> int:
        return self._context.progress()

    def matrix(
        self, parts: Sequence[StoredTensor], bias: Floats | None = None, *, gated: bool = False
    ) -> Matrix:
        rows, inputs = stacked_shape(parts)
        packed = packed_format(parts, self._quantize)
        storage = self._arena.take(self.costs.matrix(parts, gated=gated))
        matrix = Matrix(self._context, packed, rows, inputs, gated, storage, bias)
        step = max(READ_VALUES // inputs, 1)
        first_row = 0
        for part in parts:
            for start in range(0, part.shape[0], step):
                values = part.read_rows(start, min(start + step, part.shape[0]))
                self._context.fill(matrix, first_row + start, values, Format[part.dtype])
            first_row += part.shape[0]
        return matrix

    def norm(self, weight: Floats, bias: Floats | None, eps: float) -> Norm:
        return Norm(weight, bias, eps)

    def cache(self, shape: AttentionShape, layers: int, pages: int) -> PagedCache:
        if shape.head_size % 2 or shape.head_size > _kernels.MAX_HEAD_SIZE:
            raise ModelError(
                f"attention heads of size {shape.head_size} are not supported: "
                f"the size must be even and at most {_kernels.MAX_HEAD_SIZE}"
            )
        return PagedCache(shape, layers, pages)

    def buffer(self, rows: int, width: int) -> Tensor:
        return Tensor(self._arena.take(rows * width * 4).view(np.float32).reshape(rows, width))

    def empty(self, rows: int, width: int) -> Tensor:
        return Tensor(np.empty((rows, width), np.float32))

    def upload(self, values: Floats) -> Tensor:
        return Tensor(np.ascontiguousarray(values))

    def download(self, tensor: Tensor) -> Floats:
        return tensor.array

    def rows(self, tensor: Tensor, start: int, stop: int) -> Tensor:
        return Tensor(tensor.array[start:stop])

    def reshape(self, tensor: Tensor, width: int) -> Tensor:
        return Tensor(tensor.array.reshape(-1, width))

    def batch(self, layout: BatchLayout) -> Batch:
        return Batch(
            layout.first_rows,
            layout.first_slots,
            layout.page_tables,
            layout.visible,
            layout.rotation,
        )

    def copy(self, out: Tensor, source: Tensor, rows: Indices | None = None) -> None:
        out.array[:] = source.array if rows is None else source.array[rows]

    def embed(self, out: Tensor, table: Matrix, tokens: Indices) -> None:
        self._context.embed(out, table, tokens)

    def normalize(self, out: Tensor, x: Tensor, norm: Norm) -> None:
        self._context.normalize(out, x, norm)

    def matmul(
        self,
        out: Tensor,
        x: Tensor,
        matrix: Matrix,
        norm: Norm | None = None,
        activation: Activation | None = None,
        accumulate: bool = False,
    ) -> None:
        self._context.matmul(out, x, matrix, norm, _ACTIVATIONS[activation], accumulate)

    def attention(
        self, out: Tensor, qkv: Tensor, cache: PagedLayer, batch: Batch, window: int | None = None
    ) -> None:
        self._context.attention(out, qkv, cache, batch, window)
