"""A checkpoint's JSON files, read into typed structs."""

from pathlib import Path
from typing import TypeVar

import msgspec

from skerry.errors import ModelError

T = TypeVar("T")


def read_json(path: Path, shape: type[T], *, required: bool = True) -> T:
    """A file that is not required and not there reads as an empty object."""
    try:
        text = path.read_text(encoding="utf-8-sig") if required or path.exists() else "{}"
        return msgspec.json.decode(text, type=shape)
    except OSError as error:
        raise ModelError(f"{path} can't be read: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ModelError(f"{path} is damaged: {error}") from None
