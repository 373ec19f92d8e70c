"""Which format each matrix is held in."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from skerry.backends.cpu._kernels import Format
from skerry.backends.ops import StoredTensor
from skerry.options import Quantize

FLOATS = ("bf16", "f16", "f32")
_NARROW = ("q4_0", "q4_k", "q5_k", "q6_k")
_UNIT_VALUES = {"q4_0": 32, "q4_k": 256}


class Segment(NamedTuple):
    """Neighbouring parts of a matrix that are held in one format."""

    format: Format
    parts: Sequence[StoredTensor]

    def reads_directly(self, part: StoredTensor) -> bool:
        """Whether the kernels take its bytes as they are stored."""
        return part.dtype in FLOATS or part.dtype == self.format.name

    @property
    def slow_to_pack(self) -> bool:
        kept = self.format.name
        return any(
            part.dtype != kept and (kept in _NARROW or part.dtype not in FLOATS)
            for part in self.parts
        )


def segments(
    parts: Sequence[StoredTensor], quantize: Quantize, *, gated: bool, bulk: bool
) -> list[Segment]:
    """A file may keep a layer's values in more bits than its queries and keys."""
    names = [_held_as(part, quantize, bulk) for part in parts]
    if gated and len(set(names)) > 1:  # a gate lies beside what it gates
        names = ["f32" if set(names) <= set(FLOATS) else "q8_0"] * len(parts)
    runs = itertools.groupby(zip(names, parts, strict=True), key=lambda pair: pair[0])
    return [Segment(Format[name], [part for _, part in run]) for name, run in runs]


def _held_as(part: StoredTensor, quantize: Quantize, bulk: bool) -> str:
    if part.dtype in _NARROW or (quantize == "none" and part.dtype in FLOATS):
        return part.dtype
    unit = _UNIT_VALUES.get(quantize)
    return quantize if bulk and unit and math.prod(part.shape[1:]) % unit == 0 else "q8_0"
