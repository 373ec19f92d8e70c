"""transformers' config files, with the defaults that its config classes would supply."""

import math
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from skerry.backends.ops import Activation
from skerry.checkpoints.config import DecoderConfig, ModelConfig, RopeConfig, VisionConfig
from skerry.checkpoints.json_file import read_json
from skerry.errors import ModelError
from skerry.request import Sampling

Count = Annotated[int, Meta(gt=0, lt=2**31)]
Positive = Annotated[float, Meta(gt=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]

_DECODER_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"intermediate_size": 11008, "max_position_embeddings": 2048},
    "mistral": {
        "intermediate_size": 14336,
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": {
        "intermediate_size": 22016,
        "max_position_embeddings": 32768,
        "num_key_value_heads": 32,
        "sliding_window": 4096,
        "vocab_size": 151936,
    },
}
_VISION_TYPES = ("idefics3", "smolvlm")
_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


class _Rope(Struct):
    rope_type: str | None = None
    type: str | None = None  # the older spelling
    rope_theta: Positive | None = None
    partial_rotary_factor: float = 1.0
    factor: Positive | None = None
    original_max_position_embeddings: Count | None = None
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    beta_slow: Positive | None = None
    beta_fast: Positive | None = None
    truncate: bool = True
    attention_factor: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None


class _Decoder(Struct):
    model_type: str
    intermediate_size: Count
    max_position_embeddings: Count
    vocab_size: Count = 32000
    hidden_size: Count = 4096
    num_hidden_layers: Annotated[int, Meta(gt=0, le=4096)] = 32
    num_attention_heads: Count = 32
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    hidden_act: str = "silu"
    rms_norm_eps: Positive = 1e-6
    rope_theta: Positive = 10000.0
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None
    sliding_window: Count | None = None
    use_sliding_window: bool = False
    max_window_layers: int = 28
    layer_types: list[str] | None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    eos_token_id: int | list[int] | None = None


class _Tower(Struct):
    hidden_size: Count = 1152
    intermediate_size: Count = 3072
    num_hidden_layers: Count = 12
    num_attention_heads: Count = 16
    image_size: Count = 224
    patch_size: Count = 32
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: Positive = 1e-6


class _Model(Struct):
    model_type: str
    quantization_config: dict[str, Any] | None = None
    text_config: dict[str, Any] | None = None
    tie_word_embeddings: bool | UnsetType = UNSET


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


class _Generation(Struct):
    eos_token_id: int | list[int] | None = None
    do_sample: bool | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_p: Fraction | None = None
    top_k: Annotated[int, Meta(ge=0)] | None = None
    min_p: Fraction | None = None
    repetition_penalty: Positive | None = None


def read_config(folder: Path) -> ModelConfig:
    path = folder / "config.json"
    fields = read_json(path, dict[str, Any])
    try:
        model = msgspec.convert(fields, _Model)
        text = _text_fields(model, fields)
        has_vision = model.model_type in _VISION_TYPES
        vision = _vision(msgspec.convert(fields, _VisionModel), folder) if has_vision else None
    except msgspec.ValidationError as error:
        raise ModelError(f"{path} is damaged: {error}") from None
    generation = read_json(folder / "generation_config.json", _Generation, required=False)
    stop_tokens = _ids(generation.eos_token_id) or _ids(text.eos_token_id)
    return ModelConfig(
        family="idefics3" if has_vision else "llama",
        decoder=_decoder(text),
        vision=vision,
        stop_tokens=tuple(token for token in stop_tokens if 0 <= token < text.vocab_size),
        sampling=_sampling(generation),
    )


def _text_fields(model: _Model, fields: dict[str, Any]) -> _Decoder:
    if model.quantization_config:
        method = model.quantization_config.get("quant_method", "an unknown method")
        raise ModelError(f"weights quantised with {method} are not supported: use the originals")
    if model.model_type in _VISION_TYPES:
        fields = {"model_type": "llama", **(model.text_config or {})}
        if model.tie_word_embeddings is not UNSET:
            fields["tie_word_embeddings"] = model.tie_word_embeddings
    defaults = _DECODER_DEFAULTS.get(str(fields["model_type"]))
    if defaults is None:
        supported = ", ".join([*_DECODER_DEFAULTS, *_VISION_TYPES])
        raise ModelError(
            f"model type {fields['model_type']!r} is not supported (these are: {supported})"
        )
    return msgspec.convert(defaults | fields, _Decoder)


def _decoder(text: _Decoder) -> DecoderConfig:
    heads = text.num_attention_heads
    kv_heads = text.num_key_value_heads or heads
    head_size = text.head_dim or text.hidden_size // heads
    if heads % kv_heads or head_size % 2 or not head_size:
        raise ModelError(
            f"config.json is inconsistent: {heads} heads of size {head_size}, {kv_heads} KV heads"
        )
    rope, context_length = _rope(text)
    llama = text.model_type == "llama"
    return DecoderConfig(
        vocab_size=text.vocab_size,
        width=text.hidden_size,
        mlp_width=text.intermediate_size,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        windows=_windows(text),
        norm_eps=text.rms_norm_eps,
        activation=_activation(text.hidden_act),
        rope=rope,
        context_length=context_length,
        tied_embeddings=text.tie_word_embeddings,
        qkv_bias=text.model_type == "qwen2" or (llama and text.attention_bias),
        output_bias=llama and text.attention_bias,
        mlp_bias=llama and text.mlp_bias,
    )


def _windows(text: _Decoder) -> tuple[int | None, ...]:
    layers = range(text.num_hidden_layers)
    if text.model_type == "qwen2" and text.use_sliding_window:
        slides = [layer >= text.max_window_layers for layer in layers]
        if text.layer_types:
            slides = [kind == "sliding_attention" for kind in text.layer_types]
    else:
        slides = [text.model_type == "mistral" for _ in layers]
    return tuple(text.sliding_window if sliding else None for sliding in slides)


def _rope(text: _Decoder) -> tuple[RopeConfig, int]:
    """The rotation, and the context length that it reaches."""
    rope = text.rope_scaling or text.rope_parameters or _Rope()
    kind = rope.rope_type or rope.type or "default"
    theta = rope.rope_theta or text.rope_theta
    context = text.max_position_embeddings
    original = rope.original_max_position_embeddings or context
    factor = rope.factor or context / original
    if rope.partial_rotary_factor != 1:
        raise ModelError("RoPE on a part of each head (partial_rotary_factor) is not supported")
    match kind:
        # Dynamic scaling starts only past the model's context length, where no request goes.
        case "default" | "dynamic":
            return RopeConfig(theta=theta), context
        case "linear":
            return RopeConfig(theta=theta, scaling="linear", factor=factor), context
        case "llama3":
            return RopeConfig(
                theta=theta,
                scaling="llama3",
                factor=factor,
                original_context=original,
                slow_turns=rope.low_freq_factor,
                fast_turns=rope.high_freq_factor,
            ), context
        case "yarn":
            return RopeConfig(
                theta=theta,
                scaling="yarn",
                factor=factor,
                original_context=original,
                slow_turns=rope.beta_slow or 1.0,
                fast_turns=rope.beta_fast or 32.0,
                whole_pairs=rope.truncate,
                amplitude=rope.attention_factor or _yarn_amplitude(rope, factor),
            ), max(context, int(original * factor))
    raise ModelError(f"RoPE scaling {kind!r} is not supported")


def _yarn_amplitude(rope: _Rope, factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1.0))
    if rope.mscale and rope.mscale_all_dim:
        return (1 + growth * rope.mscale) / (1 + growth * rope.mscale_all_dim)
    return 1 + growth


def _vision(model: _VisionModel, folder: Path) -> VisionConfig:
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
    return VisionConfig(
        width=tower.hidden_size,
        mlp_width=tower.intermediate_size,
        layers=tower.num_hidden_layers,
        heads=tower.num_attention_heads,
        tile_size=tower.image_size,
        patch_size=tower.patch_size,
        norm_eps=tower.layer_norm_eps,
        activation=_activation(tower.hidden_act),
        merge=model.scale_factor,
        mean=(mean[0] * unit, mean[1] * unit, mean[2] * unit),
        std=(std[0] * unit, std[1] * unit, std[2] * unit),
        longest_edge=images.size.longest_edge if images.do_resize else None,
        split=images.do_image_splitting,
        resample=images.resample,
    )


def _activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise ModelError(f"activation {name!r} is not supported")
    return _ACTIVATIONS[name]


def _ids(value: int | list[int] | None) -> list[int]:
    return [value] if isinstance(value, int) else value or []


def _sampling(generation: _Generation) -> Sampling:
    """Temperature stays None for a checkpoint that does not ask for sampling."""
    temperature = generation.temperature
    if generation.do_sample is False:
        temperature = None
    elif generation.do_sample and temperature is None:
        temperature = 1.0
    return Sampling(
        temperature=temperature,
        top_p=generation.top_p,
        top_k=generation.top_k,
        min_p=generation.min_p,
        repetition_penalty=generation.repetition_penalty,
    )
