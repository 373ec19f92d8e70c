"""A model's files, found and checked, whichever their format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from skerry.checkpoints import folder, gguf_pair, onnx, onnx_vocabulary
from skerry.checkpoints.config import ModelConfig
from skerry.checkpoints.files import ModelFiles
from skerry.checkpoints.vocabulary import Vocabulary, read_vocabulary
from skerry.checkpoints.weights import Weights
from skerry.errors import ModelError


@dataclass(frozen=True)
class Checkpoint:
    files: ModelFiles
    format: Literal["safetensors", "gguf", "onnx"]
    config: ModelConfig

    @classmethod
    def open(cls, model: Path, projector: Path | None = None) -> "Checkpoint":
        files = ModelFiles(model, projector)
        if not model.is_dir():
            return cls(files, "gguf", gguf_pair.read_config(files))
        if projector:
            raise ModelError(f"--mmproj goes with a GGUF model, and {model} is not one")
        if (model / "genai_config.json").exists():
            return cls(files, "onnx", onnx.read_config(model))
        return cls(files, "safetensors", folder.read_config(model))

    def weights(self) -> Weights:
        """Not for an ONNX folder, whose graph holds its own."""
        if self.format == "gguf":
            return Weights(gguf_pair.read_tensors(self.files, self.config))
        return Weights(folder.read_tensors(self.files.model, self.config))

    def vocabulary(self) -> Vocabulary:
        match self.format:
            case "gguf":
                return gguf_pair.read_vocabulary(self.files)
            case "onnx":
                return onnx_vocabulary.read_vocabulary(self.files.model)
            case "safetensors":
                return read_vocabulary(self.files.model)
