"""The files of Idefics3 and SmolVLM."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from skerry.checkpoints.config import ModelConfig, TowerConfig, VisionConfig
from skerry.checkpoints.hf_config import (
    Count,
    Positive,
    activation_named,
    nested_text_fields,
    read_text_config,
)
from skerry.checkpoints.json_file import read_json
from skerry.checkpoints.tensor import FileTensor
from skerry.checkpoints.weights import renamed
from skerry.errors import ModelError

_PREFIXES = {
    "model.text_model.": "decoder.",
    "model.vision_model.": "vision.",
    "model.connector.": "connector.",
    "lm_head.": "decoder.lm_head.",
}


class Idefics3Vision(VisionConfig, frozen=True, kw_only=True):
    tile_size: int
    merge: int  # the side of the square of patches that becomes one token
    longest_edge: int | None  # an image is first resized to this; None keeps its size
    split: bool  # tiles and an overview, or the overview alone

    @property
    def tile_patches(self) -> int:
        return (self.tile_size // self.patch_size) ** 2

    @property
    def tile_tokens(self) -> int:
        return self.tile_patches // self.merge**2


class _Tower(Struct):
    hidden_size: Count = 1152
    intermediate_size: Count = 3072
    num_hidden_layers: Count = 12
    num_attention_heads: Count = 16
    image_size: Count = 224
    patch_size: Count = 32
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: Positive = 1e-6


class _VisionModel(Struct):
    vision_config: _Tower = msgspec.field(default_factory=_Tower)
    scale_factor: Count = 2


class _Edge(Struct, frozen=True):
    longest_edge: Count


class _ImageProcessor(Struct):
    do_resize: bool = True
    do_image_splitting: bool = True
    do_rescale: bool = True
    do_normalize: bool = True
    rescale_factor: Positive = 1 / 255
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[Positive, Positive, Positive] = (0.5, 0.5, 0.5)
    size: _Edge = _Edge(1456)
    max_image_size: _Edge = _Edge(364)
    resample: Annotated[int, Meta(ge=0, le=5)] = 1


class _Processor(Struct):
    image_processor: _ImageProcessor | None = None  # where transformers 5 saves it


def read_folder(folder: Path, fields: dict[str, Any]) -> ModelConfig:
    text = read_text_config(folder, nested_text_fields(fields))
    vision = _vision(msgspec.convert(fields, _VisionModel), folder)
    return replace(text, family="idefics3", vision=vision)


def folder_tensors(stored: dict[str, FileTensor], config: ModelConfig) -> dict[str, FileTensor]:
    return renamed(stored, _PREFIXES)


def _vision(model: _VisionModel, folder: Path) -> Idefics3Vision:
    tower = model.vision_config
    images = read_json(folder / "processor_config.json", _Processor, required=False).image_processor
    images = images or read_json(folder / "preprocessor_config.json", _ImageProcessor)
    if images.max_image_size.longest_edge != tower.image_size:
        raise ModelError(
            f"the image processor cuts tiles of {images.max_image_size.longest_edge} pixels, "
            f"but the vision tower takes {tower.image_size}"
        )
    side = tower.image_size // tower.patch_size
    if not side or side % model.scale_factor or tower.hidden_size % tower.num_attention_heads:
        raise ModelError("config.json is inconsistent: the vision tower's sizes don't divide")
    unit = 1 / images.rescale_factor if images.do_rescale else 1.0
    mean = images.image_mean if images.do_normalize else (0.0, 0.0, 0.0)
    std = images.image_std if images.do_normalize else (1.0, 1.0, 1.0)
    return Idefics3Vision(
        tower=TowerConfig(
            width=tower.hidden_size,
            mlp_width=tower.intermediate_size,
            layers=tower.num_hidden_layers,
            heads=tower.num_attention_heads,
            norm_eps=tower.layer_norm_eps,
            activation=activation_named(tower.hidden_act),
        ),
        tile_size=tower.image_size,
        patch_size=tower.patch_size,
        merge=model.scale_factor,
        mean=(mean[0] * unit, mean[1] * unit, mean[2] * unit),
        std=(std[0] * unit, std[1] * unit, std[2] * unit),
        longest_edge=images.size.longest_edge if images.do_resize else None,
        split=images.do_image_splitting,
        resample=images.resample,
    )
