"""A small random MiniCPM-o 2.6 in the real file layout.

transformers has no such model, so it is composed of parts that transformers and PyTorch do have.
"""

import itertools
import json
import re
from typing import NamedTuple

import gguf
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from torch import nn
from transformers.models.idefics2.modeling_idefics2 import Idefics2VisionTransformer
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from support import gguf_files

IMAGE_MARKER, AUDIO_MARKER = "(<image>./</image>)", "(<audio>./</audio>)"
SYSTEM_TEXT = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."
TEMPLATE = (
    "{% if messages[0].role != 'system' %}"
    f"{{{{ '<|im_start|>system\\n{SYSTEM_TEXT}<|im_end|>\\n' }}}}"
    "{% endif %}"
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

# As in Qwen2's vocabulary, <unk> is one of the ordinary tokens, and special besides.
MERGES = [("Ċ", "Ċ"), ("Ġ", "i"), ("Ġi", "s"), ("Ġ", "W"), ("e", "r"), ("Ġ", "("), (".", "Ċ")]
ORDINARY = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES), "<unk>"]
SPECIAL = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *("<image>", "</image>", "<slice>", "</slice>", "<image_id>", "</image_id>"),
    *("<|audio_start|>", "<|audio|>", "<|audio_end|>"),
    *("<|spk_bos|>", "<|spk|>", "<|spk_eos|>", "<|tts_bos|>", "<|tts_eos|>"),
]
IDS = {token: index for index, token in enumerate(ORDINARY + SPECIAL)}
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

WIDTH, QUERIES = 256, 64  # the resampler's heads are 128 wide
DECODER = {
    "vocab_size": len(IDS),
    "hidden_size": WIDTH,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "sliding_window": 131072,
    "use_sliding_window": False,
    "tie_word_embeddings": False,
    "bos_token_id": IDS["<|endoftext|>"],
    "eos_token_id": IDS["<|im_end|>"],
}
VISION = {
    "hidden_size": 48,
    "intermediate_size": 86,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 980,
    "patch_size": 14,
}
AUDIO = {
    "d_model": 48,
    "encoder_ffn_dim": 192,
    "encoder_layers": 2,
    "encoder_attention_heads": 3,
    "num_mel_bins": 80,
    "max_source_positions": 1500,
}
CONFIG = {
    "architectures": ["MiniCPMO"],
    "model_type": "minicpmo",
    "version": 2.6,
    "auto_map": {"AutoModel": "modeling_minicpmo.MiniCPMO"},
    **DECODER,
    "vision_config": {"model_type": "siglip_vision_model", **VISION},
    "drop_vision_last_layer": False,
    "image_size": 448,
    "patch_size": 14,
    "query_num": QUERIES,
    "use_image_id": True,
    "slice_mode": True,
    "slice_config": {"model_type": "minicpmv", "max_slice_nums": 9},
    "audio_config": {"model_type": "whisper", **AUDIO},
    "audio_pool_step": 2,
    "audio_chunk_length": 1.0,
    "chunk_input": True,
    "tts_config": {"model_type": "conditional_chattts", "llm_dim": WIDTH},
}
PREPROCESSOR = {
    "image_processor_type": "MiniCPMVImageProcessor",
    "processor_class": "MiniCPMOProcessor",
    "version": 2.6,
    "max_slice_nums": 9,
    "scale_resolution": 448,
    "patch_size": 14,
    "use_image_id": True,
    "image_feature_size": QUERIES,
    "slice_mode": True,
    "norm_mean": [0.5, 0.5, 0.5],
    "norm_std": [0.5, 0.5, 0.5],
}


class Cut(NamedTuple):
    """How the reference's image processor cuts an image of some size."""

    overview: tuple
    grid: tuple = (0, 0)  # columns and rows
    slice: tuple = (0, 0)
    tokens: int = 69

    def pieces(self, image):
        (columns, rows), (width, height) = self.grid, self.slice
        pieces = [image.resize(self.overview, Image.Resampling.BICUBIC)]
        if rows:
            canvas = image.resize((columns * width, rows * height), Image.Resampling.BICUBIC)
            for row, column in itertools.product(range(rows), range(columns)):
                left, top = column * width, row * height
                pieces.append(canvas.crop((left, top, left + width, top + height)))
        return pieces

    def text(self, number=0):
        (columns, rows), unknowns = self.grid, "<unk>" * QUERIES
        slices = "\n".join([f"<slice>{unknowns}</slice>" * columns] * rows)
        return f"<image_id>{number}</image_id><image>{unknowns}</image>{slices}"


CUTS = {
    (224, 224): Cut((448, 448)),
    (448, 448): Cut((448, 448)),
    (600, 300): Cut((630, 322)),
    (449, 449): Cut((448, 448), (1, 2), (630, 322), 202),
    (640, 480): Cut((518, 392), (2, 1), (364, 546), 201),
    (800, 600): Cut((518, 392), (2, 2), (518, 392), 334),
    (1024, 1024): Cut((448, 448), (3, 2), (364, 546), 466),
    (1920, 1080): Cut((602, 336), (4, 2), (420, 476), 598),
    (4032, 3024): Cut((518, 392), (3, 3), (518, 392), 665),
    (3000, 200): Cut((1722, 112), (4, 1), (868, 224), 333),
}


def chat_ids(*turns):
    """The prompt for turns of the user and the assistant in alternation, as strings."""
    roles = zip(itertools.cycle(["user", "assistant"]), turns, strict=False)
    text = "".join(
        f"<|im_start|>{role}\n{content}<|im_end|>\n"
        for role, content in [("system", SYSTEM_TEXT), *roles]
    )
    return tokenizer().encode(f"{text}<|im_start|>assistant\n").ids


class Resampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Parameter(torch.empty(QUERIES, WIDTH))
        self.proj = nn.Parameter(torch.empty(WIDTH, WIDTH))
        self.kv_proj = nn.Linear(VISION["hidden_size"], WIDTH, bias=False)
        self.attn = nn.MultiheadAttention(WIDTH, WIDTH // 128)
        self.ln_q, self.ln_kv, self.ln_post = (nn.LayerNorm(WIDTH, eps=1e-6) for _ in range(3))

    def forward(self, features, rows, columns):
        speeds = 10000 ** -(torch.arange(WIDTH // 4) / (WIDTH // 4))
        row, column = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T
        across, down = torch.outer(column, speeds), torch.outer(row, speeds)
        places = torch.cat([across.sin(), across.cos(), down.sin(), down.cos()], dim=1)
        x = self.ln_kv(self.kv_proj(features))
        attended, _ = self.attn(self.ln_q(self.query), x + places, x)
        return self.ln_post(attended) @ self.proj


class MiniCpmO(nn.Module):
    """Its state dict has the real checkpoint's names."""

    def __init__(self):
        super().__init__()
        self.llm = transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**DECODER))
        self.vpm = Idefics2VisionTransformer(transformers.Idefics2VisionConfig(**VISION))
        self.resampler = Resampler()
        self.apm = WhisperEncoder(transformers.WhisperConfig(**AUDIO))
        self.audio_projection_layer = nn.ModuleDict(
            {"linear1": nn.Linear(AUDIO["d_model"], WIDTH), "linear2": nn.Linear(WIDTH, WIDTH)}
        )
        self.tts = nn.ModuleDict({"emb_text": nn.Embedding(5, 8)})

    @torch.no_grad()
    def see(self, piece):
        """The decoder's input for one piece of an image, given as a Pillow image."""
        pixels = torch.frombuffer(bytearray(piece.tobytes()), dtype=torch.uint8)
        values = (pixels.view(1, piece.height, piece.width, 3) / 255 - 0.5) / 0.5
        features = self.vpm(values.permute(0, 3, 1, 2)).last_hidden_state[0]
        return self.resampler(features, piece.height // 14, piece.width // 14)

    @torch.no_grad()
    def logits(self, tokens, media=()):
        """At every position. The rows of the tensors in `media` replace <unk>, in order."""
        tokens = torch.tensor(tokens)
        embeddings = self.llm.get_input_embeddings()(tokens)
        if media:
            embeddings[tokens == IDS["<unk>"]] = torch.cat(list(media))
        return self.llm(inputs_embeds=embeddings[None]).logits[0].numpy()


def random_model():
    """Every weight is one that bf16 holds exactly, so the model equals its files."""
    model = MiniCpmO().eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim > 1:
            noise /= parameter[0].numel() ** 0.5
        else:
            noise = noise * 0.3 + name.endswith("weight")
        parameter.copy_(noise.bfloat16())
    # Attention that is nearly even would hide a patch in the wrong place.
    model.resampler.attn.in_proj_weight[:WIDTH] *= 4
    model.vpm.embeddings.position_embedding.weight *= 4
    return model


def tokenizer():
    vocabulary = {token: IDS[token] for token in ORDINARY}
    made = Tokenizer(models.BPE(vocabulary, MERGES))
    made.normalizer = normalizers.NFC()
    made.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    made.post_processor = processors.ByteLevel(trim_offsets=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["<unk>", *SPECIAL])
    return made


def save(model, folder):
    """Two shards in bf16. The folder names Python classes that it lacks: none is ever run."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    shards = {
        name: f"model-0000{1 if name.startswith('llm.') else 2}-of-00002.safetensors"
        for name in tensors
    }
    for shard in set(shards.values()):
        save_file({name: tensors[name] for name in shards if shards[name] == shard}, folder / shard)
    tokenizer().save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "MiniCPMOTokenizerFast",
        "auto_map": {"AutoTokenizer": [None, "tokenization_minicpmo_fast.MiniCPMOTokenizerFast"]},
        "added_tokens_decoder": {
            IDS[token]: {"content": token, "special": True} for token in ["<unk>", *SPECIAL]
        },
        "add_bos_token": False,
        "bos_token": "<|im_start|>",
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "unk_token": "<unk>",
        "chat_template": TEMPLATE,
    }
    for name, fields in {
        "config.json": CONFIG,
        "preprocessor_config.json": PREPROCESSOR,
        "tokenizer_config.json": settings,
        "model.safetensors.index.json": {"weight_map": shards},
    }.items():
        (folder / name).write_text(json.dumps(fields))
    return folder


def save_decoder_gguf(model, path, kind="f32", keys=()):
    """As the published file does, it names a BOS and does not say whether to add it."""
    ordinary, control = int(gguf.TokenType.NORMAL), int(gguf.TokenType.CONTROL)
    vocabulary = {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": list(IDS),
        "merges": [" ".join(pair) for pair in MERGES],
        "token_type": [control if each in ("<unk>", *SPECIAL) else ordinary for each in IDS],
        "bos_token_id": IDS["<|im_start|>"],
        "eos_token_id": IDS["<|im_end|>"],
        "unknown_token_id": IDS["<unk>"],
        "padding_token_id": 0,
    }
    vocabulary = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    return gguf_files.write_decoder(path, model.llm, vocabulary, kind, TEMPLATE, keys)


def save_projector_gguf(model, path, kind="f32", keys=()):
    """With the keys and names of llama.cpp's converter for MiniCPM, as of January 2025."""
    keys = {
        "clip.has_text_encoder": False,
        "clip.has_vision_encoder": True,
        "clip.has_minicpmv_projector": True,
        "clip.projector_type": "resampler",
        "clip.minicpmv_version": (4, gguf.GGUFValueType.INT32),
        "clip.vision.image_size": 448,
        "clip.vision.patch_size": 14,
        "clip.vision.embedding_length": VISION["hidden_size"],
        "clip.vision.feed_forward_length": VISION["intermediate_size"],
        "clip.vision.projection_dim": 0,
        "clip.vision.attention.head_count": VISION["num_attention_heads"],
        "clip.vision.attention.layer_norm_epsilon": 1e-6,
        "clip.vision.block_count": VISION["num_hidden_layers"],
        "clip.vision.image_mean": [0.5, 0.5, 0.5],
        "clip.vision.image_std": [0.5, 0.5, 0.5],
        "clip.use_gelu": True,
    } | dict(keys)
    resampler = model.resampler.state_dict()
    resampler["proj.weight"] = resampler.pop("proj").T
    resampler["pos_embed_k"] = torch.zeros(4900, WIDTH)
    for end in ("weight", "bias"):
        thirds = resampler.pop(f"attn.in_proj_{end}").chunk(3)
        resampler |= {f"attn.{name}.{end}": part for name, part in zip("qkv", thirds, strict=True)}
    tensors = {f"resampler.{name}": tensor for name, tensor in resampler.items()}
    tensors |= {f"v.{name}": tensor for name, tensor in model.vpm.state_dict().items()}
    shorter = {
        **{"encoder.layers": "blk", "embeddings.": "", "embedding": "embd", "_proj": ""},
        **{"self_attn.": "attn_", "layer_norm": "ln", "layernorm": "ln"},
        **{"mlp.fc1": "ffn_down", "mlp.fc2": "ffn_up"},
    }
    stored = {
        re.sub("|".join(shorter), lambda part: shorter[part[0]], name): tensor.numpy()
        for name, tensor in tensors.items()
    }
    return gguf_files.write(path, "clip", keys, stored, kind)
