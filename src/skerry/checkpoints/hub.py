"""From MODEL, a folder or a Hub id, to a folder on this machine."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars, tqdm

from skerry.checkpoints.hf_config import read_config
from skerry.checkpoints.safetensors import INDEX_FILE, weight_files
from skerry.checkpoints.vocabulary import TOKENIZER_FILE, VOCABULARY_FILES
from skerry.errors import ModelError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_CONFIG_FILES = [
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
]
_SMALL_FILES = [*_CONFIG_FILES, *VOCABULARY_FILES, INDEX_FILE]
_USE_INSTEAD = "give a folder of safetensors weights, or a Hub id such as owner/name"


class _ProgressBar(tqdm):
    """The Hub's own bar hides when stderr is a log, where a long silence looks like a hang."""

    def __init__(self, **options: Any) -> None:
        interval = 0.1 if sys.stderr.isatty() else 5.0
        super().__init__(**options | {"disable": False, "mininterval": interval})  # type: ignore[no-untyped-call]


def find_model(model: str) -> Path:
    """Downloads what is missing. A complete copy in the cache needs no network."""
    # Unlike Path's, these functions don't raise on an unknown user or an overlong name.
    path = os.path.expanduser(model)  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        return Path(path).absolute()
    if model.lower().endswith(".gguf") or _HUB_ID.fullmatch(model.rpartition(":")[0]):
        raise ModelError(f"{model} names a GGUF file, which is not supported: {_USE_INSTEAD}")
    if os.path.exists(path):  # noqa: PTH110
        raise ModelError(f"{model} is a file: {_USE_INSTEAD}")
    if not _HUB_ID.fullmatch(model):
        raise ModelError(f"there is no folder {model!r}: {_USE_INSTEAD}")
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return _cached(model) or _download(model)
    except ModelError:
        raise
    except Exception as error:  # the client also lets its HTTP library's errors through
        raise ModelError(_explain(model, error)) from error


def _cached(repo: str) -> Path | None:
    try:
        folder = Path(snapshot_download(repo, allow_patterns=_SMALL_FILES, local_files_only=True))
        read_config(folder)
        needed = [TOKENIZER_FILE, *weight_files(folder)]
    except (errors.LocalEntryNotFoundError, ModelError):
        return None
    return folder if all((folder / name).exists() for name in needed) else None


def _download(repo: str) -> Path:
    """Small files first, so that a model that can't run is refused before its weights come."""
    with disable_progress_bars():
        folder = Path(snapshot_download(repo, allow_patterns=_CONFIG_FILES))
        commit = folder.name
        _require(repo, folder / "config.json")
        read_config(folder)
        snapshot_download(repo, revision=commit, allow_patterns=_SMALL_FILES)
        _require(repo, folder / TOKENIZER_FILE)
    for name in weight_files(folder):
        try:
            hf_hub_download(repo, name, revision=commit, tqdm_class=_ProgressBar)
        except errors.RemoteEntryNotFoundError:
            raise _lacks(repo, name) from None
    return folder


def _require(repo: str, path: Path) -> None:
    if not path.exists():
        raise _lacks(repo, path.name)


def _lacks(repo: str, name: str) -> ModelError:
    return ModelError(f"{repo} has no {name}: only safetensors checkpoints are supported")


def _explain(repo: str, error: BaseException) -> str:
    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    match error:
        case errors.GatedRepoError():
            return f"{repo} is gated: accept its terms on its Hub page, then set HF_TOKEN"
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return f"{repo} is neither a folder nor a model on the Hub (if private, set HF_TOKEN)"
        case errors.OfflineModeIsEnabled():
            return f"{repo} is not wholly in the cache, and HF_HUB_OFFLINE forbids downloading it"
        case errors.HfHubHTTPError():
            return f"{repo} can't be downloaded: the Hub answered {error.response.status_code}"
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"{repo} is not wholly in the cache, and can't be downloaded: {cause}"
