"""A narrow random LLaVA 1.6 of the real geometry, in transformers and in each file layout."""

import json
from functools import cache

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, processors
from transformers.tokenization_utils_base import generate_merges

from support import gguf_files, projectors, tiny

PIECES = 360
IMAGE_TOKEN = PIECES  # which a GGUF file of February 2024 does not have
OPTIONAL_KEYS = {
    "clip.vision.image_grid_pinpoints": [336, 672, 672, 336, 672, 672, 1008, 336, 336, 1008],
    "clip.vision.image_crop_resolution": 224,
    "clip.vision.image_split_resolution": 224,
    "clip.vision.image_aspect_ratio": "anyres",
    "clip.vision.mm_patch_merge_type": "spatial_unpad",
    "clip.vision.mm_projector_type": "mlp2x_gelu",
}
TOKENS_BY_SIZE = {
    (224, 224): 1176,
    (336, 336): 1176,
    (500, 300): 1560,
    (640, 480): 2340,
    (672, 672): 2928,
    (1024, 1024): 2928,
    (1920, 1080): 1948,
    (1080, 1920): 1968,
    (1000, 300): 2182,
}
# Like the published one, it takes only typed parts.
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'user' %}[INST] "
    "{% for part in m.content if part.type == 'image' %}<image>{{ '\n' }}{% endfor %}"
    "{% for part in m.content if part.type == 'text' %}{{ part.text }}{% endfor %} [/INST]"
    "{% elif m.role == 'system' %}{{ '<<SYS>>\n' + m.content[0].text + '\n<</SYS>>\n\n' }}"
    "{% else %}{{ ' ' + m.content[0].text + '</s> ' }}{% endif %}{% endfor %}"
)
_PUBLISHED_PREFIXES = {
    "model.language_model.": "language_model.model.",
    "lm_head.": "language_model.lm_head.",
    "model.vision_tower.": "vision_tower.vision_model.",
    "model.": "",
}


@cache
def model():
    return random_model()


def random_model(width=64, **fields):
    """Its weights are exact in f16."""
    text = {
        "model_type": "mistral",
        "vocab_size": PIECES + 24,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
        "sliding_window": None,
    }
    vision = {
        "model_type": "clip_vision_model",
        "hidden_size": 24,
        "intermediate_size": 40,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "image_size": 336,
        "patch_size": 14,
    }
    config = transformers.LlavaNextConfig(
        text_config=text, vision_config=vision, image_token_index=IMAGE_TOKEN, **fields
    )
    llava = tiny.randomised(transformers.LlavaNextForConditionalGeneration(config))
    llava.requires_grad_(False)
    for parameter in llava.parameters():
        parameter.copy_(parameter.half())
    return llava


@cache
def processor():
    images = transformers.LlavaNextImageProcessorPil(
        size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336}
    )
    return transformers.LlavaNextProcessor(
        images,
        _tokenizer(),
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
    )


def write_folder(folder, llava=None, *, published=True):
    """As on the Hub, without the fields that equal a default, or else from transformers' state."""
    llava = llava or model()
    processor().tokenizer.save_pretrained(folder)
    llava.config.save_pretrained(folder)
    state = llava.state_dict()
    images = processor().image_processor.to_dict()
    if published:
        state = {_published(name): tensor.half() for name, tensor in state.items()}
        config = json.loads((folder / "config.json").read_text())
        text, vision = config["text_config"], config["vision_config"]
        for name in ("hidden_act", "head_dim", "eos_token_id", "rope_parameters"):
            del text[name]
        del vision["hidden_act"], vision["layer_norm_eps"]
        text["rope_theta"] = 1e6
        _write_json(folder / "config.json", config)
        _write_json(folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": 2})
        _write_json(folder / "preprocessor_config.json", images)
        _write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    else:
        _write_json(folder / "processor_config.json", {"image_processor": images})
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    save_file(state, folder / "model.safetensors")
    return folder


def write_legacy_pair(folder, llava=None, template=None):
    """As published in February 2024."""
    llava = llava or model()
    return (
        write_decoder(folder / "mistral-7b-q_5_k.gguf", llava, template=template),
        write_projector(folder / "mmproj-mistral7b-f16.gguf", llava),
    )


def write_current_pair(folder, llava=None):
    """The tokenizer has `<image>`, and the template is Mistral's own, which takes only strings."""
    llava = llava or model()
    return (
        write_decoder(folder / "model.gguf", llava, "<image>", template=gguf_files.MISTRAL),
        write_projector(folder / "mmproj.gguf", llava, legacy=False),
    )


def write_decoder(path, llava, *specials, template=None):
    size = llava.config.text_config.vocab_size if specials else PIECES
    config = transformers.MistralConfig(**llava.config.text_config.to_dict() | {"vocab_size": size})
    state = decoder_state(llava)
    for name in ("embed_tokens.weight", "lm_head.weight"):
        state[name] = state[name][:size]
    vocabulary = gguf_files.sentencepiece_vocabulary(*specials, size=PIECES)
    return gguf_files.write_decoder(path, (config, state), vocabulary, "f16", template)


def decoder_state(llava):
    return llava.model.language_model.state_dict() | {"lm_head.weight": llava.lm_head.weight}


def write_projector(path, llava=None, *, legacy=True, keys=(), tensors=()):
    """`keys` and `tensors` add, replace, or with ... remove."""
    llava = llava or model()
    config, images = llava.config.vision_config, processor().image_processor
    stored = projectors.tower_tensors(llava.model.vision_tower, legacy=legacy)
    for name, tensor in llava.model.multi_modal_projector.state_dict().items():
        stored[name.replace("linear_1", "mm.0").replace("linear_2", "mm.2")] = tensor.numpy()
    stored["model.image_newline" if legacy else "v.image_newline"] = llava.model.image_newline
    last = config.num_hidden_layers - 1
    fields = projectors.tower_keys(config, images.image_mean, images.image_std) | OPTIONAL_KEYS
    if legacy:
        dropped = (f"v.blk.{last}.", "v.post_ln.")
        stored = {name: each for name, each in stored.items() if not name.startswith(dropped)}
        fields |= {
            "clip.has_text_encoder": False,
            "clip.has_llava_projector": True,
            "clip.projector_type": "mlp",
            "clip.use_gelu": False,
            "clip.vision.block_count": last,
            "clip.vision.projection_dim": 768,
        }
    else:
        fields |= {
            "general.type": "mmproj",
            "clip.vision.projector_type": "mlp",
            "clip.vision.feature_layer": [last],
            "clip.vision.projection_dim": llava.config.text_config.hidden_size,
        }
    stored = {name: each for name, each in (stored | dict(tensors)).items() if each is not ...}
    return gguf_files.write(path, "clip", fields | dict(keys), stored, "f16")


def logits(llava, inputs, answer):
    """Before each token of the answer."""
    tokens = torch.cat([inputs.input_ids, torch.tensor([answer[:-1]])], dim=1)
    pixels = {name: inputs[name] for name in ("pixel_values", "image_sizes") if name in inputs}
    return llava(tokens, **pixels, logits_to_keep=len(answer)).logits[0].numpy()


def _tokenizer():
    """Of the older kind, as the real one is: text after a special token starts with a space."""
    pieces = gguf_files.sentencepiece_model(PIECES)
    ids = {pieces.id_to_piece(token): token for token in range(PIECES)}
    merges = generate_merges(ids, {piece: pieces.get_score(token) for piece, token in ids.items()})
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<image>", "<pad>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )


def _published(name):
    prefix = next(each for each in _PUBLISHED_PREFIXES if name.startswith(each))
    return _PUBLISHED_PREFIXES[prefix] + name.removeprefix(prefix)


def _write_json(path, fields):
    path.write_text(json.dumps(fields))
