"""A small random MiniCPM-o 2.6 in the real file layout.

transformers has no such model, so it is composed of parts that transformers and PyTorch do have.
"""

import json

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from torch import nn
from transformers.models.idefics2.modeling_idefics2 import Idefics2VisionTransformer
from transformers.models.whisper.modeling_whisper import WhisperEncoder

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
