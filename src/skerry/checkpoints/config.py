"""What a model is, whichever file format described it."""

from typing import Literal

from msgspec import Struct

from skerry.backends.ops import Activation
from skerry.request import Sampling


class RopeConfig(Struct, frozen=True, kw_only=True):
    theta: float
    scaling: Literal["default", "linear", "llama3", "yarn"] = "default"
    factor: float = 1.0
    original_context: int = 0
    # Pairs that turn fewer than `slow_turns` times in the original context are slowed by
    # `factor`; those that turn more than `fast_turns` times are left alone.
    slow_turns: float = 0.0
    fast_turns: float = 0.0
    whole_pairs: bool = True  # YaRN's ramp starts and ends on whole pairs
    amplitude: float = 1.0


class DecoderConfig(Struct, frozen=True, kw_only=True):
    vocab_size: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_size: int
    windows: tuple[int | None, ...]  # each layer's sliding window; None attends to everything
    norm_eps: float
    activation: Activation
    rope: RopeConfig
    context_length: int
    tied_embeddings: bool
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool


class VisionConfig(Struct, frozen=True, kw_only=True):
    width: int
    mlp_width: int
    layers: int
    heads: int
    tile_size: int
    patch_size: int
    norm_eps: float
    activation: Activation
    merge: int  # the side of the square of patches that becomes one token
    mean: tuple[float, float, float]  # on the scale of 8-bit pixels
    std: tuple[float, float, float]
    longest_edge: int | None  # an image is first resized to this; None keeps its size
    split: bool  # tiles and an overview, or the overview alone
    resample: int  # a Pillow filter

    @property
    def tile_patches(self) -> int:
        return (self.tile_size // self.patch_size) ** 2

    @property
    def tile_tokens(self) -> int:
        return self.tile_patches // self.merge**2


class ModelConfig(Struct, frozen=True, kw_only=True):
    family: Literal["llama", "idefics3"]
    decoder: DecoderConfig
    vision: VisionConfig | None
    stop_tokens: tuple[int, ...]
    sampling: Sampling  # the checkpoint's own defaults
