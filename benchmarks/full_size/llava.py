"""LLaVA 1.6 Mistral 7B as the GGUF pair of February 2024, with random weights."""

from collections.abc import Iterator
from pathlib import Path

import gguf
from gguf import GGMLQuantizationType as Kind

from benchmarks.full_size.random_gguf import DecoderShape, RandomTensor, finish, write_decoder

_WIDTH, _MLP_WIDTH, _LAYERS, _HEADS = 1024, 4096, 23, 16
_TILE, _PATCH = 336, 14


def write(folder: Path, layers: int | None = None) -> list[str]:
    """Returns the model's arguments for `skerry serve`. `layers` shortens both networks."""
    model, projector = folder / "mistral-7b-q_5_k.gguf", folder / "mmproj-mistral7b-f16.gguf"
    shape = DecoderShape(layers=layers) if layers else DecoderShape()
    write_decoder(model, shape, "Q5_K_M")
    _write_projector(projector, layers or _LAYERS, shape.width)
    return ["-m", str(model), "--mmproj", str(projector)]


def _write_projector(path: Path, layers: int, text_width: int) -> None:
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_text_encoder", False)
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.has_llava_projector", True)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_string("clip.projector_type", "mlp")
    writer.add_bool("clip.use_gelu", False)
    for key, size in {
        "image_size": _TILE,
        "patch_size": _PATCH,
        "embedding_length": _WIDTH,
        "feed_forward_length": _MLP_WIDTH,
        "projection_dim": 768,
        "attention.head_count": _HEADS,
        "block_count": layers,
    }.items():
        writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-5)
    pinpoints = [336, 672, 672, 336, 672, 672, 1008, 336, 336, 1008]
    writer.add_array("clip.vision.image_grid_pinpoints", pinpoints)
    writer.add_string("clip.vision.image_aspect_ratio", "anyres")
    writer.add_string("clip.vision.mm_patch_merge_type", "spatial_unpad")
    writer.add_string("clip.vision.mm_projector_type", "mlp2x_gelu")
    writer.add_array("clip.vision.image_mean", [0.48145466, 0.4578275, 0.40821073])
    writer.add_array("clip.vision.image_std", [0.26862954, 0.26130258, 0.27577711])
    finish(writer, list(_projector_tensors(layers, text_width)))


def _projector_tensors(layers: int, text_width: int) -> Iterator[RandomTensor]:
    yield from _with_bias("mm.0", text_width, _WIDTH)
    yield from _with_bias("mm.2", text_width, text_width)
    yield RandomTensor("model.image_newline", (text_width,))
    yield RandomTensor("v.class_embd", (_WIDTH,))
    yield RandomTensor("v.patch_embd.weight", (_WIDTH, 3, _PATCH, _PATCH), Kind.F16)
    yield RandomTensor("v.position_embd.weight", ((_TILE // _PATCH) ** 2 + 1, _WIDTH), Kind.F16)
    yield from _with_bias("v.pre_ln", _WIDTH)
    for layer in range(layers):
        for name in ("attn_k", "attn_v", "attn_q", "attn_out"):
            yield from _with_bias(f"v.blk.{layer}.{name}", _WIDTH, _WIDTH)
        yield from _with_bias(f"v.blk.{layer}.ln1", _WIDTH)
        # That month's converter had these two names the wrong way round.
        yield from _with_bias(f"v.blk.{layer}.ffn_down", _MLP_WIDTH, _WIDTH)
        yield from _with_bias(f"v.blk.{layer}.ffn_up", _WIDTH, _MLP_WIDTH)
        yield from _with_bias(f"v.blk.{layer}.ln2", _WIDTH)


def _with_bias(name: str, *shape: int) -> Iterator[RandomTensor]:
    yield RandomTensor(f"{name}.weight", shape, Kind.F16 if len(shape) > 1 else Kind.F32)
    yield RandomTensor(f"{name}.bias", shape[:1])
