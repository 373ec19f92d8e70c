"""A transformers vision tower as a projector file holds it."""

import re

_NAMES = {
    "embeddings.class_embedding": "class_embd",
    "embeddings.patch_embedding": "patch_embd",
    "embeddings.position_embedding": "position_embd",
    "pre_layrnorm": "pre_ln",
    "post_layernorm": "post_ln",
    "encoder.layers": "blk",
    "layer_norm": "ln",
}


def tower_keys(config, mean, std):
    keys = {
        "image_size": config.image_size,
        "patch_size": config.patch_size,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.layer_norm_epsilon": config.layer_norm_eps,
        "image_mean": list(mean),
        "image_std": list(std),
    }
    return {"clip.has_vision_encoder": True} | {f"clip.vision.{k}": v for k, v in keys.items()}


def tower_tensors(tower, *, legacy=False):
    up, down = ("ffn_down", "ffn_up") if legacy else ("ffn_up", "ffn_down")
    tensors = {}
    for name, tensor in tower.state_dict().items():
        for theirs, stored in (_NAMES | {"mlp.fc1": up, "mlp.fc2": down}).items():
            name = name.replace(theirs, stored)
        tensors["v." + re.sub(r"self_attn\.(\w+)_proj", r"attn_\1", name)] = tensor.numpy()
    return tensors
