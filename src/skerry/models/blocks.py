"""Loading the pieces that networks are made of."""

import numpy as np

from skerry.backends.ops import Matrix, Norm, Ops
from skerry.checkpoints.weights import Weights


def load_linear(
    ops: Ops,
    weights: Weights,
    outputs: dict[str, int],
    inputs: int,
    *,
    bias: bool = False,
    gated: bool = False,
) -> Matrix:
    """Linear layers that read the same input, as one matrix. `outputs` has each one's width."""
    parts = [weights.take(f"{name}.weight", width, inputs) for name, width in outputs.items()]
    if not bias:
        return ops.matrix(parts, gated=gated)
    biases = [weights.take(f"{name}.bias", width).floats() for name, width in outputs.items()]
    return ops.matrix(parts, np.concatenate(biases), gated=gated)


def load_rms_norm(ops: Ops, weights: Weights, name: str, width: int, eps: float) -> Norm:
    return ops.norm(weights.take(f"{name}.weight", width).floats(), None, eps)


def load_layer_norm(ops: Ops, weights: Weights, name: str, width: int, eps: float) -> Norm:
    weight, bias = (weights.take(f"{name}.{part}", width).floats() for part in ("weight", "bias"))
    return ops.norm(weight, bias, eps)
