"""The memory that the native backend takes. The kernels give the sizes of their own layouts."""

from collections.abc import Sequence

from skerry import system
from skerry.backends.cpu import _kernels
from skerry.backends.cpu._kernels import Format
from skerry.backends.cpu.memory import Arena
from skerry.backends.ops import AttentionShape, StoredTensor, stacked_shape

READ_VALUES = 2**18  # weights are read this many at a time, so loading needs next to no room
_THREAD_STACK_BYTES = 2**19  # attention keeps its tiles there


def packed_format(parts: Sequence[StoredTensor], quantize: bool) -> Format:
    if quantize:
        return Format.q8_0
    alike = all(part.dtype == parts[0].dtype for part in parts)
    return Format[parts[0].dtype] if alike else Format.f32


class CpuCosts:
    frees_pages = system.RELEASE_IS_IMMEDIATE

    def __init__(self, context: _kernels.Context, threads: int, *, quantize: bool) -> None:
        self._context = context
        self._threads = threads
        self._quantize = quantize

    def matrix(self, parts: Sequence[StoredTensor], *, gated: bool) -> int:
        packed = packed_format(parts, self._quantize)
        return self._context.matrix_bytes(packed, *stacked_shape(parts), gated)

    def matmul(self, parts: Sequence[StoredTensor], rows: int) -> int:
        _, inputs = stacked_shape(parts)
        packed = packed_format(parts, self._quantize)
        prepared = self._context.matmul_scratch_bytes(packed, rows, inputs)
        reading = 2 * 4 * max(READ_VALUES, inputs)
        # The kernels have one scratch area, which attention uses too.
        return max(prepared, _kernels.ATTENTION_SCRATCH_BYTES, reading) + self._threads * inputs * 4

    def page(self, shape: AttentionShape, layers: int) -> int:
        return layers * _kernels.layer_page_bytes(shape.kv_heads, shape.head_size)

    def attention_per_slot(self, shape: AttentionShape, rows: int) -> int:
        return 0

    def overhead(self, held: int) -> int:
        return Arena.waste(held) + self._threads * _THREAD_STACK_BYTES
