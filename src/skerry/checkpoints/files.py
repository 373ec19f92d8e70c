"""Where a model lies on this machine."""

from pathlib import Path
from typing import NamedTuple

ONNX_CONFIG = "genai_config.json"  # what marks an ONNX folder


class ModelFiles(NamedTuple):
    model: Path  # a folder, or a GGUF file
    projector: Path | None = None  # beside a GGUF file
