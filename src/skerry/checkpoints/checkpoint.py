"""A model's files, found and checked."""

from dataclasses import dataclass
from pathlib import Path

from skerry.checkpoints.config import ModelConfig
from skerry.checkpoints.hf_config import read_config
from skerry.checkpoints.safetensors import read_tensors
from skerry.checkpoints.weights import Weights


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: ModelConfig

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        return cls(folder, read_config(folder))

    def weights(self) -> Weights:
        return Weights(read_tensors(self.folder))
