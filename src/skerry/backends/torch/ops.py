"""The Ops protocol in plain PyTorch and float32: the readable reference for the kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from skerry.backends.ops import (
    PAGE_SLOTS,
    Activation,
    AttentionShape,
    BatchLayout,
    Floats,
    Indices,
    StoredTensor,
)
from skerry.backends.torch.costs import TorchCosts

_ACTIVATIONS: dict[Activation | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": functional.relu,
}


@dataclass(frozen=True)
class Matrix:
    weight: Tensor
    bias: Tensor | None
    gated: bool


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor | None
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return functional.rms_norm(x, [x.shape[-1]], self.weight, self.eps)
        return functional.layer_norm(x, [x.shape[-1]], self.weight, self.bias, self.eps)


@dataclass(frozen=True)
class LayerCache:
    shape: AttentionShape
    keys: Tensor  # [page x slot, KV head, head size]
    values: Tensor


@dataclass(frozen=True)
class Cache:
    layers: list[LayerCache]

    def discard(self, page: int) -> None:
        """PyTorch can't free a part of a tensor, so the page stays for its next use."""


@dataclass(frozen=True)
class SequenceRows:
    rows: slice
    places: Tensor  # where each of the sequence's slots lies in the cache; the rows' own are last
    visible: Tensor


@dataclass(frozen=True)
class Batch:
    sequences: list[SequenceRows]
    rotation: Tensor | None


class TorchOps:
    def __init__(self, device: str, threads: int) -> None:
        self.description = f"torch ({device}, float32)"
        self._device = torch.device(device)
        self._calls = 0
        self.costs = TorchCosts()
        torch.set_num_threads(threads)

    def progress(self) -> int:
        return self._calls

    def matrix(
        self,
        parts: Sequence[StoredTensor],
        bias: Floats | None = None,
        *,
        gated: bool = False,
        bulk: bool = False,
    ) -> Matrix:
        self._calls += 1
        weight = torch.cat([self.upload(part.floats()).flatten(1) for part in parts])
        return Matrix(weight, None if bias is None else self.upload(bias), gated)

    def norm(self, weight: Floats, bias: Floats | None, eps: float) -> Norm:
        return Norm(self.upload(weight), None if bias is None else self.upload(bias), eps)

    def cache(self, shape: AttentionShape, layers: int, pages: int) -> Cache:
        size = (layers, 2, pages * PAGE_SLOTS, shape.kv_heads, shape.head_size)
        storage = torch.empty(size, device=self._device)
        return Cache([LayerCache(shape, keys, values) for keys, values in storage])

    def buffer(self, rows: int, width: int) -> Tensor:
        return self.empty(rows, width)

    def empty(self, rows: int, width: int) -> Tensor:
        return torch.empty(rows, width, device=self._device)

    def upload(self, values: Floats | Indices) -> Tensor:
        return torch.tensor(values, device=self._device)

    def download(self, tensor: Tensor) -> Floats:
        return tensor.cpu().numpy()

    def rows(self, tensor: Tensor, start: int, stop: int) -> Tensor:
        return tensor[start:stop]

    def reshape(self, tensor: Tensor, width: int) -> Tensor:
        return tensor.view(-1, width)

    def batch(self, layout: BatchLayout) -> Batch:
        sequences = []
        for index, pages in enumerate(layout.page_tables):
            rows = slice(int(layout.first_rows[index]), int(layout.first_rows[index + 1]))
            slots = np.arange(layout.first_slots[index] + rows.stop - rows.start, dtype=np.int32)
            places = self.upload(pages[slots // PAGE_SLOTS] * PAGE_SLOTS + slots % PAGE_SLOTS)
            sequences.append(SequenceRows(rows, places, self.upload(layout.visible[rows])))
        return Batch(sequences, None if layout.rotation is None else self.upload(layout.rotation))

    def copy(self, out: Tensor, source: Tensor, rows: Indices | None = None) -> None:
        out.copy_(source.clone() if rows is None else source[self.upload(rows)])

    def embed(self, out: Tensor, table: Matrix, tokens: Indices) -> None:
        self.copy(out, table.weight, tokens)

    def normalize(self, out: Tensor, x: Tensor, norm: Norm) -> None:
        out.copy_(norm(x))

    def matmul(
        self,
        out: Tensor,
        x: Tensor,
        matrix: Matrix,
        norm: Norm | None = None,
        activation: Activation | None = None,
        accumulate: bool = False,
    ) -> None:
        self._calls += 1
        y = functional.linear(norm(x) if norm else x, matrix.weight, matrix.bias)
        if matrix.gated:
            gate, up = y.chunk(2, dim=-1)
            y = _ACTIVATIONS[activation](gate) * up
        else:
            y = _ACTIVATIONS[activation](y)
        out.copy_(out + y if accumulate else y)

    def replayable(self, calls: Callable[[Batch], None]) -> Callable[[Batch], None]:
        return calls

    def attention(
        self, out: Tensor, qkv: Tensor, cache: LayerCache, batch: Batch, window: int | None = None
    ) -> None:
        shape = cache.shape
        heads = qkv.view(len(qkv), -1, shape.head_size)
        queries, keys, values = heads.tensor_split([shape.heads, shape.heads + shape.kv_heads], 1)
        if batch.rotation is not None:
            queries, keys = _rotate(queries, batch.rotation), _rotate(keys, batch.rotation)
        for sequence in batch.sequences:
            rows, places = sequence.rows, sequence.places
            new_places = places[rows.start - rows.stop :]
            cache.keys[new_places] = keys[rows]
            cache.values[new_places] = values[rows]

            slots = torch.arange(len(places), device=self._device)
            distance = sequence.visible[:, None] - slots
            seen = (distance > 0) & (distance <= (window or len(places)))
            mixed = functional.scaled_dot_product_attention(
                queries[rows].transpose(0, 1),
                cache.keys[places].transpose(0, 1),
                cache.values[places].transpose(0, 1),
                attn_mask=seen,
                enable_gqa=True,
            )
            out[rows] = mixed.transpose(0, 1).flatten(1)


def _rotate(heads: Tensor, rotation: Tensor) -> Tensor:
    cos, sin = rotation[:, None, :].chunk(2, dim=-1)
    first, second = heads.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
