"""Small random checkpoints in the real file layouts, saved by transformers."""

import json

import torch
import transformers

VOCAB = 301
# No size is a power of two, and none divides by the kernels' blocks.
DECODER = {
    "vocab_size": VOCAB,
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "pad_token_id": 0,
}
TILE, TILE_TOKENS, IMAGE_TOKEN = 84, 9, VOCAB - 1


def text_model(family, **fields):
    config = transformers.AutoConfig.for_model(family, **DECODER | fields)
    return randomised(transformers.AutoModelForCausalLM.from_config(config))


def vision_model(family="idefics3"):
    config = transformers.AutoConfig.for_model(
        family,
        text_config={"model_type": "llama", **DECODER},
        vision_config={
            "hidden_size": 60,
            "intermediate_size": 86,
            "num_hidden_layers": 2,
            "num_attention_heads": 3,
            "image_size": TILE,
            "patch_size": 14,
        },
        scale_factor=2,
        image_token_id=IMAGE_TOKEN,
        pad_token_id=0,
    )
    return randomised(transformers.AutoModelForImageTextToText.from_config(config))


def save(model, folder, dtype=torch.float32, **options):
    """Afterwards the model holds, in float32, exactly what the files do."""
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    model.to(dtype).save_pretrained(folder, **options)
    model.float()
    for name, buffer in model.named_buffers():
        buffer.copy_(buffers[name])
    if hasattr(model.config, "vision_config"):
        settings = {
            "max_image_size": {"longest_edge": TILE},
            "size": {"longest_edge": 2 * TILE},
            "image_mean": [0.4, 0.5, 0.6],
            "image_std": [0.2, 0.3, 0.25],
        }
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def edit_json(path, **changes):
    """A value of ... removes its key."""
    fields = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in fields.items() if value is not ...}))


def randomised(model):
    """transformers starts norms at one and biases at zero, which would hide a missing one."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if parameter.ndim > 1:
                parameter.copy_(noise / parameter[0].numel() ** 0.5)
            else:
                parameter.copy_(noise * 0.3 + name.endswith("weight"))
    return model.eval()
