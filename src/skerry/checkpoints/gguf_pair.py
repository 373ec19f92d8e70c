"""A GGUF language model, with the projector file that may go with it."""

from skerry.checkpoints.config import ModelConfig
from skerry.checkpoints.families import BY_PROJECTOR_TYPE, family_named
from skerry.checkpoints.files import ModelFiles
from skerry.checkpoints.gguf import clip, decoder, vocabulary
from skerry.checkpoints.gguf.header import read_gguf
from skerry.checkpoints.tensor import FileTensor
from skerry.checkpoints.vocabulary import Vocabulary
from skerry.errors import ModelError


def read_config(files: ModelFiles) -> ModelConfig:
    text = decoder.read_config(read_gguf(files.model))
    if files.projector is None:
        return text
    projector = read_gguf(files.projector)
    kind = clip.projector_type(projector)
    if kind not in BY_PROJECTOR_TYPE:
        raise ModelError(
            f"{files.projector} is a projector of type {kind!r}, which is not supported "
            f"(these are: {', '.join(BY_PROJECTOR_TYPE)})"
        )
    return family_named(BY_PROJECTOR_TYPE[kind]).read_projector(projector, text)


def read_tensors(files: ModelFiles, config: ModelConfig) -> dict[str, FileTensor]:
    tensors = decoder.read_tensors(read_gguf(files.model), config)
    if files.projector:
        tensors |= family_named(config.family).projector_tensors(read_gguf(files.projector), config)
    return tensors


def read_vocabulary(files: ModelFiles) -> Vocabulary:
    return vocabulary.read_vocabulary(read_gguf(files.model))
