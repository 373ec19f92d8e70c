"""Tensors in memory that the backends can load as if from a file."""

import numpy as np
import torch

TORCH_TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


class MemoryTensor:
    def __init__(self, values, dtype="f32"):
        self._tensor = torch.as_tensor(values).to(TORCH_TYPES[dtype]).contiguous()
        self.shape = tuple(self._tensor.shape)
        self.dtype = dtype

    def read_rows(self, start, stop):
        return self._tensor[start:stop].flatten(1).view(torch.uint8).numpy()

    def floats(self):
        return self._tensor.float().numpy()


def normal(rng, *shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(np.float32)
