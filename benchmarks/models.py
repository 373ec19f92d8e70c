"""The three models, as GGUF files in one folder."""

from pathlib import Path
from typing import Literal

from benchmarks.full_size.random_gguf import DecoderShape, write_decoder
from skerry.checkpoints.checkpoint import Checkpoint

Model = Literal["text", "image", "wide"]

FILES: dict[Model, str] = {
    "text": "text-q8_0.gguf",
    "image": "image-q8_0.gguf",
    "wide": "wide-q4_k_m.gguf",
}
PROJECTOR = "mmproj-bf16.gguf"
TEXT_ON_THE_HUB = "HuggingFaceTB/SmolLM2-135M-Instruct"

WIDE = DecoderShape(layers=4, vocab_size=49152, context_length=8192)


def open_checkpoint(folder: Path, model: Model) -> Checkpoint:
    return Checkpoint.open(folder / FILES[model], folder / PROJECTOR if model == "image" else None)


def write_wide(folder: Path) -> None:
    """Four Mistral-7B-shaped layers of random weights, with the text model's vocabulary."""
    path = folder / FILES["wide"]
    if not path.exists():
        unfinished = path.with_suffix(".part")
        write_decoder(unfinished, WIDE, "Q4_K_M", tokenizer_from=folder / FILES["text"])
        unfinished.rename(path)
