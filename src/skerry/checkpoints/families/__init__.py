"""How the files of each family that reads more than text are laid out: a module a family.

Skerry's names for tensors are transformers' own, under the prefixes `decoder.`, `vision.`,
`connector.`, `audio.` and `audio_connector.`.
"""

import importlib
from pathlib import Path
from typing import Any, Protocol, cast

from skerry.checkpoints.config import ModelConfig
from skerry.checkpoints.gguf.header import GgufFile
from skerry.checkpoints.tensor import FileTensor

BY_MODEL_TYPE = {
    "idefics3": "idefics3",
    "smolvlm": "idefics3",
    "llava_next": "llava",
    "minicpmo": "minicpmo",
    "minicpmv": "minicpmo",
}
BY_PROJECTOR_TYPE = {"idefics3": "idefics3", "mlp": "llava", "resampler": "minicpmo"}


class Family(Protocol):
    def read_folder(self, folder: Path, fields: dict[str, Any]) -> ModelConfig:
        """From config.json's fields. May raise msgspec.ValidationError."""

    def folder_tensors(
        self, stored: dict[str, FileTensor], config: ModelConfig
    ) -> dict[str, FileTensor]:
        """Under Skerry's names, without those that are never run."""

    def read_projector(self, projector: GgufFile, text: ModelConfig) -> ModelConfig:
        """The language model's config, with what the projector adds to it."""

    def projector_tensors(self, projector: GgufFile, config: ModelConfig) -> dict[str, FileTensor]:
        """As `folder_tensors`."""


def family_named(name: str) -> Family:
    return cast(Family, importlib.import_module(f"{__name__}.{name}"))
