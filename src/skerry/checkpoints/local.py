"""From a path that the user gave to the model's files."""

import logging
import os
from pathlib import Path

from skerry.checkpoints.families import BY_PROJECTOR_TYPE
from skerry.checkpoints.files import ONNX_CONFIG, ModelFiles
from skerry.checkpoints.gguf import choice
from skerry.checkpoints.gguf.header import is_gguf, read_gguf
from skerry.errors import ModelError

_FILES_OF_A_FOLDER = (".safetensors", ".json", ".onnx", ".data")
_MOST_FOLDERS = 500  # past this it is not one model's download, but a home folder or a disk

_log = logging.getLogger("skerry")


def existing(name: str) -> Path | None:
    # Unlike Path's, these functions don't raise on an unknown user or an overlong name.
    path = os.path.expanduser(name)  # noqa: PTH111
    # Links are not followed: in the Hub's cache, only they have the names that find other parts.
    return Path(path).absolute() if os.path.exists(path) else None  # noqa: PTH110


def not_found(name: str, problem: str) -> ModelError:
    """A path may be there, in a folder that is closed to this user, as Ollama's often is."""
    try:
        os.stat(os.path.expanduser(name))  # noqa: PTH111, PTH116
    except PermissionError as error:
        return ModelError(f"{name} can't be read: {error.strerror}")
    except (OSError, ValueError):
        pass
    return ModelError(problem)


def projector_at(name: str | None) -> Path | None:
    if name is None:
        return None
    path = existing(name)
    if path is None or path.is_dir():
        raise not_found(name, f"there is no projector file {name!r}")
    return path


def files_at(path: Path, projector: Path | None) -> ModelFiles:
    """A folder that holds no model is passed on, for its reader to say what is missing."""
    if not path.is_dir():
        if path.suffix in _FILES_OF_A_FOLDER and not is_gguf(path):
            raise ModelError(f"{path} is a file of a checkpoint: give its folder")
        return ModelFiles(path, projector)
    names = _names_in(path)
    has_safetensors = "config.json" in names and any(n.endswith(".safetensors") for n in names)
    if ONNX_CONFIG in names or (has_safetensors and not (projector and choice.models(names))):
        return ModelFiles(path, projector)
    if not choice.models(names):
        names = _names_under(path)
    onnx = [name.rpartition("/")[0] for name in names if name.endswith(f"/{ONNX_CONFIG}")]
    models = sorted([*onnx, *choice.models(names)])
    if len(models) > 1:
        raise ModelError(f"{path} holds more than one model: give one of {choice.listed(models)}")
    if onnx or not models:
        return ModelFiles(path.joinpath(*models), projector)
    if projector is None and (projectors := choice.projectors(names)):
        if len(projectors) > 1:
            raise ModelError(
                f"{path} holds more than one projector: give --mmproj with the path of one of "
                f"{choice.listed(projectors)}"
            )
        projector = if_supported(path / projectors[0])
    return ModelFiles(path / models[0], projector)


def if_supported(projector: Path) -> Path | None:
    """A projector that nobody asked for should not keep its language model from running."""
    from skerry.checkpoints.gguf.clip import projector_type

    kind = projector_type(read_gguf(projector))
    if kind in BY_PROJECTOR_TYPE:
        return projector
    _log.warning(
        "%s is a projector of type %r, which is not supported: the model will read only text",
        projector.name,
        kind,
    )
    return None


def _names_in(folder: Path) -> list[str]:
    return next(os.walk(folder), ("", [], []))[2]


def _names_under(folder: Path) -> list[str]:
    names: list[str] = []
    for count, (parent, folders, files) in enumerate(os.walk(folder)):
        if count > _MOST_FOLDERS:
            return []
        folders[:] = [name for name in folders if not name.startswith(".")]
        names += [Path(parent, name).relative_to(folder).as_posix() for name in files]
    return names
