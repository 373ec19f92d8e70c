"""From MODEL, a path or a Hub id, to files on this machine."""

import re

from skerry.checkpoints import local
from skerry.checkpoints.files import ModelFiles

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<tag>[\w./+-]+))?", re.ASCII)


def find_model(model: str, mmproj: str | None = None) -> ModelFiles:
    """Downloads what is missing. A complete copy in the cache needs no network."""
    if path := local.existing(model):
        return local.files_at(path, local.projector_at(mmproj))
    named = _HUB_ID.fullmatch(model)
    if model.lower().endswith(".gguf") and not (named and named["tag"]):
        raise local.not_found(model, f"there is no file {model!r}")
    if named is None:
        raise local.not_found(
            model,
            f"there is no folder or file {model!r}: give a checkpoint's folder, a GGUF file, "
            "or a Hub id such as owner/name or owner/name:Q4_K_M",
        )
    from skerry.checkpoints.download import files_of  # the Hub's client is slow to import

    return files_of(named["repo"], named["tag"], mmproj)
