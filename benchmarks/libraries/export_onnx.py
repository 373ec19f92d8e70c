"""A script for the libraries' environment, which exports a model with GenAI's model builder.

Its arguments are a checkpoint's folder, a precision, and the folder to write. Where the checkpoint
is only a config.json, its weights are made up.
"""

import importlib
import sys
import tempfile
from pathlib import Path

# Blocks of 32 and activations in 8 bits, as in Skerry.
_OPTIONS = ["block_size=32", "accuracy_level=4"]


def main() -> None:
    source, precision, out = sys.argv[1:]
    if not any(Path(source).glob("*.safetensors")):
        _make_up_weights(source)
    builder = importlib.import_module("onnxruntime_genai.models.builder")
    with tempfile.TemporaryDirectory() as cache:
        arguments = (None, source, out, precision, "cpu", cache)
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, _OPTIONS))


def _make_up_weights(folder: str) -> None:
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    pool = (torch.randn(1_000_003) * config.hidden_size**-0.5).bfloat16()
    for weight in model.to_empty(device="cpu").parameters():
        for run in weight.data.view(-1).split(len(pool)):
            run.copy_(pool[: len(run)] if weight.dim() > 1 else 1)
    model.save_pretrained(folder)


if __name__ == "__main__":
    main()
