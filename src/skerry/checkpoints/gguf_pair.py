"""A GGUF language model, with the projector file that may go with it."""

from skerry.checkpoints.config import ModelConfig
from skerry.checkpoints.families import BY_PROJECTOR_TYPE, family_named
from skerry.checkpoints.files import ModelFiles
from skerry.checkpoints.gguf import clip, decoder
from skerry.checkpoints.gguf.header import GgufFile, read_gguf
from skerry.checkpoints.tensor import FileTensor
from skerry.errors import ModelError


class GgufPair:
    """Each header is read once, since that means a walk through the whole vocabulary."""

    def __init__(self, files: ModelFiles) -> None:
        self.model = read_gguf(files.model)
        self.config = decoder.read_config(self.model)
        self._projector = read_gguf(files.projector) if files.projector else None
        if self._projector:
            self.config = _with_projector(self._projector, self.config)

    def tensors(self) -> dict[str, FileTensor]:
        config = self.config
        tensors = decoder.read_tensors(self.model, config)
        if self._projector:
            tensors |= family_named(config.family).projector_tensors(self._projector, config)
        return tensors


def _with_projector(projector: GgufFile, text: ModelConfig) -> ModelConfig:
    kind = clip.projector_type(projector)
    if kind not in BY_PROJECTOR_TYPE:
        raise ModelError(
            f"{projector.path} is a projector of type {kind!r}, which is not supported "
            f"(these are: {', '.join(BY_PROJECTOR_TYPE)})"
        )
    return family_named(BY_PROJECTOR_TYPE[kind]).read_projector(projector, text)
